"""The command line on a terminal, mostly under a shell with job control."""

import os
import shlex
import shutil
import signal
import termios
from pathlib import Path

import pytest

from tests.cli.support import CLI, ECHO_SIGNALS, PATIENCE, Screen, pid_in
from tests.support import SLOWDOWN, python
from tests.support.processes import is_alive, pids, stat, wait_until

AIOCHILD = shlex.join(CLI)
BASH = ["bash", "--norc", "--noprofile", "--noediting", "+o", "history"]
PROMPT = "ok> "


@pytest.fixture
def bash(tmp_path):
    if shutil.which("bash") is None:
        pytest.skip("needs bash")
    with Screen(BASH, PS1=PROMPT, LC_ALL="C") as screen:
        screen.expect(PROMPT)
        screen.type(f"stty -echo; cd {shlex.quote(str(tmp_path))}\n")
        screen.expect(PROMPT)
        yield screen


def enter(screen, argv, *flags, before=""):
    """Types the command, with its script on one line."""
    argv = [f"exec({word!r})" if "\n" in word else word for word in argv]
    screen.type(f"{before}{AIOCHILD} run {shlex.join([*flags, '--', *argv])}\n")


def status(screen):
    screen.expect(PROMPT)
    screen.type("echo status=$?\n")
    screen.expect("status=")
    return int(screen.expect(PROMPT))


def test_signals_from_keys_and_from_kill_arrive_once_each(bash):
    enter(bash, ECHO_SIGNALS)
    bash.expect("ready")
    job = bash.foreground()
    for act, name in [
        (lambda: bash.type("\x03"), "SIGINT"),
        (lambda: bash.type("\x1c"), "SIGQUIT"),
        (lambda: termios.tcsetwinsize(bash.fd, (30, 100)), "SIGWINCH"),
        (lambda: os.kill(job, signal.SIGHUP), "SIGHUP"),
    ]:
        act()
        assert "got" not in bash.expect(f"got {name}")
        # Or a lower number would overtake it, and the next of its kind would merge with it.
        assert wait_until(lambda: "ShdPnd:\t" + 16 * "0" in Path(f"/proc/{job}/status").read_text())
        os.kill(job, signal.SIGUSR1)  # It queues behind any duplicate.
        assert "got" not in bash.expect("got SIGUSR1")
    os.kill(job, signal.SIGTERM)
    assert "got" not in bash.expect("got SIGTERM")
    os.kill(job, signal.SIGUSR2)
    assert "got" not in bash.expect("over")
    assert status(bash) == 0


def test_killing_the_job_ends_the_command_and_no_helper_shell_runs(bash):
    enter(bash, ["sh", "-c", "echo ready; exec sleep 60"])
    bash.expect("ready")
    job = bash.foreground()
    parents = {pid: int(fields[1]) for pid in pids() if (fields := stat(pid))}
    assert list(parents.values()).count(job) == 1  # the keeper
    os.killpg(job, signal.SIGTERM)
    assert status(bash) == 128 + signal.SIGTERM


def test_ctrl_c_ends_a_loop_in_the_shell(bash):
    script = f"for i in 1 2; do {AIOCHILD} run sh -c 'echo ready; exec sleep 60'; done"
    bash.type(f"bash -c {shlex.quote(script)}\n")
    bash.expect("ready")
    bash.type("\x03")
    assert status(bash) == 130


def test_ctrl_z_waits_for_the_command_and_fg_resumes_it(bash):
    code = """
        import os, signal, time
        def tidy(*_):
            time.sleep(0.3)
            print("tidied", flush=True)
            os.kill(os.getpid(), signal.SIGSTOP)
        signal.signal(signal.SIGTSTP, tidy)
        print("ready", os.getpid(), flush=True)
        print("read", input())
    """
    enter(bash, python(code))
    bash.expect("ready")
    pid = int(bash.expect("\n"))
    assert wait_until(lambda: stat(pid)[0] == "S")
    bash.type("\x1a")
    assert "tidied" in bash.expect("Stopped")
    assert status(bash) == 128 + signal.SIGTSTP
    bash.type("fg >/dev/null\nhello\n")
    bash.expect("read hello")
    assert status(bash) == 0


def test_a_command_that_ignores_ctrl_z_keeps_the_terminal(bash):
    enter(bash, ["sh", "-c", "trap '' TSTP; echo ready; read x; sleep 0.3; echo read $x"])
    bash.expect("ready")
    bash.type("\x1ahello\n")
    assert "Stopped" not in bash.expect("read hello")
    assert status(bash) == 0


def test_a_background_job_stops_when_it_reads_the_terminal(bash):
    bash.type(f"set -b; {AIOCHILD} run sh -c 'read x; echo read $x' &\n")
    bash.expect("Stopped")
    bash.type("fg >/dev/null\nhello\n")
    bash.expect("read hello")


def test_the_terminal_is_there_when_stdin_is_a_pipe(bash):
    script = "read x; echo ready; read y </dev/tty; echo $x $y"
    enter(bash, ["sh", "-c", script], before="echo piped | ")
    bash.expect("ready")
    bash.type("typed\n")
    bash.expect("piped typed")
    assert status(bash) == 0


def test_a_shell_as_the_command_has_job_control_and_can_suspend(bash):
    enter(bash, BASH, before="PS1='inner> ' ")
    bash.expect("inner> ")
    bash.type("sh -c 'echo ready; exec sleep 60'\n")
    bash.expect("ready")
    bash.type("\x03")
    bash.expect("inner> ")
    bash.type("suspend\n")
    bash.expect("Stopped")
    bash.type("fg >/dev/null\n")
    bash.expect("inner> ")
    bash.type("exit 5\n")
    assert status(bash) == 5


def test_a_script_gets_the_terminal_back_from_a_shell_that_was_killed():
    run = f"{AIOCHILD} run -t 0.5 --grace 0.1 sh -mc 'stty -echo; trap \"\" TERM; sleep 60'"
    with Screen(["sh", "-c", f"{run}; echo status=$?; read x; echo read $x"]) as screen:
        screen.expect("status=137")
        assert screen.echoes()
        screen.type("hello\n")
        screen.expect("read hello")


def test_modes_that_a_command_sets_on_purpose_stay():
    with Screen(["sh", "-c", f"{AIOCHILD} run stty -echo; echo over; read x"]) as screen:
        screen.expect("over")
        assert not screen.echoes()


def test_the_modes_of_a_pager_that_reads_our_output_stay():
    run = f"{AIOCHILD} run -t {0.3 * SLOWDOWN} sh -c 'echo; sleep 60'"
    pager = "read x; stty -echo </dev/tty; cat; echo over; read x </dev/tty"
    with Screen(["sh", "-c", f"{run} | ({pager})"]) as screen:
        screen.expect("over")
        assert not screen.echoes()


def test_under_a_script_a_stopped_command_still_times_out(bash):
    script = f"{AIOCHILD} run -t 0.4 sh -c 'kill -STOP $$'; exit $?"
    bash.type(f"sh -c {shlex.quote(script)}\n")
    assert status(bash) == 124


def test_as_the_session_leader_we_survive_ctrl_z_and_pass_a_hang_up_on():
    with Screen([*CLI, "run", "sh", "-c", "echo ready; read x; echo read $x; sleep 60"]) as screen:
        screen.expect("ready")
        screen.type("\x1ahello\n")
        screen.expect("read hello")
        screen.hang_up()
        assert screen.process.wait(PATIENCE) == -signal.SIGHUP


def test_idle_timeout_watches_a_terminal_and_leaves_it_to_the_command(bash):
    script = (
        "[ /dev/stdin -ef /dev/stdout ] || exit; "
        "for i in 1 2 3 4 5 6 7 8 9 10 11 12; do printf .; sleep 0.1; done; echo; sleep 60"
    )
    enter(bash, ["sh", "-c", script], "--idle-timeout", "1")
    bash.expect("." * 12)
    assert status(bash) == 124


def test_batch_draws_a_bar_and_ctrl_c_stops_every_job(bash, tmp_path):
    pytest.importorskip("rich")
    jobs = "false\necho $$ >a; sleep 60\necho $$ >b; sleep 60\ntouch c\n"
    (tmp_path / "jobs").write_text(jobs)
    bash.type(f"{AIOCHILD} batch -j 2 jobs\n")
    assert "━" in bash.expect(" 1/4 0:")
    running = [pid_in(tmp_path / name) for name in "ab"]
    bash.type("\x03")
    bash.expect("0 ok, 1 failed, 3 stopped or not started")
    assert status(bash) == 130
    assert not any(map(is_alive, running)) and not (tmp_path / "c").exists()


def test_without_rich_batch_prints_plain_lines(tmp_path):
    (tmp_path / "jobs").write_text("echo hello\n")
    code = "import sys; sys.modules['rich'] = None; import aiochild._cli as c; sys.exit(c.main())"
    with Screen([CLI[0], "-c", code, "batch", str(tmp_path / "jobs")]) as screen:
        screen.expect("1 ok, 0 failed")
        assert "\x1b" not in screen.seen and screen.process.wait(PATIENCE) == 0


def test_batch_does_not_wait_silently_for_a_keyboard():
    with Screen([*CLI, "batch"]) as screen:
        screen.expect("name a file of commands")
        assert screen.process.wait(PATIENCE) == 125
