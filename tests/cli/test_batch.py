"""`aiochild batch`, away from any terminal."""

import json
import os
import re
import signal
import subprocess
import sys

import pytest

from tests.cli.support import PATIENCE, cli, execute, in_shell, pid_in, started
from tests.support.processes import is_alive, wait_until


def batch(text, *flags, **options):
    return cli("batch", *flags, input=text.encode(), **options)


def records(done):
    return [json.loads(line) for line in done.stdout.splitlines()]


@pytest.fixture
def jobs(tmp_path):
    """Starts a batch of these lines in `tmp_path`."""

    def start(text, *flags, **options):
        (tmp_path / "jobs").write_text(text)
        return started("batch", *flags, "jobs", cwd=tmp_path, **options)

    return start


def test_jobs_run_together_and_their_output_stays_grouped(tmp_path, backend):
    os.mkfifo(tmp_path / "meet")
    text = "echo a1; cat meet; echo a2\necho b1; : >meet; echo b2\n"
    done = batch(text, "-j", "2", cwd=tmp_path)
    assert done.returncode == 0 and done.stdout in (b"a1\na2\nb1\nb2\n", b"b1\nb2\na1\na2\n")


def test_the_report_names_each_job_and_then_the_failures():
    text = "printf out; printf err >&2\n\nexit 3 # \x1b[2J\nkill -9 $$\n"
    done = batch(text, "-j", "1", stderr=subprocess.STDOUT)
    assert done.returncode == 1
    assert re.sub(r"\d+\.\d\d s", "T", done.stdout.decode()).splitlines() == [
        "[1/3] ok (T): printf out; printf err >&2",
        "out",
        "err",
        r"[2/3] exited with code 3 (T): exit 3 # \x1b[2J",
        "[3/3] killed by SIGKILL (T): kill -9 $$",
        "3 jobs in T: 1 ok, 2 failed",
        r"  line 3, exited with code 3: exit 3 # \x1b[2J",
        "  line 4, killed by SIGKILL: kill -9 $$",
    ]


def test_stdout_holds_only_the_bytes_of_the_jobs():
    assert batch(r"printf 'a\377\0'" + "\nprintf b", "-j", "1").stdout == b"a\xff\0b"


def test_json_has_one_object_a_job():
    commands = [r"printf 'é\377\n'; echo why >&2; exit 3", "echo partial; sleep 60"]
    done = batch("\n".join(commands), "--json", "-j", "1", "-t", "0.5")
    keys = ["command", "returncode", "stdout", "stderr", "timed_out", "duration"]
    assert [list(record) for record in records(done)] == [keys, keys]
    assert [list(record.values())[:5] for record in records(done)] == [
        [commands[0], 3, "é\ufffd\n", "why\n", False],
        [commands[1], -signal.SIGTERM, "partial\n", "", True],
    ]
    assert done.returncode == 1 and b"0 ok, 2 failed" in done.stderr


def test_a_job_that_cannot_start_is_a_failure_like_any_other():
    # The stack limit bounds the arguments and the environment together.
    script = f"ulimit -s 512; PADDING={'x' * 50_000} aiochild batch --json -j 1"
    done = in_shell(script, input=f"true {'x' * 100_000}\ntrue\n".encode())
    first, second = records(done)
    assert (first["returncode"], second["returncode"]) == (None, 0)
    assert "could not start" in first["stderr"]


def test_fail_fast_stops_what_runs_and_starts_nothing_more(tmp_path):
    done = batch("sleep 60\nfalse\ntouch late\n", "--fail-fast", "-j", "2", cwd=tmp_path)
    assert done.returncode == 1 and not (tmp_path / "late").exists()
    assert b"0 ok, 1 failed, 2 stopped or not started" in done.stderr


def test_jobs_do_not_read_our_stdin(tmp_path):
    (tmp_path / "jobs").write_text("cat\n")
    assert in_shell("aiochild batch jobs; echo -; cat", input=b"x", cwd=tmp_path).stdout == b"-\nx"


def test_no_commands_is_success():
    done = batch("# nothing\n")
    assert done.returncode == 0 and done.stderr.startswith(b"0 jobs")


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM, signal.SIGHUP])
def test_a_signal_stops_every_job_politely(jobs, tmp_path, number):
    job = "trap 'touch {0}.stopped; exit' TERM; setsid sleep 60 & echo $! >{0}; wait\n"
    with jobs(job.format("a") + job.format("b"), "-j", "2") as process:
        daemons = [pid_in(tmp_path / name) for name in "ab"]
        process.send_signal(number)
        assert process.wait(PATIENCE) == -number
        assert process.stderr.read().endswith(b"2 stopped or not started\n")
    assert not any(map(is_alive, daemons)) and len(list(tmp_path.glob("*.stopped"))) == 2


def test_a_second_ctrl_c_skips_the_grace(jobs, tmp_path):
    with jobs("trap 'echo $$ >b' TERM; echo $$ >a; while :; do sleep 0.1; done") as process:
        for name in "ab":
            pid = pid_in(tmp_path / name)
            process.send_signal(signal.SIGINT)
        assert (process.wait(PATIENCE), process.stderr.read()) == (-signal.SIGINT, b"")
    assert wait_until(lambda: not is_alive(pid))


def test_a_closed_stdout_ends_it_quietly(jobs):
    with jobs("sleep 60\necho hello\n", "--json", "-j", "2") as process:
        process.stdout.close()
        assert (process.wait(PATIENCE), process.stderr.read()) == (-signal.SIGPIPE, b"")


def test_a_blocked_stdout_holds_up_neither_timeouts_nor_signals(jobs, tmp_path):
    text = "head -c 1000000 /dev/zero\necho $$ >a; sleep 60\n"
    with jobs(text, "-j", "2", "-t", "0.5") as process:
        pid = pid_in(tmp_path / "a")
        assert wait_until(lambda: not is_alive(pid))
        process.terminate()
        assert process.wait(PATIENCE) == -signal.SIGTERM


def test_a_full_disk_is_reported():
    done = in_shell("echo 'echo hello' | aiochild batch --json >/dev/full")
    assert done.returncode == 125
    assert done.stderr == b"aiochild: cannot write the output: No space left on device\n"


def test_rich_is_not_imported_without_a_terminal():
    code = "import sys, aiochild._cli as c; c.main(['batch']); print('rich' in sys.modules)"
    assert execute([sys.executable, "-c", code], input=b"true").stdout == b"False\n"


@pytest.mark.parametrize(
    "variables", [{"LC_ALL": "C"}, {"LC_ALL": "C", "PYTHONUTF8": "0"}, {"LC_ALL": "C.UTF-8"}]
)
def test_text_reaches_the_shell_as_utf8_in_any_locale(variables):
    done = cli("batch", input="echo é 日本\r\n".encode("utf-16"), env={**os.environ, **variables})
    assert (done.returncode, done.stdout) == (0, "é 日本\n".encode())


def test_a_bad_line_is_found_before_any_job_runs():
    done = batch("echo first\necho \0\n")
    assert (done.returncode, done.stdout) == (125, b"")
    assert re.fullmatch(rb"aiochild: stdin, line 2: .*binary file.*\n", done.stderr)


def test_the_longest_line_that_we_accept_runs():
    longest = 32 * os.sysconf("SC_PAGE_SIZE") - 1
    assert batch(": ".ljust(longest, "x")).returncode == 0
