"""The options of a function's child, as a `Command` whose program is the function's name."""

from __future__ import annotations

import functools
from collections.abc import Iterable, Mapping
from typing import Any, Literal

from ..._engine.settings import LineOptions, StreamOptions
from ..._io.capture import Keep
from ..._io.feed import Source
from ..._kernel.forked import ForkLauncher
from ..._model.command import Command
from ..._model.messages import printable
from ..._model.options import OPTIONS, Word
from ..._model.sandbox import Sandbox


class ChildOptions(StreamOptions, total=False):
    cwd: Word | None
    env: Mapping[str, Word] | Mapping[bytes, Word] | None
    extra_env: Mapping[str, Word | None] | Mapping[bytes, Word | None] | None
    pass_fds: Iterable[int] | Mapping[int, int]
    umask: int | None
    nice: int | None
    rlimits: Mapping[int, int | tuple[int, int]] | None
    sandbox: Sandbox | None
    contain: Literal["auto", "process", "group"]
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


def name_of(function: object) -> str:
    while isinstance(function, functools.partial):
        function = function.func
    return printable(str(getattr(function, "__qualname__", type(function).__qualname__)))


def to_command(method: str, name: str, options: Mapping[str, Any]) -> Command:
    """`options` are those that are left when `method` has taken its own."""
    for option in options:
        if option not in OPTIONS or (option == "ok_codes" and method != "spawn"):
            raise TypeError(f"{method}() has no option {option!r}: {_hint(method, option)}")
    command = Command([name], **options)
    ForkLauncher.check(command)
    return command


def _hint(method: str, option: str) -> str:
    if method != "spawn" and option in ("check", "ok_codes"):
        return "only a function that returns has a value to give"
    if method == "pool":
        return "it belongs to each call" if option == "timeout" else "its options set up a worker"
    if option == "check" or option in CallOptions.__annotations__:
        return "it belongs to the child's collect()"
    return "keywords for the function go through functools.partial"
