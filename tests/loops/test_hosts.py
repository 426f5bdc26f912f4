"""Hosts that end early, fork, run threads, drown in signals or close their streams."""

import subprocess
import sys

import pytest

from tests.support import in_host, needs_root, own_namespace

pytestmark = [pytest.mark.usefixtures("backend"), pytest.mark.uncrossed]


def test_importing_opens_starts_and_loads_nothing():
    code = """if True:
        import os, signal, sys
        def state():
            return os.listdir("/proc/self/fd"), os.listdir("/proc/self/task"), signal.getsignal(17)
        before = state()
        import aiochild, asyncio
        assert state() == before
        asyncio.run(aiochild.run(["true"], timeout=60, on_stdout=print))
        assert state() == before
        assert not {"trio", "rich", "cloudpickle"} & set(sys.modules)
    """
    subprocess.run([sys.executable, "-c", code], check=True)


def test_the_loop_ends_while_children_run(loop_name):
    code = """
        async def main():
            plain = await spawn(shell("trap '' TERM; sleep 60"), stdout=PIPE)
            tree = await spawn(shell("setsid sleep 60 & wait"), contain="tree")
            lingering = await spawn(shell("sleep 60 & echo $!"), stdout=PIPE, linger=60)
            straggler = int(await lingering.stdout.receive())
            await lingering.wait()
            return plain, tree, lingering, straggler
        go(anyio.lowlevel.checkpoint)
        before = os.listdir("/proc/self/fd")
        *left, straggler = go(main)
        assert [child.returncode for child in left] == [-9, -9, 0]
        assert not children() and not is_alive(straggler)
        assert os.listdir("/proc/self/fd") == before
        go(left[0].aclose)
    """
    in_host(code, loop_name)


def test_the_loop_ends_with_blocks_still_open(loop_name):
    code = """
        async def main():
            managers = aiochild.run_many([["sleep", "60"]] * 9), aiochild.supervise(["sleep", "60"])
            for manager in managers: await manager.__aenter__()
            await anyio.sleep(0.02)
            return managers
        kept = go(main)
        assert not children()
    """
    in_host(code, loop_name)


def test_a_loop_that_is_closed_under_a_running_task():
    in_host("""
        import gc, logging
        logging.disable()  # asyncio's own "Task was destroyed"
        loop = asyncio.new_event_loop()
        loop.create_task(run(["sleep", "60"], timeout=60))
        loop.run_until_complete(asyncio.sleep(0.02))
        assert children()
        loop.close()
        assert not children()
        gc.collect()
    """)


def test_ctrl_c_stops_the_child(loop_name):
    code = """
        signal.signal(signal.SIGINT, signal.default_int_handler)
        async def main():
            await run(shell("sleep 0.05; kill -INT $PPID; exec sleep 60"))
        try: go(main)
        except KeyboardInterrupt: print(children())
    """
    assert in_host(code, loop_name) == "[]\n"


@pytest.mark.parametrize("contain", ["group", "tree"])
def test_a_child_dies_with_the_thread_that_started_it(contain):
    in_host(f"""
        from tests.support.processes import wait_until
        loop, found = asyncio.new_event_loop(), []
        starting = spawn(["sleep", "60"], contain={contain!r})
        def work(): found.append(loop.run_until_complete(starting))
        thread = threading.Thread(target=work); thread.start(); thread.join()
        assert wait_until(lambda: found[0].returncode == -9)
        loop.close()
    """)


def test_a_forked_copy_neither_holds_nor_signals_the_originals_children():
    in_host("""
        import gc, warnings
        warnings.simplefilter("ignore", DeprecationWarning)
        aiochild.reserve_descriptors()
        async def main():
            async with spawn(["cat"], stdin=PIPE, stdout=PIPE) as child:
                done, tell = os.pipe()
                hold, release = os.pipe()
                if (copy := os.fork()) == 0:
                    child.kill()
                    try: child.aclose().send(None)
                    except StopIteration: pass
                    del child; gc.collect()
                    def afresh(): os.write(tell, asyncio.run(run(["printf", "x"])).stdout)
                    thread = threading.Thread(target=afresh); thread.start(); thread.join()
                    os.read(hold, 1); os._exit(0)
                assert os.read(done, 1) == b"x"
                assert (await child.collect(input=b"data", timeout=30)).stdout == b"data"
                os.write(release, b"."); os.waitpid(copy, 0)
        go(main)
    """)


@pytest.mark.parametrize("lanes", ["", "aiochild.reserve_descriptors()"], ids=["plain", "lanes"])
def test_many_loops_beside_threads_that_fork_allocate_and_change_the_environment(lanes):
    in_host(f"""
        import warnings
        from concurrent.futures import ThreadPoolExecutor
        warnings.simplefilter("ignore", DeprecationWarning)
        {lanes}
        sys.setswitchinterval(0.0002)
        stop = threading.Event()
        def churn():
            while not stop.wait(0.0002):
                for n in range(20): os.environ[f"CHURN{{n}}"] = "v" * n * 50
                junk = [bytes(70_000) for _ in range(20)]
                for n in range(20): del os.environ[f"CHURN{{n}}"]
        def forks():
            while not stop.wait(0.01):
                if (pid := os.fork()) == 0: os._exit(0)
                os.waitpid(pid, 0)
        async def one(token):
            result = await run(shell("cat; env"), input=token + "\\n", text=True, timeout=60)
            first, *variables = result.stdout.splitlines()
            assert first == token and not result.truncated
            for name, _, value in (line.partition("=") for line in variables):
                assert not name.startswith("CHURN") or value == "v" * int(name[5:]) * 50
        async def batch(name):
            for round in range(5):
                await asyncio.gather(*(one(f"{{name}}.{{round}}.{{n}}") for n in range(6)))
        with ThreadPoolExecutor(6) as pool:
            noise = [pool.submit(churn), pool.submit(forks)]
            try: list(pool.map(lambda name: asyncio.run(batch(name)), range(4)))
            finally: stop.set()
            for each in noise: each.result()
        assert not children()
    """)


def test_no_handler_of_the_parents_runs_in_a_child():
    """The handler is C's `umask`, so a child that ran it has the signal's number as its umask."""
    code = """
        import ctypes, subprocess
        from tests.support import python
        libc = ctypes.CDLL(None)
        libc.signal.argtypes = [ctypes.c_int, ctypes.c_void_p]
        libc.signal(signal.SIGWINCH, ctypes.cast(libc.umask, ctypes.c_void_p))
        storm = f"import os, time\\nwhile os.getppid() == {os.getpid()}: "
        storm += f"os.killpg({os.getpid()}, 28); time.sleep(1e-5)"
        async def main():
            for _ in range(150):
                result = await run(shell("umask"), contain="process", umask=0o077)
                assert result.stdout == b"0077\\n", result.stdout
        with subprocess.Popen(python(storm)) as sender:
            try:
                while os.umask(0) != 28: time.sleep(0.01)  # until the storm has begun
                go(main)
            finally: sender.kill()
    """
    in_host(code, process_group=0)


def test_a_host_without_standard_streams(loop_name, tmp_path):
    code = f"""
        import traceback
        async def main():
            for fd in (0, 1, 2): os.close(fd)
            for options in ({{}}, {{"contain": "tree"}}):
                result = await run(shell("cat; echo e >&2"), input=b"in", **options)
                assert (result.stdout, result.stderr) == (b"in", b"e\\n")
                async with spawn(["cat"], stdin=PIPE, stdout=PIPE, **options) as child:
                    assert not any(os.path.exists(f"/proc/self/fd/{{fd}}") for fd in (0, 1, 2))
        try: go(main); outcome = "fine"
        except BaseException: outcome = traceback.format_exc()
        with open({str(tmp_path / "outcome")!r}, "w") as file: file.write(outcome)
        os._exit(0)
    """
    in_host(code, loop_name)
    assert (tmp_path / "outcome").read_text() == "fine"


def test_a_host_that_does_not_ignore_sigpipe():
    in_host("""
        signal.signal(signal.SIGPIPE, signal.SIG_DFL)
        async def main(): assert (await run(["true"], input=bytes(2_000_000))).ok
        go(main)
    """)


def test_a_pid_1_that_reaps_nothing_is_not_slowed_by_zombies():
    code = """
        from tests.support import on_time
        async def main():
            with on_time():
                for _ in range(5):
                    result = await run(shell("(sleep 0.01 &); echo hi"), linger=60, grace=60)
                    assert (result.stdout, result.truncated) == (b"hi\\n", False)
                try: await run(shell("sleep 60 | cat"), timeout=0.2, grace=60)
                except aiochild.ChildTimeout: pass
            assert os.getpid() == 1 and children()
        go(main)
    """
    in_host(code, prefix=own_namespace())


@needs_root
def test_a_child_that_cannot_be_killed_is_left_to_a_reaper(loop_name):
    code = """
        import pytest
        from tests.support import eventually, on_time
        async def main():
            async with spawn(["sleep", "60"], grace=0.05) as child:
                os.setresuid(54324, 54324, 0)
                with on_time(), pytest.warns(RuntimeWarning, match="SIGKILL did not end"):
                    with pytest.raises(aiochild.ChildTimeout) as info:
                        await child.collect(timeout=0.05)
                os.setresuid(0, 0, 0)
            assert info.value.result.returncode is None and is_alive(child.pid)
            os.kill(child.pid, signal.SIGKILL)
            await eventually(lambda: not children())
        go(main)
    """
    in_host(code, loop_name)


def test_ctrl_c_at_any_moment_of_a_run_on_trio():
    code = """
        import trio
        signal.signal(signal.SIGINT, signal.default_int_handler)
        async def main():
            ctrl_c = signal.getsignal(signal.SIGINT)
            signal.signal(signal.SIGALRM, lambda _, frame: ctrl_c(signal.SIGINT, frame))
            await run(["true"])
            for step in range(1, 80):
                try:
                    signal.setitimer(signal.ITIMER_REAL, step * 1e-5)
                    await run(["sleep", "60"])
                except KeyboardInterrupt:
                    assert not children()
        trio.run(main)
    """
    in_host(code)


def test_a_handler_that_raises_as_the_clone_returns():
    code = """
        from tests.support.leaks import descriptors
        def interrupt(frame, event, function):
            if event == "c_return" and function.__name__.startswith("ac_launch"):
                raise KeyboardInterrupt
        async def main():
            await run(["true"])
            before = descriptors()
            sys.setprofile(interrupt)
            try: await run(["sleep", "60"])
            except KeyboardInterrupt: print("interrupted")
            assert not children() and descriptors() == before
        go(main)
    """
    assert in_host(code) == "interrupted\n"


@pytest.mark.parametrize("contain", ["group", "tree"])
def test_a_handler_that_raises_as_the_wait_for_a_new_childs_closing_returns(contain):
    code = f"""
        from tests.support.leaks import descriptors
        def interrupt(frame, event, _):
            if event == "return" and frame.f_code.co_name == "await_closing":
                raise KeyboardInterrupt
        async def main():
            await run(["true"])
            before = descriptors()
            sys.setprofile(interrupt)
            try: await run(["sleep", "60"], contain={contain!r})
            except KeyboardInterrupt: print("interrupted")
            assert not children() and descriptors() == before
        go(main)
    """
    assert in_host(code) == "interrupted\n"


@pytest.mark.parametrize("loop_name", ["asyncio", "trio"], indirect=True)
def test_a_timeout_holds_in_a_host_that_closes_our_epoll_set(loop_name):
    code = """
        from tests.support.leaks import descriptors
        def close_the_set(chunk):
            os.close(max(fd for fd, link in descriptors().items() if "eventpoll" in link))
        async def main():
            try: await run(shell("echo; exec sleep 60"), stdout=close_the_set, timeout=1, grace=0.1)
            except aiochild.ChildTimeout: print("timed out", flush=True)
            os._exit(0)
        go(main)
    """
    assert in_host(code, loop_name) == "timed out\n"


def test_a_host_that_has_taken_epoll_out_of_select_as_gevent_does():
    in_host("""
        import select
        async def main():
            del select.epoll
            assert (await run(["true"])).ok and aiochild.run_sync(["true"]).ok
        go(main)
    """)


@pytest.mark.parametrize("contain", ["group", "tree"])
def test_a_loop_that_is_dropped_unclosed_takes_its_children(contain):
    in_host(f"""
        import gc, warnings
        warnings.simplefilter("ignore", ResourceWarning)
        loop = asyncio.new_event_loop()
        loop.child = loop.run_until_complete(spawn(["sleep", "60"], contain={contain!r}))
        pid = loop.child.pid
        del loop
        gc.collect()
        assert not children() and not is_alive(pid)
    """)
