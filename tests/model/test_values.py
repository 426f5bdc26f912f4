"""Commands, statuses, results and errors as plain values."""

import asyncio
import copy
import dataclasses
import pickle
import resource
import signal
import subprocess
from pathlib import Path

import pytest

import aiochild
from aiochild import Command, ExitStatus, run, shell

SECRET = "hunter2"


def test_every_option_is_readable_and_has_its_default():
    command = Command(["ls", Path("a"), b"b"])
    assert command.argv == ("ls", "a", b"b")
    assert (command.contain, command.die_with_parent, command.pass_fds) == ("auto", True, ())
    assert (command.stop_signal, command.grace, command.linger) == (signal.SIGTERM, 5.0, 1.0)
    unset = [
        "cwd",
        "env",
        "extra_env",
        "executable",
        "user",
        "group",
        "extra_groups",
        "umask",
        "nice",
        "rlimits",
    ]
    assert {getattr(command, name) for name in unset} == {None}


def test_a_command_cannot_change_even_through_its_arguments():
    argv, env = ["ls"], {"A": "1"}
    command = Command(argv, env=env)
    argv.append("x")
    env["B"] = "2"
    assert (command.argv, command.env) == (("ls",), {"A": "1"})
    with pytest.raises(AttributeError, match="replace"):
        command.cwd = "/"
    with pytest.raises(TypeError):
        command.env["A"] = "2"
    changed = command.replace(cwd="/", env=None)
    assert (changed.cwd, changed.env, command.cwd) == ("/", None, None)


def test_commands_compare_hash_and_pickle():
    command = Command(["a"], env={"K": SECRET}, pass_fds={5: 3}, rlimits={0: (1, 2)}, linger=None)
    for twin in (pickle.loads(pickle.dumps(command)), copy.deepcopy(command), command.replace()):
        assert twin == command and hash(twin) == hash(command)
    assert command != command.replace(grace=1)
    assert Command(["a"], grace=5) == Command(["a"])


@pytest.mark.parametrize("word", ["a b", "", "it's", "$HOME", "*", "a\nb", "é", "~", "#"])
def test_str_pastes_into_a_shell(word):
    line = str(Command(["printf", "%s", word]))
    assert subprocess.check_output(["sh", "-c", line]).decode() == word


def test_str_does_not_make_the_program_an_assignment():
    assert str(Command(["a=b", "c=d"])) == "'a=b' c=d"


def test_repr_hides_the_environment():
    shown = repr(Command(["a"], env={"KEY": SECRET}, extra_env={"MORE": SECRET}, grace=1))
    assert SECRET not in shown and "KEY" in shown and "grace=1" in shown


def test_shell_arguments_are_never_parsed():
    result = asyncio.run(run(shell('printf "%s|" "$1" "$2"', "$(id)", "a; b")))
    assert result.stdout == b"$(id)|a; b|"
    assert asyncio.run(run(shell("-x 2>/dev/null; echo ran"))).stdout == b"ran\n"


def test_an_exit_status_is_an_int_that_cannot_be_misread():
    exited, killed = ExitStatus(3), ExitStatus(-9)
    assert (exited, exited.code, exited.signal, exited.wait_status) == (3, 3, None, 0x300)
    assert (killed, killed.code, killed.signal, killed.wait_status) == (-9, None, 9, 9)
    assert (str(exited), f"{killed}") == ("3", "-9")
    assert (repr(exited), repr(killed)) == ("ExitStatus(code=3)", "ExitStatus(signal=SIGKILL)")
    assert (exited.describe(), killed.describe()) == ("exited with code 3", "killed by SIGKILL")
    assert ExitStatus(-40).describe() == "killed by signal 40"
    dumped = pickle.loads(pickle.dumps(ExitStatus(-11, core_dumped=True)))
    assert dumped.core_dumped and dumped.wait_status == 0x8B


def test_a_real_core_dump_is_reported(tmp_path):
    hard = resource.getrlimit(resource.RLIMIT_CORE)[1]
    command = shell("kill -SEGV $$", cwd=tmp_path, rlimits={resource.RLIMIT_CORE: hard})
    status = asyncio.run(run(command, check=False)).returncode
    if not list(tmp_path.iterdir()):
        pytest.skip("core files go elsewhere on this machine")
    assert status.core_dumped and status.signal == signal.SIGSEGV


@pytest.mark.parametrize(
    ("script", "options", "kinds"),
    [
        ("echo a; exit 1", {}, (aiochild.ChildFailed, subprocess.CalledProcessError)),
        (
            "sleep 60",
            {"timeout": 0.05},
            (aiochild.ChildTimeout, subprocess.TimeoutExpired, TimeoutError),
        ),
        ("yes", {"max_output": 5}, (aiochild.OutputLimitExceeded,)),
    ],
)
def test_errors_pickle_without_the_environment(script, options, kinds):
    with pytest.raises(aiochild.ChildError) as info:
        asyncio.run(run(shell(script), extra_env={"KEY": SECRET}, **options))
    error = info.value
    error.add_note("noted")
    data = pickle.dumps(error)
    twin = pickle.loads(data)
    assert SECRET.encode() not in data and b"aiochild._" not in data
    assert all(isinstance(twin, kind) for kind in kinds)
    assert (str(twin), twin.__notes__) == (str(error), ["noted"])
    assert twin.result.stdout == error.result.stdout
    assert error.result.command.extra_env == {"KEY": SECRET}
    with pytest.raises(kinds[0]):
        twin.result.check()


def test_messages_escape_control_characters_and_keep_the_last_lines():
    script = r"seq 100 >&2; printf '\033[2Jboom\377\n' >&2; exit 1"
    with pytest.raises(aiochild.ChildFailed) as info:
        asyncio.run(run(shell(script, "\x1b]0;title\x07\n")))
    message = str(info.value)
    assert message.replace("\n", "").isprintable()
    assert "\n  100\n" in message and "\n  50\n" not in message
    assert message.endswith(r"\x1b[2Jboom\xff")


def test_a_copy_of_a_result_or_an_error_is_faithful():
    command = shell("echo $KEY; exit 1", extra_env={"KEY": SECRET})
    with pytest.raises(aiochild.ChildFailed) as info:
        aiochild.run_sync(command)
    for twin in (copy.copy, copy.deepcopy):
        assert twin(info.value.result) == twin(info.value).result == info.value.result
        assert twin(info.value.result).command == command


def test_a_result_can_be_made_by_hand():
    result = aiochild.Result(["git", "push"], 1, -9, b"", b"denied\n", 0.5, None)
    assert (result.command, result.returncode.signal) == (Command(["git", "push"]), 9)
    with pytest.raises(aiochild.ChildFailed, match=r"`git push` was killed by SIGKILL.*\n  denied"):
        result.check()
    assert dataclasses.replace(result, returncode=0).ok
    assert pickle.loads(pickle.dumps(result)) == result
    with pytest.raises(aiochild.ChildTimeout):
        aiochild.Result(["a"], 1, 0, b"", b"", 1, None, timed_out=True).check()
    with pytest.raises(TypeError, match="returncode"):
        aiochild.Result(["a"], 1, "0", b"", b"", 1, None)


def test_the_keywords_that_type_checkers_know_are_the_options():
    keywords = set(aiochild.CommandOptions.__annotations__)
    with pytest.raises(TypeError) as info:
        Command(["a"], nonsense=1)
    assert set(str(info.value).partition("options are ")[2].split(", ")) == keywords
    for name in aiochild.RunOptions.__annotations__.keys() - keywords:
        with pytest.raises(Exception) as info:
            aiochild.run_sync(["false"], **{name: object()})
        assert "unknown option" not in str(info.value)
