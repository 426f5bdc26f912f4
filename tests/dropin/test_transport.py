"""The transport: its callbacks, its signals, and the object behind it."""

import asyncio
import os
import signal
import subprocess
import time
import weakref
from subprocess import PIPE

import pytest

from tests.support import eventually, on_each_loop_and_backend, on_time
from tests.support.processes import children, is_alive, wait_until

pytestmark = [*on_each_loop_and_backend, pytest.mark.usefixtures("installed")]


class Recorder(asyncio.SubprocessProtocol):
    def __init__(self):
        self.events = []
        self.lost = asyncio.Event()

    def connection_made(self, transport):
        self.events.append("made")

    def pipe_data_received(self, fd, data):
        self.events.append((fd, data))

    def pipe_connection_lost(self, fd, exc):
        self.events.append((fd, exc))

    def process_exited(self):
        self.events.append("exited")

    def connection_lost(self, exc):
        self.events.append(("lost", exc))
        self.lost.set()


async def start(script, **options):
    return await asyncio.get_running_loop().subprocess_shell(Recorder, script, **options)


@pytest.mark.parametrize("loop_is_busy", [False, True])
async def test_callbacks_come_in_order(loop_is_busy):
    if loop_is_busy:  # The child is then gone before its pipes are connected.
        asyncio.get_running_loop().call_soon(wait_until, lambda: not any(map(is_alive, children())))
    transport, protocol = await start("printf out")
    assert (protocol.events, transport.get_returncode()) == (["made"], None)
    transport.send_signal(0)
    await protocol.lost.wait()
    transport.close()
    events = protocol.events
    assert events[:1] + events[-1:] == ["made", ("lost", None)] and len(events) == 7
    assert set(events[1:-1]) == {(1, b"out"), (0, None), (1, None), (2, None), "exited"}
    assert events.index((1, b"out")) < min(events.index("exited"), events.index((1, None)))


async def test_wait_returns_at_the_exit_and_signals_fail_only_once_finished():
    process = await asyncio.create_subprocess_shell("sleep 60 & echo $!; exit 7", stdout=PIPE)
    straggler = int(await process.stdout.readline())
    try:
        with on_time():
            status = await process.wait()
        assert (status, type(status), type(process.returncode)) == (7, int, int)
        process.kill()
        assert is_alive(straggler)
    finally:
        os.kill(straggler, signal.SIGKILL)
    await process.communicate()
    await eventually(lambda: process._transport.get_protocol() is None)
    for send in (process.kill, process.terminate, lambda: process.send_signal(0)):
        with pytest.raises(ProcessLookupError):
            send()


async def test_wait_returns_though_the_output_is_unread():
    process = await asyncio.create_subprocess_exec("yes", stdout=PIPE, limit=1)
    await process.stdout.read(1)
    process.kill()
    assert await process.wait() == -signal.SIGKILL
    await process.communicate()


async def test_much_data_flows_both_ways():
    data = os.urandom(2**22)
    process = await asyncio.create_subprocess_exec("cat", stdin=PIPE, stdout=PIPE)
    assert await process.communicate(data) == (data, None)


async def test_close_kills():
    transport, protocol = await start("trap '' TERM; exec sleep 60")
    assert not transport.is_closing() and "running" in repr(transport)
    transport.close()
    await protocol.lost.wait()
    assert transport.is_closing() and transport.get_returncode() == -signal.SIGKILL
    assert "closed" in repr(transport) and "returncode=-9" in repr(transport)


async def test_the_protocol_can_be_replaced():
    transport, first = await start("read line", stdout=None, stderr=None)
    transport.set_protocol(second := Recorder())
    assert transport.get_protocol() is second
    transport.close()
    await second.lost.wait()
    assert first.events == ["made"] and "exited" in second.events


async def test_the_popen_like_object():
    transport, protocol = await start("exec sleep 60", stderr=None)
    popen = transport.get_extra_info("subprocess")
    assert (popen.pid, popen.args, popen.stderr) == (transport.get_pid(), "exec sleep 60", None)
    assert popen.stdout is transport.get_pipe_transport(1).get_extra_info("pipe")
    assert popen.poll() is popen.returncode is None
    with pytest.raises(subprocess.TimeoutExpired):
        popen.wait(0.01)
    popen.terminate()
    assert popen.wait() == popen.poll() == popen.returncode == -signal.SIGTERM
    await protocol.lost.wait()
    transport.close()
    assert transport.get_returncode() == -signal.SIGTERM


@pytest.mark.parametrize("pause", [0, 0.005])
async def test_a_cancellation_at_any_step_leaves_nothing(pause):
    for turns in range(1, 1000):
        pipes = {"stdin": PIPE, "stdout": PIPE, "stderr": PIPE}
        task = asyncio.create_task(asyncio.create_subprocess_exec("sleep", "60", **pipes))
        for _ in range(turns):
            await asyncio.sleep(0)
            time.sleep(pause or 0.0002)
        if not task.cancel():
            break
        with on_time(), pytest.raises(asyncio.CancelledError):
            await task
        assert not children()
    task.result().kill()
    await task.result().communicate(b"")


async def test_a_finished_transport_needs_no_collector():
    process = await asyncio.create_subprocess_exec("true", stdout=PIPE)
    await process.communicate()
    transport = weakref.ref(process._transport)
    del process
    await eventually(lambda: transport() is None)


async def test_input_for_a_child_that_has_exited_is_no_error():
    process = await asyncio.create_subprocess_shell("echo bye", stdin=PIPE, stdout=PIPE)
    await eventually(process.stdin.is_closing)
    assert await process.communicate(b"too late") == (b"bye\n", None)
