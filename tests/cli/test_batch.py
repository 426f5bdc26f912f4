"""`aiochild batch`, away from any terminal."""

import json
import os
import re
import signal
import subprocess
import sys

import pytest

from tests.cli.support import PATIENCE, RESULT_KEYS, cli, execute, in_shell, pid_in, started
from tests.support import ROOT, SLOWDOWN
from tests.support.processes import is_alive, pids, stat, wait_until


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


def test_quiet_leaves_the_output_and_the_failures():
    done = batch("echo a; echo b >&2", "--quiet")
    assert (done.returncode, done.stdout, done.stderr) == (0, b"a\n", b"b\n")
    done = batch("echo a\nexit 3", "-q", "-j1")
    assert (done.returncode, done.stdout) == (1, b"a\n")
    assert re.fullmatch(rb"\[2/2\] exited with code 3 \(.*\): exit 3\n", done.stderr)


def test_the_flags_for_stopping_are_those_of_run():
    flags = ["--json", "-k", "--idle-timeout", f"{0.3 * SLOWDOWN}", "--timeout", "60"]
    text = "exec sleep 60\ntrap '' USR1; sleep 60"
    done = batch(text, *flags, "-j2", "-s", "USR1", "--kill-after", "0.05")
    assert [(each["returncode"], each["stopped_by"]) for each in records(done)] == [
        (-signal.SIGUSR1, "idle_timeout"),
        (-signal.SIGKILL, "idle_timeout"),
    ]


def test_too_many_jobs_at_a_time_is_a_usage_error():
    done = batch("true", "-j", "999999999")
    assert done.returncode == 125 and re.fullmatch(rb"aiochild: -j .*\n", done.stderr)


def test_stdout_holds_only_the_bytes_of_the_jobs():
    assert batch(r"printf 'a\377\0'" + "\nprintf b", "-j", "1").stdout == b"a\xff\0b"


def test_json_has_one_object_a_job():
    commands = [r"printf 'é\377\n'; echo why >&2; exit 3", "echo partial; sleep 60"]
    done = batch("\n".join(commands), "--json", "-j", "1", "-t", "0.5")
    keys = [
        "command",
        "returncode",
        "stdout",
        "stderr",
        "timed_out",
        "stopped_by",
        "line",
        "attempts",
    ]
    assert [[record[key] for key in keys] for record in records(done)] == [
        [commands[0], 3, "é\ufffd\n", "why\n", False, None, 1, 1],
        [commands[1], -signal.SIGTERM, "partial\n", "", True, "timeout", 2, 1],
    ]
    for record in records(done):
        assert record.keys() == {*RESULT_KEYS, "line", "attempts"}
        assert record["duration"] > 0 and record["usage"]["max_rss"] > 0
    assert done.returncode == 1 and b"0 ok, 2 failed" in done.stderr


def test_a_job_that_cannot_start_is_a_failure_like_any_other():
    # The stack limit bounds the arguments and the environment together.
    script = f"ulimit -s 512; PADDING={'x' * 50_000} aiochild batch --json -j 1"
    done = in_shell(script, input=f"true {'x' * 100_000}\ntrue\n".encode())
    first, second = records(done)
    assert (first["returncode"], second["returncode"]) == (None, 0)
    assert "could not start" in first["stderr"] and first.keys() == second.keys()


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


@pytest.mark.parametrize("flags", ["", "--json", "--tag"])
def test_output_for_a_closed_stdout_is_an_error(flags):
    done = in_shell(f"echo 'echo hello' | aiochild batch {flags} >&-")
    assert done.returncode == 125 and b"cannot write the output: Bad file" in done.stderr


def test_a_closed_stdin_is_no_empty_batch_and_a_closed_stderr_needs_no_report():
    done = in_shell("aiochild batch <&-; echo $?; echo 'echo a' | aiochild batch 2>&-; echo $?")
    assert done.stdout == b"125\na\n0\n"


def test_a_full_disk_is_reported():
    done = in_shell("echo 'echo hello' | aiochild batch --json >/dev/full")
    assert done.returncode == 125
    assert done.stderr == b"aiochild: cannot write the output: No space left on device\n"


def test_neither_rich_nor_asyncio_is_imported_without_a_terminal():
    code = "import sys, aiochild._cli as c; c.main(['batch']); print(*sys.modules)"
    loaded = set(execute([sys.executable, "-c", code], input=b"true").stdout.split())
    assert b"aiochild._cli.batch" in loaded and loaded.isdisjoint({b"rich", b"asyncio"})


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


def test_half_a_command_runs_nothing():
    done = batch("echo first\nfalse &&\necho guarded\n")
    assert (done.returncode, done.stdout) == (125, b"")
    assert re.fullmatch(rb"aiochild: stdin, line 2: it is not a whole command.*\n", done.stderr)


def test_the_longest_line_that_we_accept_runs():
    longest = 32 * os.sysconf("SC_PAGE_SIZE") - 1
    assert batch(": ".ljust(longest, "x")).returncode == 0


class TestTemplate:
    NAMES = (b" a  b ", b'it\'s "x"', b"$(touch x)", b"# {} \\", b"caf\xe9", b"*")

    def test_each_line_stays_one_argument(self, tmp_path):
        text = b"\r\n".join(self.NAMES)
        done = cli("batch", "-k", "--", "printf", "[%s]", input=text, cwd=tmp_path)
        assert done.stdout == b"".join(b"[%s]" % name for name in self.NAMES)
        assert done.returncode == 0 and list(tmp_path.iterdir()) == []

    def test_with_nuls_a_name_may_hold_a_newline_and_fills_every_place(self):
        done = cli("batch", "-0k", "--", "printf", "%s|", "{}", "{}.gz", input=b"a\nb\0{}\0")
        assert done.stdout == b"a\nb|a\nb.gz|{}|{}.gz|"

    def test_with_nuls_a_shell_command_may_span_lines(self):
        assert batch("true &&\necho a\0", "-0").stdout == b"a\n"

    def test_json_has_the_command_and_its_line(self):
        (record,) = records(batch("\na b\n", "--json", "--", "echo"))
        assert (record["command"], record["line"], record["attempts"]) == ("echo 'a b'", 2, 1)

    def test_the_example_in_the_docs_keeps_names_as_text(self, tmp_path):
        page = (ROOT / "docs/command-line.md").read_text()
        (tmp_path / "$(touch x)\n.log").touch()
        assert in_shell(re.search("^find .*", page, re.MULTILINE)[0], cwd=tmp_path).returncode == 0
        assert [path.name for path in tmp_path.iterdir()] == ["$(touch x)\n.log.gz"]


def parents():
    return [fields[1] for fields in map(stat, pids()) if fields]


class TestKeepOrder:
    def test_output_follows_the_input(self, tmp_path):
        os.mkfifo(tmp_path / "meet")
        done = batch("cat meet; echo a\necho b\n: >meet; echo c\n", "-k", "-j2", cwd=tmp_path)
        assert done.stdout == b"a\nb\nc\n"

    def test_a_slow_first_job_holds_the_rest_back_and_a_signal_loses_none(self, jobs, tmp_path):
        text = "sleep 60\n" + "echo done; echo $$ >>log\n" * 100
        with jobs(text, "-k", "-j2") as process:
            log = tmp_path / "log"
            assert wait_until(lambda: log.exists() and len(log.read_text().split()) >= 7)
            assert wait_until(lambda: parents().count(str(process.pid)) == 1)
            process.terminate()
            assert process.stdout.read() == b"done\n" * 7
            assert process.stderr.read().endswith(b"7 ok, 0 failed, 94 stopped or not started\n")


def test_retries_run_a_failed_job_again(tmp_path):
    text = "echo >>tries; test $(wc -l <tries) = 2\nfalse\n"
    done = batch(text, "--retries", "2", "--json", "-k", cwd=tmp_path)
    assert [(each["returncode"], each["attempts"]) for each in records(done)] == [(0, 2), (1, 3)]
    assert b"line 2, exited with code 1 on attempt 3: false" in done.stderr


class TestTag:
    def test_lines_come_while_the_job_runs(self, tmp_path):
        os.mkfifo(tmp_path / "meet")
        (tmp_path / "names").write_bytes(b"a\nb\0")
        script = "echo one; cat meet; echo why >&2; printf two"
        arguments = ["batch", "--tag", "-0", "names", "--", "sh", "-c", script]
        with started(*arguments, cwd=tmp_path) as process:
            assert process.stdout.readline() == b"a\\nb\tone\n"
            (tmp_path / "meet").write_text("")
            assert process.stdout.read() == b"a\\nb\ttwo\n"
            assert process.stderr.readline() == b"a\\nb\twhy\n"

    @pytest.mark.parametrize("flags", [[], ["-k"]])
    def test_no_line_is_lost_or_mixed(self, flags):
        done = batch("9000\n9001\n", "--tag", "-j2", *flags, "--", "seq")
        expected = [b"%d\t%d" % (last, n) for last in (9000, 9001) for n in range(1, last + 1)]
        lines = done.stdout.splitlines()
        assert (lines if flags else sorted(lines, key=lambda line: line[:4])) == expected

    def test_a_blocked_stdout_holds_up_no_signal(self, jobs):
        with jobs("yes", "--tag") as process:
            process.stdout.read(1)
            process.terminate()
            assert process.wait(PATIENCE) == -signal.SIGTERM

    def test_a_closed_stdout_ends_it_quietly(self, jobs):
        with jobs("sleep 60\nyes\n", "--tag", "-j2") as process:
            process.stdout.close()
            assert (process.wait(PATIENCE), process.stderr.read()) == (-signal.SIGPIPE, b"")
