"""What to start, and how to stop it."""

from __future__ import annotations

import os
import shlex
from collections.abc import Iterable, Mapping, Sequence
from collections.abc import Set as AbstractSet
from typing import Any, NoReturn, TypeAlias, Unpack

from . import checks
from .maps import FrozenMap, Variables
from .options import OPTIONS, CommandOptions, Options, Word, check_options


class Command(Options):
    """A program's arguments, and the options that say how to start and stop it.

    A `Command` is immutable, hashable and picklable. `argv` and each option are attributes.
    Every function that takes a command also takes these options as keywords. Times are seconds.

    Args:
        argv: The program and its arguments, each a `str`, `bytes` or a path. No shell reads them:
            see `shell`.
        cwd: The working directory.
        env: The whole environment. `None` means `os.environ`.
        extra_env: Variables to lay over that environment. A value of `None` removes the name.
        executable: The program, where it differs from `argv[0]`.
        pass_fds: Descriptors to keep open, or `{number in the child: descriptor here}`.
        user, group, extra_groups: The names or ids to run as.
        umask: The child's umask.
        nice: What to add to this process's niceness.
        rlimits: `{resource.RLIMIT_…: limit or (soft, hard)}`, which count each process alone.
        limits: A `Limits`, which bounds the child and its descendants together.
        sandbox: A `Sandbox`, which says what they may write, read and reach.
        contain: What gets stopped with the child: "process", "group", "tree" or "auto".
        die_with_parent: Whether all of that is killed if this process dies. The default is yes.
        stop_signal: The polite signal, by default SIGTERM.
        grace: The time from `stop_signal` to SIGKILL, by default 5.
        linger: The time that processes which the child leaves behind get to finish, or `None` to
            wait for them. By default they get 1, and having to stop them is `LeftoversStopped`.
        ok_codes: The exit codes that count as success, by default 0 alone.

    Raises:
        TypeError, ValueError: An argument is wrong. The message names it.

    Example:
        listing = Command(["ls", "-l"], cwd="/tmp", extra_env={"LC_ALL": "C"})
        await run(listing.replace(cwd="/usr"))
    """

    argv: tuple[str | bytes, ...]
    _options: Mapping[str, Any] = {}  # those that differ from their defaults

    def __init__(self, argv: Sequence[Word], **options: Unpack[CommandOptions]) -> None:
        vars(self)["argv"] = _check_argv(argv)
        self._set(check_options(options))

    def _set(self, checked: Mapping[str, Any]) -> None:
        options = {**self._options, **checked}
        for name, value in checked.items():
            if OPTIONS[name].is_default(value):
                del options[name]
        vars(self).update(checked, _options=options)

    def replace(self, **options: Unpack[CommandOptions]) -> Command:
        """Returns a copy of this command with the given options changed."""
        return with_options(self, check_options(options))

    def __setattr__(self, name: str, value: object) -> NoReturn:
        raise AttributeError("a Command is immutable: use replace() to make a changed copy")

    def __delattr__(self, name: str) -> NoReturn:
        raise AttributeError("a Command is immutable: use replace() to make a changed copy")

    def __reduce__(self) -> tuple[Any, ...]:
        # Only public names, so that a pickle does not depend on our private fields.
        plain = {k: dict(v) if isinstance(v, FrozenMap) else v for k, v in self._options.items()}
        return Command, (self.argv,), plain

    def __setstate__(self, options: Mapping[str, object]) -> None:
        self._set(check_options(options))

    def __eq__(self, other: object) -> bool:
        if not isinstance(other, Command):
            return NotImplemented
        return (self.argv, self._options) == (other.argv, other._options)

    def __hash__(self) -> int:
        return hash((self.argv, frozenset(self._options.items())))

    def __str__(self) -> str:
        words = [shlex.quote(os.fsdecode(word)) for word in self.argv]
        if "=" in words[0] and not words[0].startswith("'"):  # A shell would see an assignment.
            words[0] = f"'{words[0]}'"
        return " ".join(words)

    def __repr__(self) -> str:
        options = without_secrets(self)._options
        shown = "".join(f", {name}={options[name]!r}" for name in OPTIONS if name in options)
        return f"Command({list(self.argv)!r}{shown})"


CommandLike: TypeAlias = Command | Sequence[Word]


def shell(script: str | bytes, *args: Word, **options: Unpack[CommandOptions]) -> Command:
    """Returns a `Command` that runs `script` with `/bin/sh`.

    Args:
        script: The shell's program.
        args: What the script sees as "$1", "$2" and so on. The shell never parses these, so they
            are the safe place for text that you do not trust.
        options: The options of `Command`.

    Raises:
        TypeError, ValueError: An argument is wrong. The message names it.

    Example:
        await run(shell('grep -c "$1" *.log | sort', pattern))
    """
    if not isinstance(script, (str, bytes)):
        raise TypeError(f"script must be str or bytes, not {type(script).__name__}")
    end_of_flags = ["--"] if checks.c_string("script", script).startswith((b"-", b"+")) else []
    parameters = ["sh", *args] if args else []
    return Command(["/bin/sh", "-c", *end_of_flags, script, *parameters], **options)


def as_command(command: CommandLike, options: Mapping[str, Any]) -> Command:
    """What a caller gave as a command, with the options that it gave beside it."""
    if isinstance(command, Command):
        return command.replace(**options) if options else command
    return Command(command, **options)


def given_options(command: Command) -> Mapping[str, Any]:
    """The command's options that differ from their defaults, by name."""
    return command._options


def with_options(command: Command, checked: Mapping[str, object]) -> Command:
    """As `Command.replace`, for options that have been checked."""
    copy = object.__new__(type(command))
    vars(copy).update(vars(command))
    copy._set(checked)
    return copy


def _environments(command: Command) -> dict[str, Variables]:
    return {name: each for name, each in command._options.items() if isinstance(each, Variables)}


def without_secrets(command: Command) -> Command:
    """A copy that has "<hidden>" for each environment value."""
    hidden = {name: each.hidden() for name, each in _environments(command).items()}
    return with_options(command, hidden)


def check_not_hidden(command: Command) -> None:
    """Refuses to let a command from `without_secrets` run with its stand-in values."""
    for name, variables in _environments(command).items():
        if variables.has_hidden_values():
            raise ValueError(
                f"this command comes from a pickled result, which hides the values of {name}: "
                f"give {name} again, or pickle the Command itself"
            )


def _check_argv(argv: Any) -> tuple[str | bytes, ...]:
    if isinstance(argv, (str, bytes, os.PathLike)):
        text = os.fsdecode(argv)
        words = text.split() if isinstance(argv, (str, bytes)) else [text]
        raise TypeError(
            f"a command is a list of arguments, not a bare {type(argv).__name__}: "
            f"write {words!r}, or aiochild.shell({text!r}) to have a shell parse it"
        )
    if isinstance(argv, (Mapping, AbstractSet)) or not isinstance(argv, Iterable):
        raise TypeError(f"a command is a list of arguments, not {type(argv).__name__}")
    if not (argv := tuple(argv)):
        raise ValueError("argv is empty: it needs at least the program")
    for position, word in enumerate(argv):
        checks.c_string(f"argv[{position}]", word)
    return tuple(map(os.fspath, argv))
