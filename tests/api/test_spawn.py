"""`spawn` and `Child`."""

import lzma
import os
import random
import shutil
import signal
import time

import anyio
import pytest

import aiochild
from aiochild import PIPE, shell, spawn
from tests.support import eventually, on_each_loop_and_backend, on_time
from tests.support.processes import is_alive, stat, wait_until

pytestmark = on_each_loop_and_backend


async def test_a_conversation(backend):
    async with spawn(["cat"], stdin=PIPE, stdout=PIPE) as child:
        await child.stdin.send(b"6 * 7\n")
        assert await child.stdout.receive_until(b"\n") == b"6 * 7"
        assert (child.contain, child.stderr, child.returncode) == ("group", None, None)
        assert os.getpgid(child.pid) == child.pid
        assert os.readlink(f"/proc/{child.pid}/exe") == os.path.realpath(shutil.which("cat"))
        assert (child.pidfd is None) == (backend == "vfork")
        assert "running" in repr(child)
    assert child.returncode == 0


async def test_awaiting_and_closing_by_hand():
    child = await spawn(shell("exit 4"))
    await child.aclose()
    await child.aclose()
    assert child.returncode == await child.wait() == await child.stop() == 4


async def test_wait_depends_on_the_exit_alone():
    async with spawn(shell("sleep 60 & exit 7"), stdout=PIPE, linger=60) as child:
        with on_time():
            assert await child.wait() == 7
            child.kill()
            assert await child.stdout.read() == b""


async def test_kill_with_unread_output():
    async with spawn(["yes"], stdout=PIPE) as child:
        await child.stdout.receive(1)
        child.kill()
        assert await child.wait(30) == -9


async def test_signals_after_the_exit_do_nothing():
    async with spawn(["true"]) as child:
        await child.wait()
        child.kill()
    child.terminate()
    child.send_signal(signal.SIGUSR1)
    assert child.returncode == 0


async def test_a_wait_that_times_out_leaves_the_child_running():
    async with spawn(["sleep", "60"]) as child:
        for timeout in (0, 0.02):
            with pytest.raises(TimeoutError, match="still running"):
                await child.wait(timeout)
        assert is_alive(child.pid)
        child.terminate()


@pytest.mark.parametrize("contain", ["auto", "tree"])
async def test_returncode_needs_no_turn_of_the_loop(contain):
    async with spawn(shell("exit 3"), contain=contain) as child:
        assert wait_until(lambda: child.returncode == 3)


async def test_any_number_of_tasks_can_wait():
    statuses = []

    async def wait():
        statuses.append(await child.wait())

    async with spawn(["sleep", "60"]) as child, anyio.create_task_group() as group:
        for _ in range(5):
            group.start_soon(wait)
        await anyio.wait_all_tasks_blocked()
        child.kill()
    assert statuses == [-9] * 5


@pytest.mark.skipif(not shutil.which("xz"), reason="needs xz")
async def test_leaving_cleanly_lets_the_work_finish(tmp_path):
    data = random.Random(0).randbytes(100_000) * 80
    async with spawn(["xz", "-0"], stdin=PIPE, stdout=tmp_path / "out.xz", grace=0) as child:
        await child.stdin.send(data)
    assert lzma.decompress((tmp_path / "out.xz").read_bytes()) == data


async def test_leaving_cleanly_waits_past_the_grace():
    async with spawn(shell("sleep 0.1; exit 5"), grace=0, linger=0) as child:
        pass
    assert child.returncode == 5


async def test_an_exception_stops_the_child_and_lets_its_handler_write():
    script = "trap 'head -c 500000 /dev/zero && exit 9' TERM; echo ready; "
    script += "while :; do sleep 0.01; done"
    with on_time(), pytest.raises(KeyError):
        async with spawn(shell(script), stdout=PIPE, grace=60) as child:
            await child.stdout.receive_until(b"\n")
            raise KeyError
    assert child.returncode == 9


async def test_a_dropped_child_is_killed_and_reaped():
    child = await spawn(["sleep", "60"], stdout=PIPE)
    pid = child.pid
    with pytest.warns(ResourceWarning, match="still running"):
        del child
    await eventually(lambda: stat(pid) is None)
    await anyio.sleep(0.01)


async def test_a_child_that_has_ended_can_be_dropped_quietly():
    child = await spawn(["echo", "kept"], stdout=PIPE)
    stdout = child.stdout
    assert await child.wait() == 0
    del child
    assert await stdout.read() == b"kept\n"


async def test_a_block_can_be_left_in_another_task():
    manager = spawn(["cat"], stdin=PIPE)
    async with anyio.create_task_group() as group:
        group.start_soon(manager.__aenter__)
    await manager.__aexit__(None, None, None)


async def test_collect_goes_on_from_where_the_stream_is():
    async with spawn(
        shell("echo 1; cat; echo e >&2"), stdin=PIPE, stdout=PIPE, stderr=PIPE
    ) as child:
        assert await child.stdout.receive(1) == b"1"
        result = await child.collect(input="2\n", text=True)
        assert (result.stdout, result.stderr, result.pid) == ("\n2\n", "e\n", child.pid)
        assert (await child.collect()).stdout == b"\n2\n"


@pytest.mark.parametrize("streamed", [False, True])
async def test_a_cancelled_collect_has_lost_nothing(streamed):
    data = b"".join(b"%d\n" % number for number in range(40_000))
    source = iter([data[:1001], data[1001:]]) if streamed else data
    lines, cancellations, result = [], 0, None
    async with spawn(shell("sleep 0.05; cat"), stdin=PIPE, stdout=PIPE) as child:
        while result is None:
            with anyio.move_on_after(0.002 * (1 + cancellations)) as scope:
                result = await child.collect(input=source, on_stdout=lines.append)
            cancellations += scope.cancelled_caught
    assert cancellations and result.stdout == data and lines == data.splitlines()


async def test_the_stream_still_has_what_a_cancelled_collect_took():
    async with spawn(shell("echo kept; exec sleep 60"), stdout=PIPE) as child:
        with anyio.CancelScope() as scope:
            await child.collect(on_stdout=lambda line: scope.cancel())
        assert await child.stdout.receive() == b"kept\n"
        child.kill()


async def test_collect_raises_as_run_does():
    async with spawn(["sleep", "60"]) as child:
        with pytest.raises(aiochild.ChildTimeout):
            await child.collect(timeout=0.02)
        assert child.returncode == -signal.SIGTERM
        with pytest.raises(ValueError, match="stdin=PIPE"):
            await child.collect(input=b"x")


async def test_a_child_belongs_to_its_loop():
    async with spawn(["sleep", "60"]) as child:
        with pytest.raises(RuntimeError, match="another event loop"):
            await anyio.to_thread.run_sync(anyio.run, child.wait)
        await anyio.to_thread.run_sync(child.kill)
        assert await child.wait() == -9


async def test_a_child_that_finished_in_time_is_not_late_because_the_loop_was():
    async def hog():
        await anyio.sleep(0.001)
        time.sleep(0.1)
        assert wait_until(lambda: not is_alive(child.pid))

    async with spawn(["sleep", "0.01"]) as child, anyio.create_task_group() as group:
        group.start_soon(hog)
        assert (await child.collect(timeout=0.08)).ok


async def test_collect_does_not_cut_another_tasks_input_short():
    async with spawn(["sleep", "60"], stdin=PIPE) as child, anyio.create_task_group() as group:
        group.start_soon(child.stdin.send, bytes(2**20))
        await anyio.wait_all_tasks_blocked()
        with pytest.raises(RuntimeError, match="another task is writing"):
            await child.collect()
        group.cancel_scope.cancel()
        child.kill()


async def test_closing_a_child_under_a_collect_is_a_cut():
    results = []

    async def collect(child):
        results.append(await child.collect(check=False))

    async with anyio.create_task_group() as group, spawn(["sleep", "60"], stdout=PIPE) as child:
        group.start_soon(collect, child)
        await anyio.wait_all_tasks_blocked()
        child.kill()
    assert results[0].truncated


@pytest.mark.parametrize("backend", ["clone"], indirect=True)
@pytest.mark.parametrize("pause", [0.02, 60], ids=["finishes", "hangs"])
async def test_a_line_whose_callback_a_cancellation_cut_into_arrives_once(pause):
    lines = []

    async def first(line):
        scope.cancel()
        await anyio.sleep(pause)
        lines.append(line.decode())

    async with spawn(["printf", r"a\né\nc"], stdout=PIPE) as child:
        with anyio.CancelScope() as scope:
            await child.collect(on_stdout=first)
        result = await child.collect(on_stdout=lines.append, text=True)
    assert (lines, result.stdout) == (["a", "é", "c"], "a\né\nc")
