"""Pickles that earlier releases wrote load whole, and survive another round."""

import pickle
import resource
import signal
from pathlib import Path

import pytest

import aiochild
from aiochild import Command, Limits, Pty, Sandbox, shell

only_1 = pytest.mark.parametrize("version", [1])
only_2 = pytest.mark.parametrize("version", [2])


@pytest.fixture(params=[1, 2])
def version(request):
    return request.param


@pytest.fixture(params=["as stored", "stored again"])
def load(request, version):
    def load(name):
        path = Path(__file__).with_name(f"version_{version}") / f"{name}.pickle"
        value = pickle.loads(path.read_bytes())
        if request.param == "as stored":
            return value
        again = pickle.dumps(value)
        assert b"aiochild._" not in again  # no private path
        return pickle.loads(again)

    return load


@only_1
def test_a_command(load):
    options = {"cwd": "/usr", "env": {"A": "1"}, "extra_env": {b"B": None}, "pass_fds": {5: 2}}
    options |= {"user": "nobody", "extra_groups": [7], "umask": 0o27, "nice": 3, "linger": None}
    options |= {"rlimits": {resource.RLIMIT_CPU: (1, 2)}, "contain": "tree", "grace": 2}
    assert load("command") == Command(["ls", b"\xff"], stop_signal=signal.SIGINT, **options)


def test_a_result(load, version):
    result = load("result")
    assert result.command == shell("echo out; echo err >&2", extra_env={"KEY": "<hidden>"})
    assert (result.returncode, result.stdout, result.stderr) == (0, "out\n", "err\n")
    assert result.check() is result and result.duration > 0 and result.usage.user_time >= 0
    assert (result.stopped_by, result.leftovers, result.denials) == (None, (), ())
    assert (result.stdout_size, result.usage.disk_written) == ({1: None, 2: 4}[version], None)
    assert result.to_dict()["stdout"] == "out\n"
    with pytest.raises(ValueError, match="pickled result"):
        aiochild.run_sync(result.command)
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


def test_features(load, version):
    found = load("features")
    assert type(found) is aiochild.Features
    assert (found.backend, found.pidfd, found.tree) == ("clone3", True, True)
    assert found.tether == (version == 2)


def test_the_classes_that_had_private_paths(load):
    assert load("maps") == [{"A": "1"}, {5: 2}]
    assert isinstance(closed := load("closed"), OSError) and isinstance(closed, ValueError)
    lost, unpicklable, cause = load("server")
    assert isinstance(lost, ConnectionError) and lost.strerror == "gone"
    assert isinstance(unpicklable, pickle.PicklingError) and cause.args == ("text",)


@only_2
def test_the_policies(load):
    limits, sandbox = (
        Limits(1 << 20, 2, 3.0, "/sys/fs/cgroup/jobs"),
        Sandbox(["/var"], ["/etc"], True),
    )
    options = {"env": {"A": "1"}, "pass_fds": {5: 2}, "linger": 2}
    assert load("command") == Command(["ls"], limits=limits, sandbox=sandbox, **options)
    assert load("pty") == Pty(10, 20, False, True)
    assert str(load("limit")).endswith("limit of 1 processes")
    assert type(load("key")) is aiochild.AuthenticationError


@only_2
def test_a_result_with_leftovers_keeps_its_verdict(load):
    result = load("leftovers")
    assert result.ok and [name for _, name in result.leftovers] == ["sleep"]


@only_2
@pytest.mark.asyncio
async def test_a_job_and_the_answers_of_a_pool(load):
    async with aiochild.run_many([load("job")]) as jobs:
        assert [(job.key, job.result.stdout) async for job in jobs] == [(7, "a\n")]
    good, bad = load("calls")
    assert (good.index, good.value, type(bad.error)) == (0, 1, ValueError)


def test_only_a_hidden_value_keeps_a_command_from_running():
    command = shell("echo $KEY", extra_env={"KEY": "<hidden>"})
    result = aiochild.run_sync(command)
    assert result.stdout == b"<hidden>\n"
    hidden = pickle.loads(pickle.dumps(result)).command
    for each in (pickle.loads(pickle.dumps(hidden)), Command(["true"], env=hidden.extra_env)):
        with pytest.raises(ValueError, match="pickled result"):
            aiochild.run_sync(each)
    assert aiochild.run_sync(hidden, extra_env={"KEY": "new"}).stdout == b"new\n"
