"""The flags for limits and the sandbox, under `run` and `batch`."""

import json
import shlex
import socket
import sys
import tempfile

import pytest

import aiochild
from tests.cli.support import cli, needs_sandbox
from tests.support import python

HOG = python("import time; data = b'x' * (64 << 20); time.sleep(60)")
CONNECT = "import socket, sys; socket.create_connection((sys.argv[1], sys.argv[2]), 5)"

needs_auditing = pytest.mark.skipif(
    aiochild.features().isolation in (None, "strict"), reason="needs namespaces or a supervisor"
)


@pytest.fixture
def port():
    """That of a listener on the host's loopback."""
    with socket.create_server(("127.0.0.1", 0)) as listener:
        yield str(listener.getsockname()[1])


@pytest.mark.parametrize(
    ("flag", "value", "stopped_by", "argv"),
    [
        ("--max-memory", "32M", "memory", HOG),
        ("--max-processes", "2", "processes", ["sh", "-c", "sleep 60 | sleep 60"]),
        ("--max-cpu-time", "50ms", "cpu_time", ["sh", "-c", "while :; do :; done"]),
    ],
)
def test_a_limit_gives_137_and_a_line_that_names_it(tmp_path, flag, value, stopped_by, argv):
    done = cli("run", flag, value, "-t60", "--report", tmp_path / "report", *argv)
    (line,) = done.stderr.decode().splitlines()
    assert done.returncode == 137 and flag in line
    record = json.loads((tmp_path / "report").read_text())
    assert record["stopped_by"] == stopped_by and record["peak_memory"] > 0


def test_max_disk_counts_what_is_written():
    script = "while :; do head -c 1000000 /dev/zero >file; sync file; sleep 0.01; done"
    flags = ["--max-disk", "2M", "-t60", "--report", "/dev/stdout"]
    with tempfile.TemporaryDirectory(dir="/var/tmp") as folder:  # /tmp may be a tmpfs.
        done = cli("run", *flags, "sh", "-c", script, cwd=folder)
    assert done.returncode == 137 and b"(--max-disk)" in done.stderr
    assert json.loads(done.stdout)["usage"]["disk_written"] > 2 << 20


def test_a_limit_fails_only_the_job_that_passes_it():
    done = cli("batch", "--max-memory", "32M", input=f"{shlex.join(HOG)}\necho a\n".encode())
    assert (done.returncode, done.stdout) == (1, b"a\n")
    assert b"1 ok, 1 failed" in done.stderr and b"(--max-memory)" in done.stderr


@pytest.mark.parametrize("subcommand", ["run", "batch"])
def test_a_folder_that_is_no_cgroup_runs_nothing(tmp_path, subcommand):
    done = cli(subcommand, "--cgroup", tmp_path, "--", "echo", input=b"a\nb\n")
    assert (done.returncode, done.stdout, len(done.stderr.splitlines())) == (125, b"", 1)
    assert done.stderr.startswith(b"aiochild: --cgroup: ")


@needs_sandbox
@pytest.mark.parametrize(
    ("flags", "allowed"),
    [
        ([], "write-a write-b read-a read-b network"),
        (["--sandbox"], "read-a read-b"),
        (["--write", "a"], "write-a read-a read-b"),
        (["--write", "a", "--write", "b"], "write-a write-b read-a read-b"),
        (["--read", "a", "--read", sys.prefix, "--read", sys.base_prefix], "read-a"),
        (["--network"], "read-a read-b network"),
        (["--write", ".", "--read-only", "b"], "write-a read-a read-b"),
        (["--hide", "a", "--hide", "missing"], "read-b"),
        (["--private", "a"], "write-a read-b"),
    ],
)
def test_each_flag_turns_the_sandbox_on_and_adjusts_it(tmp_path, port, flags, allowed):
    if "--private" in flags and aiochild.features().isolation != "namespaces":
        pytest.skip("needs namespaces")
    for name in "ab":
        (tmp_path / name).mkdir()
        (tmp_path / name / "file").touch()
    script = "for d in a b; do touch $d/new && echo write-$d; done; "
    script += "for d in a b; do cat $d/file && echo read-$d; done; "
    script += f"{shlex.join(python(CONNECT, '127.0.0.1', port))} && echo network"
    done = cli("run", *flags, "--", "sh", "-c", script, cwd=tmp_path)
    assert done.stdout.decode().split() == allowed.split()


@needs_auditing
def test_audit_shows_what_was_refused_as_text(tmp_path):
    shown, target = rf"the sandbox refused to write {tmp_path}/a\x1b[2J\n", f"{tmp_path}/a\x1b[2J\n"
    touch = ["--", "sh", "-c", 'touch "$0" 2>&-', target]
    run = cli("run", "--audit", "--report", "/dev/stdout", *touch, text=True)
    assert run.stderr == f"aiochild: {shown}\n"
    assert json.loads(run.stdout)["denials"] == [{"action": "write", "target": target}]
    assert f"\n  {shown}\n" in cli("batch", "--audit", *touch, input="a", text=True).stderr


@needs_auditing
def test_allow_opens_one_destination_and_names_the_others(port):
    allow = ["--allow", f"localhost:{port}"]
    assert cli("run", *allow, *python(CONNECT, "localhost", port)).returncode == 0
    done = cli("run", *allow, *python(CONNECT, "unlisted.invalid", port), text=True)
    assert done.returncode == 1 and "aiochild: the sandbox refused to" in done.stderr
    assert "unlisted.invalid" in done.stderr.splitlines()[-1]


@needs_sandbox
def test_each_job_of_a_batch_is_in_the_sandbox(tmp_path):
    (tmp_path / "a").mkdir()
    done = cli("batch", "--write", "a", "--", "touch", input=b"a/new\nnew\n", cwd=tmp_path)
    assert done.returncode == 1 and list(tmp_path.rglob("new")) == [tmp_path / "a/new"]


@needs_sandbox
@pytest.mark.parametrize("subcommand", ["run", "batch"])
def test_a_field_that_cannot_be_enforced_runs_nothing(tmp_path, subcommand, monkeypatch):
    monkeypatch.setenv("AIOCHILD_ISOLATION", "strict")
    done = cli(subcommand, "--private", tmp_path, "--", "echo", input=b"a\nb\n")
    assert (done.returncode, done.stdout, len(done.stderr.splitlines())) == (125, b"", 1)
    assert b"private" in done.stderr
