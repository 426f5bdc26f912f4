"""`aiochild run`, away from any terminal."""

import json
import os
import re
import shutil
import signal
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import pytest

from tests.cli.support import (
    ECHO_SIGNALS,
    PATIENCE,
    RESULT_KEYS,
    cli,
    execute,
    in_shell,
    pid_in,
    started,
)
from tests.support import SLOWDOWN, python
from tests.support.hanging import hanging_program
from tests.support.processes import is_alive, stat, wait_until

STUBBORN = ["sh", "-c", "trap '' TERM; sleep 60"]


@pytest.fixture(scope="module")
def gnu_timeout():
    path = shutil.which("timeout")
    if path is None or b"GNU" not in execute([path, "--version"]).stdout:
        pytest.skip("needs GNU timeout")
    return path


def sh(script):
    return ["sh", "-c", script]


# Each waits for its signal, and has a while to set its trap first.
SOON = f"{0.2 * SLOWDOWN:g}"
POLITE = sh("trap 'exit 5' TERM USR1; sleep 60 & wait")


@pytest.mark.parametrize(
    ("expected", "flags", "limit", "argv"),
    [
        (0, "", "60", ["true"]),
        (3, "", "60", sh("exit 3")),
        (0, "", "0", ["sleep", "0.1"]),
        (124, "", "0.05", ["sleep", "60"]),
        (124, "", SOON, POLITE),
        (124, "", "0.1", sh("kill -STOP $$")),
        (124, "-k 0", SOON, sh(f"trap '' TERM; sleep {SOON} {SOON}")),
        (137, "-k 0.05", SOON, STUBBORN),
        (137, "--kill-after=0.05 --preserve-status", SOON, STUBBORN),
        (124, "-k60", "0.05", ["sleep", "60"]),
        (124, "-s INT", "0.05", ["sleep", "60"]),
        (137, "-s KILL", "0.05", ["sleep", "60"]),
        (137, "-s9 --preserve-status", "0.05", ["sleep", "60"]),
        (143, "--preserve-status", "0.05", ["sleep", "60"]),
        (129, "--signal=sighup --preserve-status", "0.05", ["sleep", "60"]),
        (163, "--signal RTMIN+1 --preserve-status", "0.05", ["sleep", "60"]),
        (5, "-s USR1 --preserve-status", SOON, POLITE),
        (3, "--preserve-status", "60", sh("exit 3")),
        (125, "", "soon", ["true"]),
        (125, "-s NOPE", "60", ["true"]),
        (125, "-k never", "60", ["true"]),
        (126, "", "60", ["./data"]),
        (126, "", "60", ["/"]),
        (127, "", "60", ["no-such-program"]),
        (127, "", "60", ["./orphaned"]),
        (7, "", "60", ["./plain", "7"]),
        (143, "", "60", sh("kill -TERM $$")),
        (137, "", "60", sh("kill -KILL $$")),
    ],
)
def test_exit_codes_are_those_of_gnu_timeout(gnu_timeout, tmp_path, expected, flags, limit, argv):
    for name, mode, text in [
        ("data", 0o644, "true\n"),
        ("orphaned", 0o755, "#!/no/such/interpreter\n"),
        ("plain", 0o755, 'exit "$1"\n'),
    ]:
        (tmp_path / name).write_text(text)
        (tmp_path / name).chmod(mode)
    with ThreadPoolExecutor() as threads:
        theirs = threads.submit(execute, [gnu_timeout, *flags.split(), limit, *argv], cwd=tmp_path)
        ours = cli("run", *flags.split(), "--timeout", limit, "--", *argv, cwd=tmp_path)
    codes = [done.returncode for done in (theirs.result(), ours)]
    assert [128 - code if code < 0 else code for code in codes] == [expected, expected]
    assert len(ours.stderr.splitlines()) == (expected in (125, 126, 127))


def test_verbose_names_each_signal_of_the_stop():
    done = cli("run", "-v", "-t", SOON, "--grace", "0.05", *STUBBORN)
    assert done.stderr.decode().splitlines() == [
        f"aiochild: sending signal {name} to command 'sh'" for name in ("TERM", "KILL")
    ]


def test_the_chosen_signal_works_where_we_ignore_it():
    done = in_shell("trap '' INT; aiochild run -s INT --preserve-status -t 0.05 sleep 60")
    assert done.returncode == 128 + signal.SIGINT


def test_a_duration_in_the_place_that_gnu_timeout_gives_it_gets_a_hint():
    done = cli("run", "-k", "1", "5s", "true")
    assert done.returncode == 127 and done.stderr.endswith(b"write -t 5s\n")


def test_run_loads_no_event_loop_library():
    code = "import sys, aiochild._cli as c; c.main(['run', 'true']); print(*sys.modules)"
    loaded = set(execute([sys.executable, "-c", code]).stdout.decode().split())
    assert "aiochild._cli.run" in loaded
    assert loaded.isdisjoint({"asyncio", "trio", "rich", "aiochild._forkserver"})


class TestReport:
    @pytest.fixture
    def report(self, tmp_path):
        def report(*arguments):
            (tmp_path / "report").write_text("an earlier one" * 100)
            done = cli("run", "--report", tmp_path / "report", *arguments)
            record = json.loads((tmp_path / "report").read_text())
            assert done.returncode in (record["exit_code"], 128 - record["exit_code"])
            return record

        return report

    def test_it_has_the_result(self, report):
        record = report("sh", "-c", "kill -HUP $$", b"\xff")
        figures = [record.pop(key) for key in ("duration", "user_time", "system_time", "max_rss")]
        assert min(figures) >= 0 and figures[0] > 0
        assert record.keys() >= RESULT_KEYS - {"duration"} and record["usage"]["max_rss"] > 0
        expected = {
            "command": ["sh", "-c", "kill -HUP $$", "\ufffd"],
            "exit_code": 129,
            "error": None,
            "returncode": -1,
            "stopped_by": None,
            "timed_out": False,
            "peak_memory": None,
            "leftovers": [],
            "denials": [],
            "ok": False,
        }
        assert {key: record[key] for key in expected} == expected

    def test_it_says_why_the_command_was_stopped(self, report):
        record = report("--idle-timeout", "0.05", "sleep", "60")
        assert (record["exit_code"], record["stopped_by"]) == (124, "idle_timeout")

    def test_it_says_why_the_command_did_not_start(self, report):
        record = report("no-such-program")
        assert (record["exit_code"], record["returncode"]) == (127, None)
        assert record.keys() == report("true").keys()
        assert record["error"].startswith("no-such-program: No such file")

    def test_on_stdout_it_follows_what_is_there(self, tmp_path):
        script = "{ echo a; aiochild run --report /dev/stdout echo b; echo c; } >log; cut -c1 log"
        assert in_shell(script, cwd=tmp_path).stdout == b"a\nb\n{\nc\n"

    @pytest.mark.parametrize(("path", "output"), [("/no/such/file", b""), ("/dev/full", b"ran\n")])
    def test_a_file_that_cannot_be_written_is_named(self, path, output):
        done = cli("run", "--report", path, "echo", "ran")
        assert (done.returncode, done.stdout) == (125, output)
        assert done.stderr.startswith(f"aiochild: --report: cannot write {path}".encode())


def test_streams_are_inherited_on_every_backend(backend):
    done = cli("run", "sh", "-c", "cat; printf err >&2", input=b"\xff\0in")
    assert (done.returncode, done.stdout, done.stderr) == (0, b"\xff\0in", b"err")


def test_our_messages_escape_control_characters():
    done = cli("run", b"\x1b[2J\n\xff")
    assert done.returncode == 127
    assert done.stderr.startswith(rb"aiochild: \x1b[2J\n\udcff: No such file")


def test_a_daemon_does_not_outlive_the_timeout():
    done = cli("run", "-t", "0.3", "sh", "-c", "setsid sleep 60 & sleep 60")
    assert done.returncode == 124


def test_the_timeout_covers_an_exec_that_hangs(tmp_path):
    with hanging_program(tmp_path) as program:
        assert cli("run", "-t", "0.2", program).returncode == 124


def test_the_command_inherits_what_it_would_without_us(tmp_path):
    (tmp_path / "file").write_text("from three\n")
    probe = "sh -c 'ls /proc/$$/fd; cat <&3; grep ^Sig[IB] /proc/self/status; env' 3<file <&-"
    script = f"trap '' HUP INT; {probe}; echo ----; aiochild run -- {probe}"
    environment = {k: v for k, v in os.environ.items() if not k.startswith(("LC_", "LANG"))}
    done = in_shell(script, cwd=tmp_path, env=environment, text=True)
    # Signals 32 and 33 are glibc's own, and its posix_spawn leaves them ignored.
    without, through = re.sub(r"(SigIgn:\s+)\w{9}", r"\1", done.stdout).split("----\n")
    assert "from three" in through and done.stderr == ""
    assert sorted(through.splitlines()) == sorted(without.splitlines())


@pytest.mark.parametrize("send", [os.kill, os.killpg])
def test_each_signal_arrives_once(send):
    with started("run", *ECHO_SIGNALS) as process:
        assert process.stdout.readline() == b"ready\n"
        for name in ["SIGHUP", "SIGINT", "SIGQUIT", "SIGTERM", "SIGUSR1", "SIGWINCH"]:
            send(process.pid, signal.Signals[name])
            assert process.stdout.readline() == f"got {name}\n".encode()
        send(process.pid, signal.SIGUSR2)
        assert (process.stdout.read(), process.wait()) == (b"over\n", 0)


def test_a_user_signal_spares_the_descendants():
    script = "trap 'echo got; kill $!; wait $!; exit $?' USR1; sleep 60 & echo ready; wait"
    with started("run", "sh", "-c", script) as process:
        process.stdout.readline()
        process.send_signal(signal.SIGUSR1)
        assert (process.stdout.read(), process.wait()) == (b"got\n", 128 + signal.SIGTERM)


def test_under_nohup_a_hang_up_is_not_forwarded():
    with started("run", *ECHO_SIGNALS, prefix=["nohup"]) as process:
        process.stdout.readline()
        process.send_signal(signal.SIGHUP)
        process.send_signal(signal.SIGUSR2)
        assert process.stdout.read() == b"over\n"


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGKILL])
def test_we_die_of_the_signal_and_nothing_is_left(number):
    with started("run", "sh", "-c", "echo $$; exec sleep 60") as process:
        pid = process.stdout.readline()
        process.send_signal(number)
        assert (process.wait(), process.stderr.read()) == (-number, b"")
        assert wait_until(lambda: not is_alive(pid))


def test_a_stop_that_no_shell_could_undo_is_dropped():
    script = "trap 'echo continued; exit' CONT; sleep 60 & echo ready; wait"
    with started("run", "sh", "-c", f"trap 'kill $!' EXIT; {script}") as process:
        process.stdout.readline()
        process.send_signal(signal.SIGTSTP)
        assert process.stdout.readline() == b"continued\n"
        assert stat(process.pid)[0] != "T" and process.wait() is not None


def test_cpu_limit_ends_a_busy_command():
    done = cli("run", "--cpu", "0.2", "sh", "-c", "ulimit -c 0; while :; do :; done")
    assert done.returncode == -signal.SIGXCPU


def test_limits_reach_the_command_and_never_loosen_ours():
    done = in_shell("ulimit -t 50; aiochild run --cpu 2m --memory 64M sh -c 'ulimit -t; ulimit -v'")
    assert done.stdout == b"50\n65536\n"


def test_stats_go_to_stderr():
    done = cli("run", "--stats", *python("print(len(b'x' * (40 << 20)))"))
    figures = r"[\d.]+ s elapsed, [\d.]+ s user, [\d.]+ s system, ([\d.]+) MiB peak memory"
    match = re.fullmatch(f"aiochild: exited with code 0; {figures}\n", done.stderr.decode())
    assert done.stdout == b"%d\n" % (40 << 20) and 40 < float(match[1]) < 200


class TestIdleTimeout:
    def test_silence_ends_the_command(self):
        script = "printf half; sleep 60"
        limit = f"{0.5 * SLOWDOWN:g}"
        done = cli("run", "--idle-timeout", limit, "--stats", "sh", "-c", script)
        assert (done.returncode, done.stdout) == (124, b"half")
        assert f"silent for {limit} s".encode() in done.stderr

    def test_partial_lines_on_either_stream_count_as_output(self):
        script = "for i in 1 2 3 4 5 6 7 8 9 10 11 12; do printf . >&2; sleep 0.1; done"
        done = cli("run", "--idle-timeout", f"{SLOWDOWN}", "sh", "-c", script)
        assert (done.returncode, done.stderr) == (0, b"." * 12)

    def test_bytes_pass_unchanged_even_to_a_non_blocking_pipe(self, tmp_path):
        (tmp_path / "data").write_bytes(data := os.urandom(3 << 20))
        reader, writer = os.pipe()
        os.set_blocking(writer, False)
        with started("run", "--idle-timeout", "60", "cat", tmp_path / "data", stdout=writer) as p:
            os.close(writer)
            with open(reader, "rb") as output:
                assert (output.read() == data, p.wait()) == (True, 0)

    def test_joined_streams_keep_their_order(self):
        script = "for i in $(seq 200); do echo $i; echo $i >&2; done"
        done = cli("run", "--idle-timeout", "60", "sh", "-c", script, stderr=subprocess.STDOUT)
        assert done.stdout == b"".join(b"%d\n%d\n" % (i, i) for i in range(1, 201))

    def test_a_blocked_reader_is_not_silence_and_does_not_stretch_the_timeout(self):
        limits = ["-t", f"{SLOWDOWN}", "--idle-timeout", f"{0.5 * SLOWDOWN}"]
        with started("run", *limits, "--stats", "yes") as process:
            assert process.wait(PATIENCE) == 124
            errors = process.stderr.read()
        assert b"timed out after" in errors and b"was dropped" in errors

    def test_a_signal_ends_the_wait_for_a_blocked_reader(self, tmp_path):
        script = "head -c 100000 /dev/zero; echo $$ >pid"
        with started("run", "--idle-timeout", "60", "sh", "-c", script, cwd=tmp_path) as process:
            pid = pid_in(tmp_path / "pid")
            assert wait_until(lambda: not is_alive(pid))
            assert wait_until(lambda: process.terminate() or process.poll() is not None)
            assert process.returncode == -signal.SIGTERM

    def test_a_closed_reader_gives_the_command_sigpipe(self):
        with started("run", "--idle-timeout", "60", "yes") as process:
            process.stdout.close()
            assert (process.wait(PATIENCE), process.stderr.read()) == (-signal.SIGPIPE, b"")

    def test_a_command_that_outlasts_its_reader_runs_on(self):
        script = "trap '' PIPE; head -c 1000000 /dev/zero; echo on >&2; exit 6"
        with started("run", "--idle-timeout", "60", *sh(script)) as process:
            process.stdout.read(1)
            process.stdout.close()
            assert process.wait(PATIENCE) == 6 and process.stderr.read().endswith(b"on\n")

    def test_a_full_disk_is_reported(self):
        done = in_shell("aiochild run --idle-timeout 60 echo hello >/dev/full")
        assert done.returncode == 125 and b"No space left" in done.stderr
