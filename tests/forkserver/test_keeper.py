"""A fork server's children under a keeper: `contain="tree"` and `limits`."""

import os
import signal
import time

import pytest

import aiochild
from aiochild import PIPE, ExitStatusLost, ForkServer, LimitExceeded, Limits
from tests.forkserver import functions
from tests.forkserver.support import KEY, on_each_loop_and_backend, pids_from, signal_server
from tests.support import eventually, on_time
from tests.support.processes import children, children_of, is_alive, stat

pytestmark = on_each_loop_and_backend

MIB = 2**20


async def test_a_tree_is_stopped_with_its_daemons(server):
    with on_time():
        daemon = await server.call(functions.leave_a_daemon, contain="tree", linger=0)
    assert not is_alive(daemon)
    async with server.spawn(functions.nap_with_a_daemon, stdout=PIPE, contain="tree") as child:
        pids = await pids_from(child)
        assert (child.pid, child.contain) == (pids[0], "tree") and child.usage().max_rss
        assert sorted(os.listdir(f"/proc/{child.pid}/fd")) == ["0", "1", "2"]
        assert (await child.stop()).signal == signal.SIGTERM
    assert not any(map(is_alive, pids))
    with pytest.raises(FileNotFoundError, match="working directory"):
        await server.call(int, contain="tree", cwd="/missing")
    await eventually(lambda: not children_of(children()[0]))


@pytest.mark.parametrize("victim", ["keeper", "fork server"])
async def test_no_single_kill_frees_the_tree(server, victim):
    bystander = await server.call(functions.leave_a_daemon, stdout=aiochild.DEVNULL)
    try:
        async with server.spawn(functions.nap_with_a_daemon, stdout=PIPE, contain="tree") as child:
            pids = await pids_from(child)
            if victim == "keeper":
                os.kill(int(stat(child.pid)[1]), signal.SIGKILL)
            else:
                signal_server(children()[0], signal.SIGKILL)
            with on_time(), pytest.raises(ExitStatusLost, match=f"{victim} was killed"):
                await child.collect()
            assert not any(map(is_alive, pids)) and is_alive(bystander)
    finally:
        os.kill(bystander, signal.SIGKILL)


async def test_a_function_that_kills_or_stops_its_keeper_runs_once_and_is_bounded(server, tmp_path):
    def signal_keeper(number):
        functions.append(tmp_path / "log", "ran ")
        os.kill(os.getppid(), number)
        while True:
            pass

    with pytest.raises(ExitStatusLost, match="keeper"):
        await server.call(signal_keeper, signal.SIGKILL, contain="tree")
    with on_time(), pytest.raises(LimitExceeded, match="CPU"):
        await server.call(signal_keeper, signal.SIGSTOP, limits=Limits(cpu_time=0.05))
    assert (tmp_path / "log").read_text() == "ran ran "


async def test_the_owners_leaving_ends_a_clients_trees(address):
    async with ForkServer(address=address, authkey=KEY):
        client = await ForkServer.connect(address, authkey=KEY).__aenter__()
        child = await client.spawn(functions.nap_with_a_daemon, stdout=PIPE, contain="tree")
        pids = await pids_from(child)
    assert not any(map(is_alive, pids))
    await child.aclose()
    await client.__aexit__(None, None, None)


async def test_only_memory_that_is_not_shared_with_the_server_is_charged(module):
    def hold(size):
        held = b"x" * size
        time.sleep(0.03)
        return len(held)

    limits = Limits(memory=24 * MIB)
    async with ForkServer([module(f"DATA = b'x' * {64 * MIB}")]) as server:
        assert await server.call(hold, 8 * MIB, limits=limits) == 8 * MIB
        with pytest.raises(LimitExceeded) as info:
            await server.call(hold, 32 * MIB, limits=limits)
    assert info.value.result.stopped_by == "memory"
