"""An error in one of our own callbacks or tasks reaches the caller, once."""

import asyncio
import io
import logging
import random
import sys

import anyio
import pytest

import aiochild
from aiochild import PIPE, run, shell, spawn
from tests.support import in_host

PACKAGE = aiochild.__path__[0]
# What calls a callback of ours, by its function's name.
DISPATCHERS = {"_dispatch", "_fire_timers"}
NOT_CALLBACKS = {"_poll", "_fire_timers", "_reschedule", "_fail", "unwatch"}


class Injected(Exception):
    pass


async def use_run():
    script = "cat; echo e >&2; trap '' TERM; sleep 60 &"
    options = {"linger": 0.002, "grace": 0.002, "idle_timeout": 60, "on_stdout": len}
    await run(shell(script), input=bytes(100_000), stderr=[PIPE, io.StringIO()], **options)


async def use_a_timeout():
    try:
        await run(["sleep", "60"], timeout=0.002, contain="tree")
    except aiochild.ChildTimeout:
        pass


async def use_a_terminal():
    await run(shell("read a; read a; true"), pty=True)


async def use_spawn():
    async with spawn(["cat"], stdin=PIPE, stdout=[PIPE, len]) as child:
        await child.stdin.send(bytes(100_000))
        await child.stdout.receive_exactly(100_000)


async def use_a_burst():
    async with aiochild.run_many([["true"]] * 6, limit=6) as jobs:
        async for job in jobs:
            if job.error:
                raise job.error


async def use_a_service():
    ready = aiochild.when_output("up")
    command = shell("echo up; exec sleep 60")
    async with aiochild.supervise(command, ready=ready, stdout=PIPE) as service:
        await service.restart()


def callbacks(on_call):
    """A profiler that reports each function of ours that a reactor calls back."""

    def profile(frame, event, _):
        code, caller = frame.f_code, frame.f_back
        is_ours = event == "call" and code.co_filename.startswith(PACKAGE)
        if is_ours and caller.f_code.co_name in DISPATCHERS and code.co_name not in NOT_CALLBACKS:
            on_call(code.co_qualname)

    return profile


@pytest.mark.anyio
@pytest.mark.parametrize(
    "use", [use for name, use in list(globals().items()) if name[:4] == "use_"]
)
async def test_an_error_from_each_callback_in_turn(use, caplog):
    async def attempt(on_call):
        sys.setprofile(callbacks(on_call))
        try:
            with anyio.fail_after(60):
                await use()
        finally:
            sys.setprofile(None)

    calls, chance, hits = [], random.Random(0), 0
    await attempt(calls.append)
    for name in sorted(set(calls)):
        for number in {1, chance.randint(1, calls.count(name)), calls.count(name)}:
            seen = []

            def strike(called, name=name, number=number, seen=seen):
                seen += [called] * (called == name)
                if len(seen) == number:
                    raise Injected(name)  # This also ends the profiling.

            try:
                await attempt(strike)
            except Injected:
                hits += 1
            else:
                assert len(seen) < number, f"nobody heard of the error in {name}"
            assert (await run(["echo"], timeout=60)).stdout == b"\n"
    assert hits and [r for r in caplog.records if r.levelno > logging.DEBUG] == []


@pytest.mark.parametrize(
    "factory", ["asyncio.new_event_loop", "__import__('uvloop').new_event_loop"]
)
def test_ctrl_c_in_a_callback_during_a_burst_leaves_the_loop_usable(factory):
    pytest.importorskip("uvloop")
    in_host(f"""
        from tests.loops.test_errors import callbacks
        loop = {factory}()
        for point in range(1, 12):
            count = iter(range(1, 10**6))
            def strike(name):
                if next(count) == point: raise KeyboardInterrupt
            tasks = [loop.create_task(run(["true"])) for _ in range(12)]
            sys.setprofile(callbacks(strike))
            try: loop.run_until_complete(asyncio.wait(tasks))
            except KeyboardInterrupt: pass
            else: raise AssertionError(point)
            assert loop.run_until_complete(asyncio.wait_for(run(["true"]), 30)).ok
            loop.run_until_complete(asyncio.wait_for(asyncio.wait(tasks), 30))
            assert all(task.cancelled() or task.result().ok for task in tasks) and not children()
        loop.close()
    """)


def test_running_out_of_memory_is_one_memory_error(loop_name, monkeypatch):
    monkeypatch.setenv("MIMALLOC_ARENA_RESERVE", "0")  # or a free-threaded Python has 1 GiB in hand
    code = """
        import resource
        async def main():
            await run(["true"])
            size = int(open("/proc/self/statm").read().split()[0]) * 4096 + 50 * 2**20
            resource.setrlimit(resource.RLIMIT_AS, (size, resource.RLIM_INFINITY))
            flood = ["head", "-c", "200000000", "/dev/zero"]
            try: await run(flood, timeout=60)
            except MemoryError: print("run")
            async with aiochild.run_many([flood]) as jobs:
                print(type((await anext(jobs)).error).__name__)
            assert not children() and (await run(["true"])).ok
        import warnings; warnings.simplefilter("ignore", ResourceWarning)
        go(main)
    """
    assert in_host(code, loop_name) == "run\nMemoryError\n"


@pytest.mark.asyncio
@pytest.mark.parametrize("turns", range(4))
async def test_tasks_that_other_code_cancels_do_not_pass_for_success(turns):
    async def cancel_the_others():
        for _ in range(turns):
            await asyncio.sleep(0)
        for task in asyncio.all_tasks() - {asyncio.current_task()}:
            task.cancel()

    with pytest.raises(RuntimeError, match="other code cancelled"):
        async with aiochild.run_many([["sleep", "60"]] * 10) as jobs:
            await cancel_the_others()
            await anext(jobs, None)
    with pytest.raises(RuntimeError, match="other code cancelled"):
        async with aiochild.supervise(["sleep", "60"]) as service:
            await cancel_the_others()
            await service.wait()
    with pytest.raises(RuntimeError, match="other code cancelled"):
        async with spawn(["sleep", "60"], stdout=print) as child:
            await cancel_the_others()
            await child.wait()


def test_a_loop_that_is_dropped_with_runs_waiting_to_start_is_collected():
    in_host("""
        import gc, logging, warnings, weakref
        warnings.simplefilter("ignore", ResourceWarning); logging.disable()
        before = os.listdir("/proc/self/fd")
        loop = asyncio.new_event_loop()
        for _ in range(30): loop.create_task(run(["sleep", "60"], timeout=60))
        loop.call_soon(loop.stop); loop.run_forever()
        assert 0 < len(children()) < 30
        dropped = weakref.ref(loop); del loop; gc.collect(); gc.collect()
        assert dropped() is None and not children() and os.listdir("/proc/self/fd") == before
    """)


def test_anyio_and_trio_that_are_half_imported_by_another_thread():
    code = """if True:
        import asyncio, sys, aiochild
        for name in ("anyio", "anyio._backends._asyncio", "trio"):
            sys.modules[name] = type(sys)(name)
        async def main():
            await aiochild.run(["true"])
            try: await asyncio.wait_for(aiochild.run(["sleep", "60"]), 0.01)
            except TimeoutError: print("fine")
        asyncio.run(main())
    """
    assert aiochild.run_sync([sys.executable, "-c", code]).stdout == b"fine\n"


def test_a_clock_that_jumps_does_not_make_a_child_unkillable():
    pytest.importorskip("trio")
    in_host("""
        import trio, trio.testing
        async def main():
            for contain in ("group", "tree") * 5:
                try: await run(["sleep", "60"], timeout=1000, contain=contain)
                except aiochild.ChildTimeout as error: assert error.result.returncode in (-15, -9)
                else: raise AssertionError
        trio.run(main, clock=trio.testing.MockClock(autojump_threshold=0))
    """)


def test_the_innermost_task_decides_which_loop_runs_it():
    pytest.importorskip("trio")
    in_host("""
        import trio
        async def inner(): assert (await run(["sleep", "0.01"], timeout=30)).ok
        async def in_trio(): asyncio.run(inner())
        async def in_asyncio(): trio.run(inner)
        trio.run(in_trio)
        asyncio.run(in_asyncio())
    """)
