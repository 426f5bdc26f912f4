"""The options of `run` that are not those of a `Command`, checked before anything starts."""

from __future__ import annotations

import codecs
from collections.abc import AsyncIterable, Callable, Iterable, Mapping
from typing import Any, TypedDict

from .._io.capture import Keep
from .._io.feed import Source, as_bytes
from .._io.routes import (
    DEVNULL,
    PIPE,
    PtyLike,
    Redirect,
    Routes,
    Stdin,
    check_routes,
    is_captured,
    is_seen,
)
from .._model import checks
from .._model.errors import UnknownCodec
from .._model.options import Check, CommandOptions

MAX_OUTPUT = 256 * 2**20
STREAMS = frozenset({"stdin", "stdout", "stderr", "pty"})


class LineOptions(TypedDict, total=False):
    on_stdout: Callable[[Any], object] | None
    on_stderr: Callable[[Any], object] | None
    line_ends: str
    errors: str


class CollectOptions(LineOptions, total=False):
    input: Source | None
    check: bool
    timeout: float | None
    idle_timeout: float | None
    max_output: int | None
    keep: Keep | None


class StreamOptions(TypedDict, total=False):
    stdin: Stdin
    stdout: Redirect
    stderr: Redirect
    pty: PtyLike


class RunOptions(CollectOptions, StreamOptions, CommandOptions, total=False):
    """The keywords of `run`, for a wrapper that passes them on.

    It leaves out `text` and `encoding`, which decide the type of the result.

    Example:
        async def git(*args: str, **options: Unpack[RunOptions]) -> Result[str]:
            return await run(["git", *args], text=True, **options)
    """

    on_start: Callable[[Any], object] | None


def _as_given(name: str, value: object) -> object:
    return value


def _string(name: str, value: object) -> object:
    if not isinstance(value, str) and not (value is None and name == "encoding"):
        raise TypeError(f"{name} must be a str, not {type(value).__name__}")
    return value


CHECKS: dict[str, Check] = {
    "input": _as_given,
    "text": _as_given,
    "encoding": _string,
    "errors": _string,
    "check": _as_given,
    "timeout": checks.timeout,
    "idle_timeout": checks.optional_seconds,
    "max_output": lambda name, value: None if value is None else checks.integer(name, value, 0),
    "keep": lambda name, value: checks.choice(name, value, None, "head", "tail", "ends"),
    "on_stdout": checks.function,
    "on_stderr": checks.function,
    "line_ends": checks.line_ends,
    "on_start": checks.function,
}


def checks_without(*names: str) -> dict[str, Check]:
    """For a call that takes only some of the options."""
    return {name: check for name, check in CHECKS.items() if name not in names}


class Settings:
    """How to feed, capture and wait. `encoding` is None for bytes."""

    input: Any = None
    text = False
    encoding: str | None = None
    errors = "surrogateescape"
    check = True
    timeout: float | None = None
    idle_timeout: float | None = None
    max_output: int | None = MAX_OUTPUT
    keep: Keep | None = None
    on_stdout: Callable[[Any], object] | None = None
    on_stderr: Callable[[Any], object] | None = None
    line_ends = "\n"
    on_start: Callable[[Any], object] | None = None
    leaves_stdin = False  # The caller gets the child's stdin, so the call does not end it.

    def __init__(self, options: dict[str, Any], allowed: Mapping[str, Check] = CHECKS) -> None:
        """Takes its own options out of `options`."""
        for name in [name for name in options if name in allowed]:
            setattr(self, name, allowed[name](name, options.pop(name)))
        self._check_together()

    def _check_together(self) -> None:
        if self.text and self.encoding is None:
            self.encoding = "utf-8"
        if self.encoding is not None or self.errors != "surrogateescape":
            _check_codec("utf-8" if self.encoding is None else self.encoding, self.errors)
        if self.input is not None:
            self._check_input()
        if self.keep is not None and self.max_output is None:
            raise ValueError("keep says what to keep of more than max_output, which is None")
        if self.line_ends != "\n" and self.on_stdout is None and self.on_stderr is None:
            raise ValueError("line_ends needs on_stdout or on_stderr")

    def _check_input(self) -> None:
        source = self.input
        if isinstance(source, str):
            self.input = source.encode(self.encoding or "utf-8", self.errors)
        elif not isinstance(source, (Iterable, AsyncIterable)) and as_bytes(source) is None:
            kind = type(source).__name__
            raise TypeError(f"input must be bytes, str, or an iterable of them, not {kind}")
        elif getattr(source, "closed", False) is True:
            raise ValueError("input is a closed file")

    def take_routes(self, options: dict[str, Any], default: int | None = PIPE) -> Routes:
        """Takes the streams out of `options`. `default` is for stdout and stderr."""
        stdin, pty = options.pop("stdin", DEVNULL), options.pop("pty", False)
        stdout, stderr = options.pop("stdout", default), options.pop("stderr", default)
        routes = check_routes(stdin, stdout, stderr, pty, self.input)
        routes = routes._replace(encoding=self.encoding, errors=self.errors)
        self.check_outputs(routes)
        if self.input is None or routes.stdin == PIPE:
            return routes
        if routes.stdin != DEVNULL:
            raise ValueError("input and stdin cannot both be given")
        return routes._replace(stdin=PIPE)

    def check_outputs(self, routes: Routes) -> None:
        outputs = routes.stdout, routes.stderr
        if self.on_stdout is not None and not is_seen(routes.stdout):
            raise ValueError("on_stdout needs stdout=PIPE, or a list")
        if self.on_stderr is not None and not is_seen(routes.stderr):
            raise ValueError("on_stderr needs stderr=PIPE, or a list, and no pty")
        if self.idle_timeout is not None and not any(map(is_seen, outputs)):
            raise ValueError("idle_timeout needs a captured stream: stdout=PIPE or stderr=PIPE")
        if self.keep is not None and not any(map(is_captured, outputs)):
            raise ValueError("keep needs a captured stream: stdout=PIPE or stderr=PIPE")


def _check_codec(encoding: str, errors: str) -> None:
    try:
        "".encode(encoding)
        codecs.getincrementaldecoder(encoding)
        codecs.lookup_error(errors)
    except LookupError as error:
        raise UnknownCodec(str(error)) from None
