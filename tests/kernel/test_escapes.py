"""By default a call owns everything but a daemon: what has left its session and lost its parent."""

import os
import signal
import subprocess

import anyio
import pytest

import aiochild
from aiochild import PIPE, ChildTimeout, run, shell, spawn
from tests.kernel.support import in_fork, needs
from tests.support import eventually, host_argv, in_host, on_each_backend, on_time, own_namespace
from tests.support import python as bare_python
from tests.support.processes import is_alive, stat

pytestmark = [pytest.mark.anyio, pytest.mark.one_loop]

# Each prints the pid of a `sleep` that is outside the child's process group.
SAY = "sh -c 'echo $$; exec sleep 60'"
ESCAPES = {
    "timeout": f"timeout 60 {SAY}; :",
    "job control": f"set -m; {SAY} & wait",
    "an orphan in another group": f"(set -m; {SAY} &); sleep 60",
    "setsid under a live parent": f"setsid {SAY} & wait",
    "setsid under an orphan": f"(set -m; (setsid {SAY} & wait) &); sleep 60",
}
LEAVES_A_JOB = "set -m; sleep 60 >&- 2>&- & until grep -qx sleep /proc/$!/comm; do :; done; echo $!"
# The same containment, by each of its routes. With `nice` a keeper holds it.
ROUTES = {"default": {}, "group": {"contain": "group"}, "kept": {"nice": 1}}
by_each_route = pytest.mark.parametrize("options", ROUTES.values(), ids=ROUTES)


def bash(script, **options):
    return aiochild.Command(["bash", "-c", script], **options)


@by_each_route
@pytest.mark.parametrize("script", ESCAPES.values(), ids=ESCAPES)
async def test_a_stop_reaches_it_politely(script, options):
    with on_time():
        async with spawn(bash(script, **options), stdout=PIPE, grace=60) as child:
            escaper = int(await child.stdout.receive())
            assert os.getpgid(escaper) != child.pid
            await child.stop()
            assert not is_alive(escaper)


@pytest.mark.usefixtures("backend")
@pytest.mark.parametrize("how", ["timeout", "cancellation"])
async def test_a_call_that_is_cut_short_stops_it(how):
    pids = []
    command = bash(ESCAPES["timeout"], grace=60)
    with on_time(), anyio.CancelScope() as scope:
        if how == "cancellation":
            await run(command, on_stdout=lambda line: (pids.append(line), scope.cancel()))
        with pytest.raises(ChildTimeout):
            await run(command, on_stdout=pids.append, idle_timeout=0.3)
    assert not any(map(is_alive, pids))


@by_each_route
async def test_one_that_loses_its_parent_to_the_stop_is_still_killed(options):
    script = "setsid sh -c 'trap \"\" TERM; echo $$; exec sleep 60' & wait"
    async with spawn(bash(script, **options), stdout=PIPE) as child:
        escaper = int(await child.stdout.receive())
        with on_time(at_least=0.05):
            await child.stop(grace=0.05)
        assert not is_alive(escaper)


@by_each_route
@pytest.mark.usefixtures("backend")
async def test_it_is_a_leftover_after_linger(options):
    result = await run(bash(LEAVES_A_JOB, **options), linger=0.01)
    assert result.leftovers == ((int(result.stdout), "sleep"),)
    assert not is_alive(int(result.stdout))


@by_each_route
def test_it_is_a_leftover_where_our_own_session_has_no_number(options):
    """Session and group are both 0 when their leader is outside the PID namespace."""
    code = f"""
        assert os.getsid(0) == os.getpgrp() == 0
        result = aiochild.run_sync(["bash", "-c", {LEAVES_A_JOB!r}], linger=0.01, **{options})
        assert result.leftovers == ((int(result.stdout), "sleep"),)
    """
    in_host(code, prefix=[*own_namespace(), "sh", "-c", '"$@"; exit', "sh"])


@by_each_route
async def test_linger_waits_for_it(options, tmp_path):
    script = "set -m; (sleep 0.05; : >done) >&- 2>&- &"
    assert (await run(bash(script, **options), linger=None, cwd=tmp_path)).leftovers == ()
    assert (tmp_path / "done").exists()


@by_each_route
async def test_a_daemon_is_left_alone(options):
    with on_time():
        result = await run(bash("setsid sleep 60 >&- 2>&- & echo $!", **options), linger=60)
    assert result.leftovers == () and is_alive(result.stdout)
    os.kill(int(result.stdout), signal.SIGKILL)

    script = f"(setsid {SAY} 2>&- &); echo; sleep 60"
    async with spawn(bash(script, **options), stdout=PIPE) as child:
        lines = b""
        while lines.count(b"\n") < 2:
            lines += await child.stdout.receive()
        await child.stop()
    assert is_alive(lines)
    os.kill(int(lines), signal.SIGKILL)


@by_each_route
async def test_each_process_gets_a_signal_once(options):
    code = """
        import os, signal
        first, last = signal.SIGRTMIN, signal.SIGRTMIN + 1  # These queue, so that repeats show.
        signal.pthread_sigmask(signal.SIG_BLOCK, [first, last])
        leader = os.getpid()
        for leave in (None, os.setpgrp, os.setsid):
            if os.fork() == 0:
                leave and leave()
                break
        os.write(1, b"!")
        count = 0
        while signal.sigwait([first, last]) == first: count += 1
        os.write(1, b"%d" % count)
        if os.getpid() == leader: [os.wait() for _ in range(3)]
    """
    async with spawn(bare_python(code), stdout=PIPE, **options) as child:
        await child.stdout.receive_exactly(4)
        child.send_signal(signal.SIGRTMIN)
        child.send_signal(signal.SIGRTMIN + 1)
        assert await child.stdout.read() == b"1111"


@by_each_route
async def test_a_service_that_is_told_first_does_not_leave_a_daemon(options, tmp_path):
    script = "setsid sh -c 'echo $$ >pid; exec sleep 60' & wait"
    async with aiochild.supervise(bash(script, cwd=tmp_path, **options)):
        await eventually(lambda: (tmp_path / "pid").exists() and (tmp_path / "pid").read_text())
    assert not is_alive((tmp_path / "pid").read_text())


def test_a_child_that_shares_our_terminal_owns_what_it_starts():
    code = f"""
        import fcntl, termios
        ours, theirs = os.openpty()
        signal.signal(signal.SIGHUP, signal.SIG_IGN)
        fcntl.ioctl(theirs, termios.TIOCSCTTY, 0)
        async def main():
            script = "(sleep 60 & echo $!); (setsid {SAY} &); sleep 60; :"
            async with spawn(shell(script), stdin=theirs, stdout=PIPE, stderr=-3) as child:
                lines = child.stdout.lines()
                orphan, daemon = int(await anext(lines)), int(await anext(lines))
                assert os.getpgid(child.pid) == os.getpgrp()
                await child.stop()
            assert not is_alive(orphan) and is_alive(daemon)
            os.kill(daemon, signal.SIGKILL)
        go(main)
    """
    in_fork(code)


@pytest.mark.parametrize("kernel", ["pass", "seccomp.like_linux_6_1()", "seccomp.without_pidfds()"])
def test_a_process_that_keeps_forking_into_new_groups_is_gone(kernel):
    hopper = """
        import os, signal, time
        signal.signal(signal.SIGTERM, signal.SIG_IGN)
        end = time.time() + 30
        os.write(1, b"!")
        while time.time() < end:
            if os.fork(): os._exit(0)
            os.setpgrp()
    """
    code = f"""
        from tests.support import on_time, seccomp
        from tests.support.processes import pids
        {kernel}
        async def main():
            async with spawn({bare_python(hopper)!r}, stdout=PIPE, linger=None) as child:
                await child.wait()
                with on_time():
                    await child.stop(grace=0.02)
                    assert await child.stdout.read() == b"!"
        go(main)
    """
    in_host(code, prefix=[*own_namespace(), "sh", "-c", '"$@"; exit', "sh"])


@pytest.mark.parametrize("kernel", ["pass", "seccomp.like_linux_6_1()"])
def test_a_strangers_session_with_the_same_number_lives(kernel):
    """The stranger's leader has exited too, as a daemon's does."""
    code = f"""
        import contextlib, subprocess
        from tests.support import seccomp
        {kernel}
        async def main():
            async with spawn(["sleep", "60"]) as child:
                os.kill(child.pid, signal.SIGKILL)
                os.waitpid(child.pid, 0)
                script = f"echo {{child.pid - 1}} >/proc/sys/kernel/ns_last_pid; "
                script += "setsid sh -c 'sleep 60 >&- & echo $!'; :"
                stranger = int(subprocess.run(["sh", "-c", script], stdout=PIPE).stdout)
                assert os.getsid(stranger) == child.pid
                child.kill()
                with contextlib.suppress(aiochild.ExitStatusLost):
                    await child.stop(grace=0)
            os.kill(stranger, signal.SIGTERM)
            assert os.waitpid(stranger, 0)[1] == signal.SIGTERM
        go(main)
    """
    in_host(code, prefix=own_namespace())


@needs("strace")
def test_a_run_that_leaves_nothing_does_not_search_proc(tmp_path):
    if subprocess.run(["strace", "-o/dev/null", "true"]).returncode:
        pytest.skip("strace cannot trace here")
    code = """
        import gc; gc.disable()  # The free-threaded collector reads /proc, at the exit too.
        aiochild.run_sync(["true"])
        os.access("from here", 0)
        aiochild.run_sync(shell("true | cat; timeout 9 true"))
        os._exit(0)
    """
    subprocess.run(["strace", "-o", tmp_path / "log", *host_argv(code)], check=True)
    log = (tmp_path / "log").read_text().partition("from here")[2]
    assert "F_SETOWN" in log and '"/proc' not in log


class TestTheLeaderAlone:
    pytestmark = on_each_backend

    @pytest.mark.parametrize("contain", ["process", "group", "tree"])
    async def test_can_be_signalled(self, contain):
        from aiochild._kernel import fds
        from aiochild._kernel.launch import LOCAL
        from aiochild._kernel.plan import Plan

        script = "trap 'kill -USR2 $!; wait $!; exit $?' USR1; sleep 60 & echo; wait"
        plan = Plan(shell(script, contain=contain))
        plan.contain_as_asked(keeps_terminal=False)
        plan.pipe(1)
        with fds.lock:
            process = LOCAL.launch(plan)
        try:
            await eventually(lambda: fds.is_ready(process.pipes[1].number))
            process.signal_leader(signal.SIGUSR1)
            assert process.wait_blocking(30) and process.status == 128 + signal.SIGUSR2
        finally:
            process.abandon()


async def test_a_niced_child_stays_in_our_session():
    """A new session would be scheduled as a group of its own, whatever its members' nice."""
    if stat(os.getpid())[4] != "0":
        pytest.skip("with a controlling terminal, every child leads a session")
    async with spawn(["cat"], stdin=PIPE, nice=3) as child:
        assert (os.getsid(child.pid), os.getpgid(child.pid)) == (os.getsid(0), child.pid)
