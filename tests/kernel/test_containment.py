"""What is stopped with a child, what is spared, and what the child inherits of ours."""

import os
import signal
import time
from pathlib import Path

import pytest

import aiochild
from aiochild import PIPE, run, shell, spawn
from tests.kernel.support import in_fork
from tests.support import eventually, needs_root, on_one_loop, python
from tests.support.processes import is_alive, stat

pytestmark = on_one_loop


@pytest.mark.usefixtures("backend")
@pytest.mark.parametrize("tied", [True, False])
def test_a_daemon_gets_its_linger_on_a_kernel_without_group_signals(tied):
    in_fork(f"""
        from tests.support import seccomp
        seccomp.like_linux_6_1()
        async def main():
            script = "(sleep 0.02; exec setsid sleep 60) >/dev/null 2>&1 & echo $!"
            result = await run(shell(script), linger=60, die_with_parent={tied})
            assert is_alive(daemon := int(result.stdout)) and result.leftovers == ()
            os.kill(daemon, signal.SIGKILL)
            script = "(trap 'echo polite >&2; exit' TERM; kill -USR1 $$; sleep 60 & wait) >&- &"
            script = f"trap exit USR1; {{script}} wait"
            result = await run(shell(script), linger=0.05, check=False, die_with_parent={tied})
            assert b"polite" in result.stderr and not children()
        go(main)
    """)


@pytest.mark.usefixtures("backend")
@pytest.mark.parametrize("contain", ["group", "tree"])
async def test_leftovers_name_what_had_to_be_stopped(contain):
    script = (
        'sleep 60 >&- 2>&- & until read n </proc/$!/comm; [ "$n" = sleep ]; do :; done; echo $!'
    )
    result = await run(shell(script), linger=0.02, contain=contain)
    assert (result.leftovers, result.stopped_by) == (((int(result.stdout), "sleep"),), None)
    assert (await run(shell("sleep 0.02 &"), linger=60, contain=contain)).leftovers == ()


@pytest.mark.usefixtures("backend")
def test_a_signal_to_the_hosts_group_misses_a_child_that_is_on_its_way_out_of_it(tmp_path):
    os.mkfifo(fifo := tmp_path / "fifo")
    code = f"""
        import pathlib
        signal.signal(signal.SIGQUIT, lambda *_: None)
        async def main():
            running = asyncio.create_task(run(["cat"], stdin=pathlib.Path({str(fifo)!r})))
            while not children(): await asyncio.sleep(0.001)  # It waits in `open`, in our group.
            os.killpg(os.getpid(), signal.SIGQUIT)
            pathlib.Path({str(fifo)!r}).write_text("unharmed")
            print((await running).stdout.decode())
        go(main)
    """
    assert in_fork(code) == "unharmed\n"


@needs_root
def test_a_child_in_a_session_of_its_own_stays_as_nice_as_the_host():
    if not Path("/proc/self/autogroup").exists():
        pytest.skip("this kernel has no autogroups")
    code = """
        os.nice(7)
        print(aiochild.run_sync(["cat", "/proc/self/autogroup"], pty=True, text=True).stdout)
    """
    assert in_fork(code).split()[-2:] == ["nice", "7"]


async def test_returncode_neither_waits_for_a_stopped_keeper_nor_is_stale(backend):
    async with spawn(shell("read go; exit 3"), contain="tree", stdin=PIPE) as child:
        os.kill(keeper := int(stat(child.pid)[1]), signal.SIGSTOP)
        try:
            await eventually(lambda: stat(keeper)[0] == "T")
            await child.stdin.send(b"\n")
            await eventually(lambda: not is_alive(child.pid))
            began = time.monotonic()
            seen = {child.returncode for _ in range(1200)}  # a minute, at 50 ms each
            assert seen == {None if backend == "vfork" else 3} and time.monotonic() - began < 30
        finally:
            os.kill(keeper, signal.SIGCONT)


def test_no_file_is_written_to_start_a_keeper():
    code = """
        import resource
        resource.setrlimit(resource.RLIMIT_FSIZE, (0, 0))
        env = {f"V{n}": "x" * 100_000 for n in range(5)}
        assert len(aiochild.run_sync(["/usr/bin/env"], contain="tree", env=env).stdout) == 500_020
    """
    in_fork(code)


def test_a_kernel_whose_group_signal_only_seems_to_work():
    in_fork("""
        from tests.support import seccomp
        seccomp.refuse("pidfd_send_signal", 3, where=(3, 4))  # ESRCH, as after a leader's reap
        assert not aiochild.features().group_signal
        result = aiochild.run_sync(shell("sleep 60 >&- 2>&- & echo $!"), linger=0.02)
        assert not is_alive(int(result.stdout))
    """)


@pytest.mark.usefixtures("backend")
@needs_root
def test_a_change_of_user_copies_none_of_the_hosts_memory():
    code = """
        import resource
        ballast = bytearray(b"x") * 2**26
        aiochild.run_sync(["true"], user=54327, group=54327)
        before = resource.getrusage(resource.RUSAGE_SELF).ru_minflt
        ballast[::4096] = bytes(2**14)  # After a fork, each of these pages would fault.
        print(resource.getrusage(resource.RUSAGE_SELF).ru_minflt - before)
        import ctypes; assert ctypes.CDLL(None).prctl(3) == 1  # still dumpable
    """
    assert int(in_fork(code)) < 31  # the fewest huge pages that the ballast can have


@needs_root
@pytest.mark.parametrize("contain", ["group", "tree"])
async def test_another_user_can_open_the_streams_that_we_made(contain, tmp_path):
    options = {"user": "nobody", "contain": contain, "cwd": "/"}
    script = shell("cat /dev/stdin >/dev/stdout; echo e >/dev/stderr")
    result = await run(script, input="x", **options)
    assert (result.stdout, result.stderr) == (b"x", b"e\n")
    assert (await aiochild.pipeline(script, script, input="x", **options)).stdout == b"x"
    assert (await run(shell("echo x >/dev/stdout"), pty=True, **options)).stdout == b"x\r\n"
    with open(tmp_path / "own", "w") as file:
        await run(["echo"], stdout=file, **options)
        assert os.fstat(file.fileno()).st_uid == 0


async def test_pwd_follows_cwd_unless_the_caller_set_it(tmp_path, monkeypatch):
    async def pwd(**options):
        return (await run(["/usr/bin/printenv", "PWD"], text=True, check=False, **options)).stdout

    monkeypatch.chdir(tmp_path)
    (tmp_path / "link").symlink_to("/usr/bin")
    assert await pwd(cwd="/usr") == await pwd(cwd="link/..", extra_env={"A": "1"}) == "/usr\n"
    assert await pwd(cwd=b"link") == f"{tmp_path}/link\n"
    assert await pwd(cwd="/usr", extra_env={"PWD": "mine"}) == "mine\n"
    assert await pwd(cwd="/usr", env={}) == await pwd(cwd="/usr", extra_env={"PWD": None}) == ""


async def test_a_command_that_is_run_again_sees_the_environment_as_it_is_then(monkeypatch):
    command = aiochild.Command(python("import os; print(os.environ['NOW'])"), extra_env={"A": "1"})
    for value in ("first", "second"):
        monkeypatch.setenv("NOW", value)
        assert (await run(command, text=True)).stdout == f"{value}\n"


async def test_an_env_that_resembles_the_last_one_is_not_taken_for_it():
    async def shown(env):
        return (await run(["/usr/bin/env"], env=env, text=True)).stdout.split()

    env = {"A": "1", "B": "2"}
    assert await shown(env) == await shown(env) == ["A=1", "B=2"]
    env["B"] = "3"
    assert await shown(env) == ["A=1", "B=3"]
    assert await shown({"B": "1", "A": "3"}) == ["B=1", "A=3"]
    with pytest.raises(ValueError, match="NUL"):
        await shown({"B\0A": "1\x003"})
