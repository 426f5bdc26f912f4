"""Signals on a kernel whose Landlock has no scopes."""

import signal
import subprocess

import pytest

from aiochild import Sandbox, run_sync
from tests.supervisor.support import assert_outcomes, inside, script
from tests.support import host_argv, in_host


@pytest.fixture
def stranger():
    """A process outside the tree, which leads a group. It must get no signal."""
    with subprocess.Popen(["cat"], stdin=subprocess.PIPE, process_group=0) as process:
        yield process.pid
    assert process.returncode == 0


@pytest.mark.usefixtures("old_abi")
def test_no_call_signals_a_process_outside(stranger):
    term = int(signal.SIGTERM)
    refused = [
        f"os.kill({stranger}, {term})",
        f"os.killpg({stranger}, {term})",
        f"checked(libc.tgkill({stranger}, {stranger}, {term}))",
        f"checked(libc.sigqueue({stranger}, {term}, None))",
        f"checked(libc.syscall(424, libc.syscall(434, {stranger}, 0), {term}, None, 0))",
        f"fcntl.fcntl(os.pipe()[0], fcntl.F_SETOWN, {stranger})",
        f"fcntl.fcntl(os.pipe()[0], fcntl.F_SETOWN, -{stranger})",
        f"os.setpgid(0, {stranger})",
        "os.kill(os.getppid(), 0)",
    ]
    assert_outcomes(dict.fromkeys(refused, "EPERM"), Sandbox())


@pytest.mark.usefixtures("old_abi")
def test_signals_work_within_the_tree():
    code = """
        def status_after(send):
            if (pid := os.fork()) == 0: signal.pause()
            os.setpgid(pid, pid)
            send(pid)
            return os.waitpid(pid, 0)[1]
        print(status_after(lambda pid: os.kill(pid, 15)))
        print(status_after(lambda pid: os.killpg(pid, 15)))
        print(status_after(lambda pid: libc.syscall(424, libc.syscall(434, pid, 0), 15, None, 0)))
        signal.pthread_sigmask(signal.SIG_BLOCK, [10])
        signal.raise_signal(10)
        print(signal.sigwaitinfo([10]).si_pid == os.getpid())
    """
    assert inside(code, Sandbox(), timeout=30).split() == ["15", "15", "15", "True"]


def test_a_signal_to_the_group_that_it_shares_with_its_host_reaches_only_the_tree():
    code = """
        signal.pthread_sigmask(signal.SIG_BLOCK, [15])
        os.killpg(os.getpgrp(), 15)
        print(os.getpgrp(), signal.sigwait([15]).name, end="")
    """
    hosts_code = f"""
        from aiochild._kernel.sandbox import isolation
        abi = min(2, isolation.landlock_abi())
        isolation.landlock_abi = lambda: abi
        result = aiochild.run_sync({script(code)}, contain="process", sandbox=aiochild.Sandbox())
        assert result.stdout == b"%d SIGTERM" % os.getpid(), result
    """
    in_host(hosts_code, start_new_session=True)


@pytest.mark.usefixtures("old_abi")
def test_aiochild_itself_stops_its_children_inside():
    code = """
        for contain in "group", "tree":
            try: aiochild.run_sync(shell("sleep 60 & sleep 60", contain=contain), timeout=1)
            except aiochild.ChildTimeout as error: print(error.result.returncode)
        if (leader := os.fork()) == 0:
            os.setsid()
            os._exit(os.fork() == 0 and signal.pause())
        os.waitpid(leader, 0)
        import fcntl
        fcntl.fcntl(os.pipe()[0], fcntl.F_SETOWN, leader)  # It succeeds while the session lives.
        os.killpg(leader, signal.SIGKILL)
    """
    result = run_sync(host_argv(code), sandbox=Sandbox(), timeout=60, text=True)
    assert result.stdout == "-15\n-15\n"
