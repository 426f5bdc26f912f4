"""Checks the options of a fork server's child, and makes its `Command`."""

from __future__ import annotations

import functools
import os
import sys
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any, Literal

from ..._engine.settings import LineOptions, StreamOptions
from ..._io.capture import Keep
from ..._io.feed import Source
from ..._kernel.forked import ForkLauncher, ProgramLauncher
from ..._model.command import Command
from ..._model.limits import Limits
from ..._model.messages import printable
from ..._model.options import OPTIONS, Word
from ..._model.sandbox import Sandbox

# The variables that Python reads as it starts, and that `server.run` cannot apply to a fork.
_TOO_LATE_FOR_A_FORK = frozenset(
    f"PYTHON{name}"
    for name in (
        *("HASHSEED", "OPTIMIZE", "WARNINGS", "DEVMODE", "UTF8", "SAFEPATH", "HOME", "VERBOSE"),
        *("NOUSERSITE", "USERBASE", "PYCACHEPREFIX", "MALLOC", "FAULTHANDLER", "TRACEMALLOC"),
        *("INTMAXSTRDIGITS", "PROFILEIMPORTTIME", "WARNDEFAULTENCODING", "NODEBUGRANGES"),
        *("INSPECT", "PLATLIBDIR", "COERCECLOCALE", "PERFSUPPORT", "_GIL", "_JIT", "_CPU_COUNT"),
    )
)
_FORMS = '["script.py", ...], ["-m", "module", ...] or ["-c", "code", ...]'


class ChildOptions(StreamOptions, total=False):
    cwd: Word | None
    env: Mapping[str, Word] | Mapping[bytes, Word] | None
    extra_env: Mapping[str, Word | None] | Mapping[bytes, Word | None] | None
    pass_fds: Iterable[int] | Mapping[int, int]
    umask: int | None
    nice: int | None
    rlimits: Mapping[int, int | tuple[int, int]] | None
    sandbox: Sandbox | None
    limits: Limits | None
    contain: Literal["auto", "process", "group", "tree"]
    stop_signal: int
    grace: float
    linger: float | None


class SpawnOptions(ChildOptions, total=False):
    ok_codes: Iterable[int]


class CallOptions(ChildOptions, LineOptions, total=False):
    timeout: float | None
    idle_timeout: float | None
    input: Source | None
    text: bool
    encoding: str | None
    max_output: int | None
    keep: Keep | None
    on_start: Callable[[Any], object] | None


def name_of(function: object) -> str:
    while isinstance(function, functools.partial):
        function = function.func
    return printable(str(getattr(function, "__qualname__", type(function).__qualname__)))


def to_command(method: str, name: str, options: Mapping[str, Any]) -> Command:
    """A function's child, whose program is the function's `name`.

    `options` are those that are left when `method` has taken its own.
    """
    for option in options:
        if option not in OPTIONS or (option == "ok_codes" and method != "spawn"):
            raise TypeError(f"{method}() has no option {option!r}: {_hint(method, option)}")
    command = Command([name], **options)
    ForkLauncher.check(command)
    return command


def to_program(arguments: Sequence[Word], options: Mapping[str, Any]) -> Command:
    """The command that `server.run` stands in for."""
    if isinstance(arguments, (str, bytes)) or not isinstance(arguments, Sequence):
        raise TypeError(f"arguments must be a list, not {type(arguments).__name__}: {_FORMS}")
    command = Command([sys.executable, *arguments], **options)
    ProgramLauncher.check(command)
    first = os.fsdecode(command.argv[1]) if arguments else ""
    if first == sys.executable:
        raise ValueError(f"give the arguments without the interpreter: {_FORMS}")
    if len(arguments) < (2 if first in ("-m", "-c") else 1):
        raise ValueError(f"arguments must be {_FORMS}")
    if first.startswith("-") and first not in ("-m", "-c"):
        raise ValueError(f"{first!r} needs a new interpreter. A fork server runs {_FORMS}")
    variables: dict[Any, Any] = {**(command.env or {}), **(command.extra_env or {})}
    for name, value in variables.items():
        name = os.fsdecode(name)
        if name in _TOO_LATE_FOR_A_FORK and value and os.fsdecode(value) != os.environ.get(name):
            raise ValueError(
                f"{name} cannot change in a fork: set it in os.environ before the server starts"
            )
    return command


def _hint(method: str, option: str) -> str:
    if method != "spawn" and option in ("check", "ok_codes"):
        return "only a function that returns has a value to give"
    if method == "pool":
        return "it belongs to each call" if option == "timeout" else "its options set up a worker"
    if option == "check" or option in CallOptions.__annotations__:
        return "it belongs to the child's collect()"
    return "keywords for the function go through functools.partial"
