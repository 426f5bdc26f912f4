"""A child's group dies with its host, and only then."""

import os
import signal
import subprocess
from contextlib import contextmanager

import pytest

import aiochild
from tests.kernel.support import assert_never_killed, in_fork, needs
from tests.support import SLOWDOWN, host_argv, needs_root, python
from tests.support.processes import stat, wait_until

GROUP = "sleep 60 | sleep 60 & echo ready; wait"


@contextmanager
def host(body, loop="asyncio"):
    """Another interpreter, once its child has said that it is ready."""
    code = f"""
        GROUP = shell({GROUP!r})
        async def main():
            {body}
            await anyio.sleep(60)
        go(main)
    """
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    with subprocess.Popen(host_argv(code, loop), **pipes) as process:
        try:
            assert process.stdout.readline().strip() == b"ready"
            yield process
        finally:
            process.kill()


@needs("strace")
def test_a_child_cannot_outrun_its_tether(nothing_leaks):
    if subprocess.run(["strace", "-o/dev/null", "true"]).returncode:
        pytest.skip("strace cannot trace here")
    script = "sleep 60 & kill -KILL $PPID; wait"
    code = f"aiochild.features(); aiochild.run_sync(shell({script!r}))"
    slow_to_tie = ["strace", "-qqo/dev/null", "-etrace=prlimit64", "-einject=all:delay_enter=15000"]
    assert subprocess.run([*slow_to_tie, *host_argv(code)]).returncode == -signal.SIGKILL
    assert wait_until(lambda: not nothing_leaks.marked(), 5 * SLOWDOWN)


def test_on_every_loop(loop_name, nothing_leaks):
    with host("await run(GROUP, stdout=None)", loop_name):
        assert len(nothing_leaks.marked()) >= 3
    assert wait_until(lambda: not nothing_leaks.marked())


@pytest.mark.parametrize(
    "body",
    [
        "aiochild.run_sync(GROUP, stdout=None)",
        "await aiochild.pipeline(GROUP, ['cat'], stdout=None)",
        "service = await aiochild.supervise(GROUP).__aenter__()",
        "await run(shell('trap \"\" HUP; ' + GROUP.argv[2]), pty=True, stdout=[1])",
        "child = await spawn(shell('sleep 60 &'), linger=None); await child.wait(); "
        "os.write(1, b'ready\\n')",
    ],
    ids=["run_sync", "pipeline", "service", "pty", "after the leader's exit"],
)
def test_however_it_was_started(body, nothing_leaks):
    with host(body):
        assert len(nothing_leaks.marked()) >= 2
    assert wait_until(lambda: not nothing_leaks.marked())


@pytest.mark.usefixtures("backend")
def test_a_host_that_execs(nothing_leaks):
    body = "child = await spawn(GROUP, stdout=PIPE); await child.stdout.receive(); "
    with host(body + "os.execvp('sh', ['sh', '-c', 'echo ready; read x'])") as process:
        assert wait_until(lambda: nothing_leaks.marked() == [process.pid])


def test_a_host_its_keeper_and_its_guard_that_are_killed_together(nothing_leaks):
    script = "shell('read go; sleep 60 & echo ready; echo $PPID; wait', contain='tree')"
    with host(f"child = await spawn({script}, stdin=PIPE); await child.stdin.aclose()") as process:
        keeper = int(process.stdout.readline())
        guard = int(stat(keeper)[1])
        for number in (signal.SIGSTOP, signal.SIGKILL):
            for pid in (guard, keeper, process.pid):
                os.kill(pid, number)
    assert wait_until(lambda: not nothing_leaks.marked())


LOSES_ITS_DEATH_SIGNAL = {
    "ids": "import os, time; os.setgid(54325); print('ready', flush=True); time.sleep(60)",
    "exec in a thread": """
        import os, threading
        argv = ["sh", "-c", "echo ready; exec sleep 60"]
        threading.Thread(target=os.execvp, args=("sh", argv)).start()
    """,
}


@needs_root
@pytest.mark.parametrize(("how", "contain"), [("ids", "process"), ("exec in a thread", "group")])
def test_a_child_that_has_lost_its_parent_death_signal(how, contain, nothing_leaks):
    with host(
        f"await run({python(LOSES_ITS_DEATH_SIGNAL[how])!r}, contain={contain!r}, stdout=None)"
    ):
        assert len(nothing_leaks.marked()) == 2
    assert wait_until(lambda: not nothing_leaks.marked())


@needs_root
def test_a_host_that_has_dropped_root(nothing_leaks):
    body = "child = await spawn(GROUP, stdout=PIPE); await child.stdout.receive(); "
    with host(body + "os.setresuid(54326, 54326, 54326); os.write(1, b'ready\\n')"):
        pass
    assert wait_until(lambda: not nothing_leaks.marked())


@pytest.mark.usefixtures("backend")
def test_it_does_not_fire_when_the_host_forks_or_the_fork_ends():
    in_fork("""
        import ctypes, warnings
        warnings.simplefilter("ignore", DeprecationWarning)
        async def main():
            async with spawn(["cat"], stdin=PIPE, stdout=PIPE) as child:
                for fork in (os.fork, ctypes.PyDLL(None).fork):
                    if (pid := fork()) == 0: os._exit(0)
                    os.waitpid(pid, 0)
                os.system("true")
                assert (await child.collect(input="alive")).stdout == b"alive"
        go(main)
    """)


@pytest.mark.parametrize(
    "start",
    [
        "await spawn(['sleep', '60'], die_with_parent=False)",
        "aiochild.install() or await asyncio.create_subprocess_exec('sleep', '60')",
    ],
    ids=["die_with_parent=False", "drop-in"],
)
def test_what_is_meant_to_outlive_the_host_does(start):
    with host(f"child = {start}; print('ready', child.pid, sep='\\n', flush=True)") as process:
        pid = int(process.stdout.readline())
    assert_never_killed(pid)


@pytest.mark.usefixtures("backend")
@pytest.mark.parametrize("filled", [False, True], ids=["by children", "by the host"])
def test_it_gives_way_when_descriptors_run_short(filled):
    in_fork(f"""
        import errno, resource
        async def most(**options):
            crowd, files = [], []
            try:
                while True:
                    crowd.append(await spawn(["cat"], stdin=PIPE, **options))
                    if {filled} and len(crowd) == 10: files = [os.dup(0) for _ in range(40)]
            except OSError as error:
                assert error.errno == errno.EMFILE
            assert all(child.returncode is None for child in crowd)
            for child in crowd: await child.aclose()
            for fd in files: os.close(fd)
            return len(crowd)
        async def main():
            aiochild.features()
            most_open = 115 + len(os.listdir("/proc/self/fd"))  # The fork has this process's too.
            resource.setrlimit(resource.RLIMIT_NOFILE, (most_open, most_open))
            # The watchdog, which takes the tethers' place, takes two or three descriptors.
            tied, untied = await most(), await most(die_with_parent=False)
            assert tied >= untied - 2 > 25, (tied, untied)
        go(main)
    """)


def test_features_reports_what_a_tether_really_does():
    assert aiochild.features().tether
    in_fork("""
        from tests.support import seccomp
        seccomp.refuse("fcntl", 0, where=(1, 10))  # F_SETSIG "succeeds", and does nothing
        assert not aiochild.features().tether
    """)
