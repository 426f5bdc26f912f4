"""Timeouts, the stop sequence, and what a child leaves behind."""

import math
import os
import signal

import anyio
import pytest

import aiochild
from aiochild import DEVNULL, PIPE, ChildTimeout, run, shell, spawn
from tests.support import SLOWDOWN, eventually, on_each_loop_and_backend, on_time
from tests.support.hanging import hanging_program
from tests.support.processes import is_alive, stat

pytestmark = on_each_loop_and_backend
either_way = pytest.mark.parametrize("contain", ["group", "tree"])


async def timed_out(script, timeout=0.05, **options):
    """Collects from a script that has printed "ready", so that a slow start cannot matter."""
    async with spawn(shell(script), stdout=PIPE, stderr=PIPE, **options) as child:
        await child.stdout.receive_until(b"ready\n")
        with pytest.raises(ChildTimeout) as info:
            await child.collect(timeout=timeout, check=False)
    return info.value.result


@either_way
async def test_a_timeout_stops_a_whole_pipeline(contain, nothing_leaks):
    with on_time(0.1), pytest.raises(TimeoutError, match=r"timed out after 0\.1 s") as info:
        await run(shell("sleep 60 | cat"), timeout=0.1, grace=60, contain=contain)
    assert not nothing_leaks.marked()
    result = info.value.result
    assert info.value.timeout == 0.1 and result.timed_out and not result.ok


async def test_a_timeout_keeps_the_output():
    result = await timed_out("printf 'ready\\na\\nb'; exec sleep 60")
    assert (result.stdout, result.returncode, result.truncated) == (b"a\nb", -15, False)


@either_way
async def test_sigkill_follows_the_grace(contain):
    with on_time(0.25):
        result = await timed_out("trap '' TERM; echo ready; sleep 60", grace=0.2, contain=contain)
    assert result.returncode == -9


async def test_a_clean_exit_after_the_deadline_is_still_a_timeout():
    script = "trap 'echo bye; exit 0' INT; echo ready; while :; do sleep 0.01; done"
    result = await timed_out(script, stop_signal=signal.SIGINT, grace=60)
    assert (result.stdout, result.returncode, result.ok) == (b"bye\n", 0, False)


@either_way
async def test_descendants_get_the_grace_too(contain, tmp_path):
    inner = "trap 'sleep 0.1; touch done; exit' TERM; echo ready; while :; do sleep 0.01; done"
    await timed_out(f'sh -c "{inner}" 2>&- & wait', cwd=tmp_path, grace=60, contain=contain)
    assert (tmp_path / "done").exists()


@pytest.mark.parametrize("timeout", [0, -1])
@either_way
async def test_a_deadline_that_has_passed(timeout, contain):
    with on_time(), pytest.raises(ChildTimeout):
        await run(["sleep", "60"], timeout=timeout, contain=contain)


async def test_an_endless_timeout():
    assert (await run(["true"], timeout=math.inf, idle_timeout=math.inf, grace=math.inf)).ok


@either_way
async def test_a_stopped_child_runs_its_handler(contain):
    script = "trap 'exit 42' TERM; kill -STOP $$; sleep 60"
    async with spawn(shell(script), contain=contain) as child:
        await eventually(lambda: stat(child.pid)[0] == "T")
        assert await child.stop(grace=60) == 42


async def test_a_second_stop_can_hurry_the_first():
    async with spawn(shell("trap '' TERM; echo; sleep 60"), stdout=PIPE) as child:
        await child.stdout.receive()
        with anyio.move_on_after(0.02):
            await child.stop(grace=60)
        with on_time():
            assert await child.stop(grace=0) == -9


@either_way
async def test_a_straggler_that_holds_the_pipe_is_cut_off(contain, nothing_leaks):
    with on_time(0.1):
        result = await run(shell("sleep 60 & echo hi"), linger=0.1, contain=contain)
    assert (result.stdout, result.truncated, result.ok) == (b"hi\n", True, True)
    assert not nothing_leaks.marked()


@pytest.mark.parametrize("linger", [60, None])
@either_way
async def test_a_straggler_gets_time_to_finish(contain, linger):
    with on_time():
        result = await run(
            shell("(sleep .1; echo late) & echo early"), linger=linger, contain=contain
        )
    assert (result.stdout, result.truncated) == (b"early\nlate\n", False)


async def test_a_quiet_straggler_is_stopped_too(nothing_leaks):
    result = await run(shell("sleep 60 >&- 2>&- &"), linger=0.2 * SLOWDOWN)
    assert not result.truncated and not nothing_leaks.marked()


async def test_a_quiet_straggler_lingers_where_the_kernel_can_tell(tmp_path):
    linger = 60 if aiochild.features().group_signal else None
    await run(
        shell("(sleep .1; touch done) &"),
        cwd=tmp_path,
        stdout=DEVNULL,
        stderr=DEVNULL,
        linger=linger,
    )
    assert (tmp_path / "done").exists()


async def test_the_timeout_cuts_linger_short_without_timing_out():
    async with spawn(shell("sleep 60 & echo hi"), stdout=PIPE, linger=None) as child:
        await child.wait()
        with on_time():
            result = await child.collect(timeout=0.05)
    assert (result.stdout, result.truncated, result.timed_out) == (b"hi\n", True, False)


@pytest.mark.parametrize(("contain", "prefix"), [("group", "setsid"), ("process", "")])
async def test_what_is_not_contained_survives_but_delays_nothing(contain, prefix):
    script = f"exec 4>&1; pid=$({prefix} sh -c 'echo $$; exec sleep 60 >&4' &); echo $pid"
    with on_time():
        result = await run(shell(script), linger=0.05, contain=contain)
    survivor = int(result.stdout)
    assert result.truncated and is_alive(survivor)
    os.kill(survivor, signal.SIGKILL)


@either_way
async def test_an_exec_that_hangs(contain, tmp_path):
    turns = 0

    async def count():
        nonlocal turns
        while True:
            await anyio.sleep(0.005)
            turns += 1

    options = {"stop_signal": signal.SIGQUIT, "grace": 60, "contain": contain}
    with hanging_program(tmp_path) as program, on_time():
        async with anyio.create_task_group() as group:
            group.start_soon(count)
            with pytest.raises(ChildTimeout) as info:
                await run([program], timeout=0.1 * SLOWDOWN, **options)
            with anyio.move_on_after(0.05) as scope:
                await spawn([program], **options)
            group.cancel_scope.cancel()
    assert turns > 1 and scope.cancelled_caught
    assert info.value.result.returncode == -9  # never the core-dumping signal


async def test_idle_timeout_counts_only_silence():
    script = "for i in 1 2 3 4 5 6 7 8; do echo $i >&2; sleep $1; done; exec sleep 60"
    with on_time(), pytest.raises(ChildTimeout, match="silent") as info:
        await run(shell(script, str(0.05 * SLOWDOWN)), idle_timeout=0.35 * SLOWDOWN)
    assert len(info.value.stderr.split()) == 8
