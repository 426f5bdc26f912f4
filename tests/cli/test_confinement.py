"""The flags for limits and the sandbox, under `run` and `batch`."""

import json
import shlex
import sys

import pytest

import aiochild
from tests.cli.support import cli
from tests.support import python

HOG = python("import time; data = b'x' * (64 << 20); time.sleep(60)")
SOCKET = python("import socket; socket.socket()")

needs_sandbox = pytest.mark.skipif(not aiochild.features().sandbox, reason="no sandbox here")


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
    ],
)
@pytest.mark.parametrize("subcommand", ["run", "batch"])
def test_each_flag_turns_the_sandbox_on_and_adjusts_it(tmp_path, subcommand, flags, allowed):
    for name in "ab":
        (tmp_path / name).mkdir()
        (tmp_path / name / "file").touch()
    script = "for d in a b; do touch $d/new && echo write-$d; done; "
    script += "for d in a b; do cat $d/file && echo read-$d; done; "
    script += f"{shlex.join(SOCKET)} && echo network"
    done = cli(subcommand, *flags, "--", "sh", "-c", script, input=b"one\n", cwd=tmp_path)
    assert done.stdout.decode().split() == allowed.split()
