"""What has to hold on every loop and backend."""

import os
import select
import signal

import anyio
import pytest

import aiochild
from aiochild import PIPE, ForkServer
from tests.forkserver import functions
from tests.forkserver.support import KEY, on_each_loop_and_backend, pids_from, signal_server
from tests.support import on_time
from tests.support.processes import is_alive, stat

pytestmark = on_each_loop_and_backend


async def test_each_call_is_a_new_process_that_returns_raises_or_crashes(server):
    first, second = await server.call(os.getpid), await server.call(os.getpid)
    assert len({first, second, os.getpid()}) == 3 and stat(first) is stat(second) is None
    assert await server.call(bytes.upper, b"ab" * 500_000) == b"AB" * 500_000
    with pytest.raises(ZeroDivisionError):
        await server.call(divmod, 1, 0)
    with pytest.raises(aiochild.ChildFailed) as info:
        await server.call(signal.raise_signal, signal.SIGKILL.value)
    assert info.value.returncode.signal == signal.SIGKILL


async def test_a_timeout_or_a_cancellation_stops_the_child_and_its_group(server):
    with on_time(0.05), pytest.raises(aiochild.ChildTimeout) as info:
        await server.call(functions.nap, stdout=PIPE, timeout=0.05)
    assert info.value.result.timed_out and stat(info.value.result.pid) is None

    pids = []

    def cancel(line):
        pids.extend(map(int, line.split()))
        scope.cancel()

    with on_time(), anyio.CancelScope() as scope:
        await server.call(functions.nap_with_a_grandchild, stdout=PIPE, on_stdout=cancel)
    assert scope.cancelled_caught and stat(pids[0]) is None and not is_alive(pids[1])


async def test_spawn_gives_an_ordinary_child(server, backend):
    async with server.spawn(functions.nap, stdout=PIPE) as child:
        assert isinstance(child, aiochild.Child) and child.contain == "group"
        assert await pids_from(child) == [child.pid] and child.returncode is None
        assert (await child.stop()).signal == signal.SIGTERM
        if backend == "vfork":
            assert child.pidfd is None
        else:
            poller = select.poll()
            poller.register(child.pidfd, select.POLLIN)
            assert poller.poll(0)
        assert (await child.collect(check=False)).usage.max_rss > 2**20


async def test_a_killed_server_fails_its_calls_and_is_replaced(server):
    first = await server.call(os.getppid)
    with on_time(), pytest.raises(aiochild.ExitStatusLost, match="fork server was killed") as info:
        await server.call(
            functions.nap, stdout=PIPE, on_stdout=lambda _: signal_server(first, signal.SIGKILL)
        )
    assert await server.call(os.getppid) != first
    assert stat(first) is None and not is_alive(info.value.result.pid)


async def test_leaving_the_block_ends_the_server_its_children_and_its_socket(address):
    async with ForkServer(address=address, authkey=KEY) as server:
        async with ForkServer.connect(address, authkey=KEY) as client:
            assert await client.call(os.getppid) == (pid := await server.call(os.getppid))
        child = await server.spawn(functions.nap_with_a_grandchild, stdout=PIPE)
        pids = await pids_from(child)
    async with child:
        assert child.returncode.signal == signal.SIGTERM
    assert list(map(stat, [pid, *pids])) == [None] * 3 and not address.exists()
