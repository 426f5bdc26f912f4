"""A bad argument gets a clear error before anything starts."""

import math
import os
import sys

import pytest

import aiochild
from aiochild import PIPE, STDOUT, Command, run, spawn
from tests.support import in_host

pytestmark = pytest.mark.asyncio


@pytest.mark.parametrize(
    ("options", "kind", "words"),
    [
        ({"cwd": "a\0"}, ValueError, "cwd.*NUL"),
        ({"cwd": 3}, TypeError, "cwd"),
        ({"executable": "a\0"}, ValueError, "executable"),
        ({"env": {"A=B": "1"}}, ValueError, "'='"),
        ({"env": {"": "1"}}, ValueError, "empty"),
        ({"env": {"A": "x\0"}}, ValueError, "NUL"),
        ({"env": {"A": 1}}, TypeError, r"env\['A'\]"),
        ({"env": {"A": None}}, TypeError, "env"),
        ({"env": ["A=1"]}, TypeError, "mapping"),
        ({"extra_env": {"A": "\ud800"}}, ValueError, "encode"),
        ({"pass_fds": 5}, TypeError, "sequence"),
        ({"pass_fds": [-1]}, ValueError, "pass_fds"),
        ({"pass_fds": {1: 2}}, ValueError, "stdout"),
        ({"pass_fds": [987]}, OSError, "987 is not open"),
        ({"user": -1}, ValueError, "user"),
        ({"user": 1.5}, TypeError, "user"),
        ({"user": "no-such-user"}, OSError, "no-such-user"),
        ({"user": 54321}, ValueError, "group"),
        ({"group": "no-such-group"}, ValueError, "no-such-group"),
        ({"extra_groups": "wheel"}, TypeError, "sequence"),
        ({"umask": 0o1000}, ValueError, "umask"),
        ({"nice": "low"}, TypeError, "nice"),
        ({"rlimits": {0: (2, 1)}}, ValueError, "soft"),
        ({"rlimits": {99: 1}}, ValueError, "resource"),
        ({"rlimits": {0: 1.5}}, TypeError, "rlimits"),
        ({"contain": "cgroup"}, ValueError, "'tree'"),
        ({"die_with_parent": "no"}, TypeError, "die_with_parent"),
        ({"stop_signal": 0}, ValueError, "stop_signal"),
        ({"grace": -1}, ValueError, "grace"),
        ({"grace": None}, TypeError, "grace"),
        ({"linger": math.nan}, ValueError, "linger"),
        ({"timeout": math.nan}, ValueError, "timeout"),
        ({"timeout": "5"}, TypeError, "timeout"),
        ({"idle_timeout": 1, "stdout": None, "stderr": None}, ValueError, "captured"),
        ({"max_output": -1}, ValueError, "max_output"),
        ({"encoding": "no-such-codec"}, ValueError, "no-such-codec"),
        ({"encoding": "base64"}, ValueError, "base64"),
        ({"errors": "shrug"}, ValueError, "shrug"),
        ({"input": 5}, TypeError, "input"),
        ({"input": b"", "stdin": 0}, ValueError, "both"),
        ({"stdin": STDOUT}, ValueError, "stderr only"),
        ({"stdout": "log.txt"}, TypeError, "Path"),
        ({"stdout": True}, TypeError, "stdout"),
        ({"stdout": -7}, ValueError, "stdout"),
        ({"stdout": 987}, OSError, "stdout"),
        ({"stdout": object()}, TypeError, "stdout"),
        ({"on_stdout": "print"}, TypeError, "function"),
        ({"on_stderr": print, "stderr": STDOUT}, ValueError, "PIPE"),
        ({"pty": (0, 80)}, ValueError, "rows"),
        ({"pty": "yes"}, TypeError, "pty"),
        ({"pty": True, "stdout": 1}, ValueError, "pty"),
        ({"shell": True}, TypeError, "aiochild.shell"),
        ({"preexec_fn": print}, TypeError, "unknown option"),
        ({"timeuot": 1}, TypeError, "timeuot"),
    ],
)
async def test_a_bad_option_starts_nothing(options, kind, words, tmp_path):
    with pytest.raises(kind, match=words):
        await run(["touch", tmp_path / "ran"], **options)
    assert not (tmp_path / "ran").exists()


@pytest.mark.parametrize(
    ("argv", "kind", "words"),
    [
        ("ls -l", TypeError, r"\['ls', '-l'\].*shell\('ls -l'\)"),
        (b"ls", TypeError, "shell"),
        ([], ValueError, "empty"),
        (None, TypeError, "list"),
        ({"ls"}, TypeError, "list"),
        (["sleep", 1], TypeError, r"argv\[1\].*int"),
        (["echo", "a\0b"], ValueError, "NUL"),
    ],
)
async def test_a_bad_argv_is_refused_everywhere(argv, kind, words):
    for attempt in (Command, spawn):
        with pytest.raises(kind, match=words):
            attempt(argv)
    with pytest.raises(kind, match=words):
        await run(argv)


async def test_an_error_does_not_show_a_value_from_the_environment():
    for env in ({"KEY": "hunter2\0"}, {"KEY=hunter2": ""}):
        with pytest.raises(ValueError, match="KEY") as info:
            Command(["a"], env=env)
        assert "hunter2" not in str(info.value)


async def test_a_childs_methods_check_their_arguments():
    async with spawn(["cat"], stdin=PIPE, stdout=PIPE) as child:
        for kind, attempt in [
            (ValueError, lambda: child.wait(math.nan)),
            (ValueError, lambda: child.stop(-1)),
            (ValueError, lambda: child.send_signal(999)),
            (ValueError, lambda: child.resize(1, 1)),
            (TypeError, lambda: child.collect(cwd="/")),
            (TypeError, lambda: child.stdin.send("text")),
            (ValueError, lambda: child.stdout.receive(0)),
            (ValueError, lambda: child.stdout.receive_until(b"")),
        ]:
            with pytest.raises(kind):
                await attempt()
        assert child.returncode is None


async def test_an_unknown_backend_is_refused(monkeypatch):
    monkeypatch.setitem(os.environ, "AIOCHILD_BACKEND", "fork")
    with pytest.raises(ValueError, match="clone3, clone or vfork"):
        aiochild.features()
    with pytest.raises(ValueError, match="AIOCHILD_BACKEND"):
        await run(["true"])


async def test_another_system_or_no_loop_gets_a_clear_error():
    code = "import sys; sys.platform = 'darwin'; import aiochild"
    result = await run([sys.executable, "-c", code], check=False)
    assert b"ImportError: aiochild needs Linux" in result.stderr
    shown = in_host("""
        try: run(["true"]).send(None)
        except RuntimeError as error: print(error)
    """)
    assert "needs a running asyncio or trio event loop" in shown
