"""The options of `run` that are not those of a `Command`, checked before anything starts."""

from __future__ import annotations

import codecs
from collections.abc import AsyncIterable, Callable, Iterable
from typing import Any, Protocol, TypedDict

from . import _checks as check
from ._command import CommandOptions
from ._feed import Input, as_bytes
from ._stdio import DEVNULL, PIPE, Pty, Redirect, Routes, check_routes

MAX_OUTPUT = 256 * 2**20
_USUAL_ROUTES = Routes(DEVNULL, PIPE, PIPE)


class TaskStatus(Protocol):
    def started(self, value: Any, /) -> None: ...


class CollectOptions(TypedDict, total=False):
    """All but `text` and `encoding`, which decide the result's type."""

    input: Input | None
    errors: str
    check: bool
    timeout: float | None
    idle_timeout: float | None
    max_output: int | None
    on_stdout: Callable[[Any], object] | None
    on_stderr: Callable[[Any], object] | None


class SpawnOptions(CommandOptions, total=False):
    stdin: Redirect
    stdout: Redirect
    stderr: Redirect
    pty: Pty


class RunOptions(CollectOptions, SpawnOptions, total=False):
    pass


class JobOptions:
    """How to feed, capture and wait. `encoding` is None for bytes."""

    NAMES = (*CollectOptions.__annotations__, "text", "encoding")

    def __init__(
        self,
        input: Any = None,
        text: bool = False,
        encoding: str | None = None,
        errors: str = "surrogateescape",
        check: bool = True,
        timeout: float | None = None,
        idle_timeout: float | None = None,
        max_output: int | None = MAX_OUTPUT,
        on_stdout: Callable[[Any], object] | None = None,
        on_stderr: Callable[[Any], object] | None = None,
    ) -> None:
        self.encoding = "utf-8" if text and encoding is None else encoding
        self.errors = errors
        self.check = check
        self.timeout = timeout
        self.idle_timeout = idle_timeout
        self.max_output = max_output
        self.on_stdout = on_stdout
        self.on_stderr = on_stderr
        self.input = input
        self._check()

    def _check(self) -> None:
        if self.timeout is not None:
            self.timeout = check.timeout("timeout", self.timeout)
        if self.idle_timeout is not None:
            check.seconds("idle_timeout", self.idle_timeout)
        if self.max_output is not None and self.max_output is not MAX_OUTPUT:
            self.max_output = check.integer("max_output", self.max_output, 0)
        for name, callback in (("on_stdout", self.on_stdout), ("on_stderr", self.on_stderr)):
            if callback is not None and not callable(callback):
                raise TypeError(f"{name} must be a function, not {type(callback).__name__}")
        if self.encoding is not None or self.errors != "surrogateescape":
            _check_codec(self.input_encoding, self.errors)
        if isinstance(self.input, str):
            self.input = self.input.encode(self.input_encoding, self.errors)
        elif not (
            self.input is None
            or isinstance(self.input, (Iterable, AsyncIterable))
            or as_bytes(self.input) is not None
        ):
            kind = type(self.input).__name__
            raise TypeError(f"input must be bytes, str, or an iterable of them, not {kind}")

    @property
    def input_encoding(self) -> str:
        return "utf-8" if self.encoding is None else self.encoding

    def check_captured(self, *, stdout: bool, stderr: bool) -> None:
        if self.on_stdout is not None and not stdout:
            raise ValueError("on_stdout needs stdout=PIPE")
        if self.on_stderr is not None and not stderr:
            raise ValueError("on_stderr needs stderr=PIPE, and no pty")
        if self.idle_timeout is not None and not (stdout or stderr):
            raise ValueError("idle_timeout needs a captured stream: stdout=PIPE or stderr=PIPE")

    def routes(
        self, stdin: Any = DEVNULL, stdout: Any = PIPE, stderr: Any = PIPE, pty: Any = False
    ) -> Routes:
        """The streams of a `run` with these options."""
        is_usual = stdin is DEVNULL and stdout is stderr is PIPE and pty is False
        routes = _USUAL_ROUTES if is_usual else check_routes(stdin, stdout, stderr, pty)
        self.check_captured(stdout=routes.stdout == PIPE, stderr=routes.stderr == PIPE)
        if self.input is None or routes.stdin == PIPE:
            return routes
        if routes.stdin != DEVNULL:
            raise ValueError("input and stdin cannot both be given")
        return routes._replace(stdin=PIPE)


class _UnknownCodec(LookupError, ValueError):
    """What `codecs` raises, and a bad argument too."""


def _check_codec(encoding: str, errors: str) -> None:
    for name, value in (("encoding", encoding), ("errors", errors)):
        if not isinstance(value, str):
            raise TypeError(f"{name} must be a str, not {type(value).__name__}")
    try:
        "".encode(encoding)
        codecs.getincrementaldecoder(encoding)
        codecs.lookup_error(errors)
    except LookupError as error:
        raise _UnknownCodec(str(error)) from None


def take(options: dict[str, Any], names: Iterable[str]) -> dict[str, Any]:
    """Moves the named options out of `options`."""
    return {name: options.pop(name) for name in names if name in options}


def split_run_options(options: dict[str, Any]) -> tuple[JobOptions, Routes]:
    """Leaves only a `Command`'s options in `options`."""
    job = JobOptions(**take(options, JobOptions.NAMES))
    return job, job.routes(**take(options, ("stdin", "stdout", "stderr", "pty")))
