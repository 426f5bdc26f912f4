"""Pickles that the first release wrote load whole, and survive another round."""

import pickle
import resource
import signal
from pathlib import Path

import pytest

import aiochild
from aiochild import Command, shell


@pytest.fixture(params=["as stored", "stored again"])
def load(request):
    def load(name):
        path = Path(__file__).with_name("version_1") / f"{name}.pickle"
        value = pickle.loads(path.read_bytes())
        return value if request.param == "as stored" else pickle.loads(pickle.dumps(value))

    return load


def test_a_command(load):
    options = {"cwd": "/usr", "env": {"A": "1"}, "extra_env": {b"B": None}, "pass_fds": {5: 2}}
    options |= {"user": "nobody", "extra_groups": [7], "umask": 0o27, "nice": 3, "linger": None}
    options |= {"rlimits": {resource.RLIMIT_CPU: (1, 2)}, "contain": "tree", "grace": 2}
    assert load("command") == Command(["ls", b"\xff"], stop_signal=signal.SIGINT, **options)


def test_a_result(load):
    result = load("result")
    assert result.command == shell("echo out; echo err >&2", extra_env={"KEY": "<hidden>"})
    assert (result.returncode, result.stdout, result.stderr) == (0, "out\n", "err\n")
    assert result.check() is result and result.duration > 0 and result.usage.user_time >= 0
    assert (result.stopped_by, result.stdout_size, result.leftovers) == (None, None, ())
    assert "out" in repr(result)


def test_a_pipeline(load):
    result = load("pipeline")
    assert [(stage.returncode, stage.ok) for stage in result.stages] == [(0, True), (4, False)]
    with pytest.raises(aiochild.ChildFailed, match="code 4"):
        result.check()


@pytest.mark.parametrize(
    ("name", "kind", "ending", "stopped_by"),
    [
        ("failed", aiochild.ChildFailed, "code 3. Its stderr ends with:\n  why", None),
        ("timeout", aiochild.ChildTimeout, "timed out after 0.25 s", "timeout"),
        ("idle", aiochild.ChildTimeout, "it was silent for 0.125 s", "idle_timeout"),
        ("overflow", aiochild.OutputLimitExceeded, "max_output, 4 bytes", "max_output"),
        ("lost", aiochild.ExitStatusLost, "its keeper was killed", None),
    ],
)
def test_an_error_and_the_result_in_it(load, name, kind, ending, stopped_by):
    error = load(name)
    with pytest.raises(kind) as again:
        error.result.check()
    assert type(error) is kind and str(error).endswith(ending) and str(again.value) == str(error)
    assert error.result.stopped_by == stopped_by


def test_the_details_of_errors(load):
    late = load("timeout")
    assert (late.timeout, late.stdout, late.result.timed_out) == (0.25, b"begun\n", True)
    assert str(load("restarts")).endswith("last it exited with code 2")
    assert isinstance(load("codec"), LookupError) and isinstance(load("codec"), ValueError)


def test_finished_jobs(load):
    good, bad, unstarted = load("jobs")
    assert type(good) is aiochild.FinishedJob
    assert (good.index, good.result.stdout, good.key, good.attempts) == (0, b"hi\n", None, 1)
    assert bad.error.returncode == 1
    assert (unstarted.result, unstarted.error.filename) == (None, "no-such-user")


def test_features(load):
    found = load("features")
    assert type(found) is aiochild.Features
    assert (found.backend, found.pidfd, found.tree, found.tether) == ("clone3", True, True, False)
