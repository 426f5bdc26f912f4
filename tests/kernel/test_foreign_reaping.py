"""Never the wrong process and never an invented status, when others reap our children."""

import pytest

from tests.kernel.support import in_fork
from tests.support import in_host, own_namespace

KERNELS = {
    "as it is": "",
    "like 6.1": "from tests.support import seccomp; seccomp.like_linux_6_1()",
}
on_old_kernels_too = pytest.mark.parametrize("kernel", KERNELS.values(), ids=KERNELS)


@pytest.mark.usefixtures("backend")
@on_old_kernels_too
def test_an_ignored_sigchld(kernel):
    code = f"""
        {kernel}
        signal.signal(signal.SIGCHLD, signal.SIG_IGN)
        async def main():
            for _ in range(10):
                try:
                    assert (await run(shell("echo hi; exit 7"), check=False)).returncode == 7
                    assert aiochild.features().exit_info
                except aiochild.ExitStatusLost as error:
                    assert not aiochild.features().exit_info
                    assert (error.result.returncode, error.result.stdout) == (None, b"hi\\n")
            assert (await run(shell("exit 7"), check=False, contain="tree")).returncode == 7
            try: await run(["/no/such"])
            except FileNotFoundError: print("told")
            try: await run(["sleep", "60"], timeout=0.05)
            except aiochild.ChildTimeout: print("timed out")
        go(main)
    """
    assert in_fork(code) == "told\ntimed out\n"


@pytest.mark.usefixtures("backend")
@on_old_kernels_too
def test_a_thread_that_reaps_everything(kernel):
    code = f"""
        {kernel}
        exact = aiochild.features().exit_info
        def steal():
            while True:
                try: os.waitpid(-1, 0)
                except ChildProcessError: time.sleep(0.0001)
        threading.Thread(target=steal, daemon=True).start()
        async def main():
            for code in range(30):
                try:
                    assert (await run(shell(f"exit {{code}}"), check=False)).returncode == code
                except aiochild.ExitStatusLost:
                    assert not exact
        go(main)
    """
    in_fork(code)


@pytest.mark.usefixtures("backend")
def test_every_way_of_asking_for_a_lost_status_says_so():
    in_fork(f"""
        {KERNELS["like 6.1"]}
        import pytest
        async def main():
            async with spawn(["sleep", "60"]) as child:
                child.kill()
                os.waitpid(child.pid, 0)
                for ask in (child.wait, child.stop, child.collect, lambda: child.returncode):
                    with pytest.raises(aiochild.ExitStatusLost, match="reaped"):
                        await ask()
        go(main)
    """)


@pytest.mark.usefixtures("backend")
@on_old_kernels_too
def test_a_bystander_with_a_recycled_pid_lives(kernel):
    code = f"""
        {kernel}
        import contextlib, pathlib, subprocess
        def take_the_number(pid):
            # A grandchild, so that it is no child of ours, and the leader of a group.
            script = f"echo {{pid - 1}} >/proc/sys/kernel/ns_last_pid; "
            script += "setsid sleep 60 >&- & echo $!; wait $!"
            middle = subprocess.Popen(["sh", "-c", script], stdout=PIPE, stderr=subprocess.DEVNULL)
            assert int(middle.stdout.readline()) == pid
            while os.getpgid(pid) != pid: time.sleep(0.001)
            return middle
        async def main():
            for contain in ("process", "group"):
                for reaper in ("the host", "aiochild"):
                    await recycle(contain, reaper)
        async def recycle(contain, reaper):
            async with spawn(["sleep", "60"], contain=contain) as child:
                child.kill()
                if reaper == "the host":
                    os.waitpid(child.pid, 0)
                else:
                    await child.stop()
                middle = take_the_number(child.pid)
                child.kill()
                child.terminate()
                with contextlib.suppress(aiochild.ExitStatusLost):
                    assert await child.stop(grace=0) == -9
            with middle:  # The first fatal signal that a process is sent decides its status.
                os.kill(child.pid, signal.SIGUSR1)
            assert middle.returncode == 128 + signal.SIGUSR1
        go(main)
    """
    in_host(code, prefix=own_namespace())


@pytest.mark.usefixtures("backend")
@on_old_kernels_too
def test_a_group_is_reached_after_its_leader_has_exited(kernel):
    in_fork(f"""
        {kernel}
        async def main():
            async with spawn(shell("sleep 60 & echo $!"), stdout=PIPE, linger=60) as child:
                straggler = int(await child.stdout.receive())
                await child.wait()
                assert is_alive(straggler)
                child.kill()
            assert not is_alive(straggler) and not children()
        go(main)
    """)


@pytest.mark.usefixtures("backend")
def test_other_peoples_children_are_left_alone():
    in_fork("""
        other = os.posix_spawnp("false", ["false"], {})
        async def main():
            aiochild.features()
            for contain in ("process", "group", "tree"):
                await run(["sleep", "0.02"], contain=contain)
        go(main)
        assert os.waitpid(other, 0) == (other, 256)
    """)


def test_a_debugger_that_holds_the_exit_back(loop_name):
    code = """
        import subprocess
        from tests.support import python
        tracer = '''
            import ctypes, os, sys
            seized = ctypes.CDLL(None).ptrace(0x4206, int(sys.argv[1]), None, None)
            print(seized, flush=True); sys.stdin.read()
        '''
        async def main():
            async with spawn(["cat"], stdin=PIPE) as child:
                argv = python(tracer, str(child.pid))
                with subprocess.Popen(argv, stdin=PIPE, stdout=PIPE) as debugger:
                    if debugger.stdout.readline() != b"0\\n":
                        return print("refused")
                    await child.stdin.aclose()
                    spent = time.process_time()
                    with anyio.move_on_after(0.2) as scope:
                        await child.wait()
                    assert scope.cancelled_caught and time.process_time() - spent < 0.1
                assert await child.wait(30) == 0
        go(main)
    """
    if in_fork(code, loop_name):
        pytest.skip("ptrace is refused here")
