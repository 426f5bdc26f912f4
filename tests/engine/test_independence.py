"""One call never holds up another, and a deadline covers all of a call."""

import io
import itertools
import re
import threading
import time

import anyio
import pytest

import aiochild
from aiochild import PIPE, ChildTimeout, run, run_sync, shell, spawn
from tests.support import in_host, on_time, python


@pytest.mark.parametrize("stream", ["inherited", "given"])
def test_a_flush_into_a_stalled_pipe_holds_up_neither_the_loop_nor_another_thread(stream):
    in_host(f"""
        import fcntl
        reader, writer = os.pipe()
        os.write(writer, bytes(fcntl.fcntl(writer, fcntl.F_GETPIPE_SZ) - 4096))
        sys.stdout = open(writer, "w")
        sys.stdout.write("x" * 6000)
        signal.alarm(30)

        def other():
            try: aiochild.run_sync(["sleep", "60"], timeout=0.1)
            except aiochild.ChildTimeout: ended.append(True)

        async def main():
            thread.start()
            async with spawn(["true"], stdout={"None" if stream == "inherited" else "sys.stdout"}):
                pass
            await anyio.to_thread.run_sync(thread.join)

        ended, thread = [], threading.Thread(target=other)
        go(main)
        assert ended
        data = b""
        while data.count(b"x") < 6000:  # The text was not lost.
            data += os.read(reader, 100_000)
        sys.stdout.close(); sys.stdout = sys.__stdout__
    """)


@pytest.mark.parametrize("method", ["fileno", "flush", "write", "seekable"])
def test_a_file_object_that_blocks_in_one_thread_does_not_stretch_a_deadline_in_another(
    method, tmp_path
):
    def block(self, *arguments):
        entered.set()
        released.wait(60)
        return getattr(io.FileIO, method)(self, *arguments)

    entered, released = threading.Event(), threading.Event()
    option = "stdin" if method == "seekable" else "stdout"
    with type("Blocking", (io.FileIO,), {method: block})(tmp_path / "file", "w+") as file:
        thread = threading.Thread(target=run_sync, args=[["echo"]], kwargs={option: file})
        thread.start()
        try:
            assert entered.wait(60)
            with on_time(), pytest.raises(ChildTimeout):
                run_sync(["sleep", "60"], timeout=0.05)
        finally:
            released.set()
            thread.join()


@pytest.mark.parametrize("cut_short_by", ["timeout", "Ctrl-C"])
def test_a_slow_name_service_does_not_hold_run_sync(cut_short_by):
    code = f"""
        import pwd
        def slow(name):
            if {cut_short_by == "Ctrl-C"}: os.kill(os.getpid(), signal.SIGINT)
            time.sleep(60)
        pwd.getpwnam = slow
        signal.signal(signal.SIGINT, signal.default_int_handler)
        timeout = {0.1 if cut_short_by == "timeout" else 60}
        try: aiochild.run_sync(["true"], user="name", timeout=timeout)
        except (TimeoutError, KeyboardInterrupt) as error: print(type(error).__name__)
    """
    with on_time():
        shown = in_host(code)
    assert shown == {"timeout": "TimeoutError\n", "Ctrl-C": "KeyboardInterrupt\n"}[cut_short_by]


@pytest.mark.parametrize("has_idle_thread", [False, True])
def test_ctrl_c_at_any_moment_of_run_sync_leaves_nothing(has_idle_thread):
    in_host(f"""
        import warnings
        from tests.support.leaks import descriptors
        warnings.filterwarnings("ignore", ".*never awaited")  # Ctrl-C came before the start.
        if {has_idle_thread}: threading.Thread(target=time.sleep, args=[90], daemon=True).start()
        signal.signal(signal.SIGALRM, signal.default_int_handler)
        aiochild.run_sync(["true"])
        before = descriptors()
        for step in range(1, 400):
            try:
                signal.setitimer(signal.ITIMER_REAL, step * 3e-6)
                aiochild.run_sync(["sleep", "60"])
            except KeyboardInterrupt:
                assert not children() and descriptors() == before, step
            assert signal.getsignal(signal.SIGALRM) is signal.default_int_handler
    """)


@pytest.mark.anyio
@pytest.mark.parametrize("waiter", ["expect", "when_output"])
async def test_a_pattern_that_backtracks_holds_up_neither_the_loop_nor_its_timeout(waiter):
    async def count():
        while True:
            await anyio.sleep(0.001)
            passes.append(time.monotonic())

    passes, pattern = [], re.compile(r"(\w+)!")
    command = python("import time; print('a' * 400_000, flush=True); time.sleep(60)")
    async with anyio.create_task_group() as group:
        group.start_soon(count)
        with on_time(), pytest.raises(TimeoutError):
            if waiter == "expect":
                async with spawn(command, stdout=PIPE) as child:
                    await child.stdout.receive(1)
                    await child.stdout.expect(pattern, timeout=0.6)
            ready = aiochild.when_output(pattern)
            options = {"ready_timeout": 0.9, "stdout": aiochild.DEVNULL, "grace": 0}
            async with aiochild.supervise(command, ready=ready, **options):
                pass
        group.cancel_scope.cancel()
    assert len(passes) > 3


@pytest.mark.anyio
async def test_a_match_that_is_longer_than_a_search_reaches_is_still_whole():
    async with spawn(python("print('b ' + 'a' * 30_000 + '!')"), stdout=PIPE) as child:
        assert len((await child.stdout.expect(re.compile(r"\b(\w+)!")))[1]) == 30_000


def test_a_limit_far_above_real_use_is_refused_at_once():
    with pytest.raises(ValueError, match="limit must be from 1 to 100000"):
        aiochild.run_many(itertools.repeat(["true"]), limit=10**9)
    with pytest.raises(ValueError, match="max_output must be from 0 to"):
        run_sync(["true"], max_output=10**30)


@pytest.mark.asyncio
async def test_a_finished_call_leaves_no_timer_on_the_loop():
    import asyncio

    await run(shell("echo"), timeout=30, idle_timeout=30, contain="tree")
    assert [each for each in asyncio.get_running_loop()._scheduled if not each.cancelled()] == []
