"""Writes to our stdout and stderr.

Other processes share those, so nothing here buffers them or makes them non-blocking.
"""

from __future__ import annotations

import os
import select
import stat
import sys
from contextlib import suppress

from .._io.files import FileSink
from .._loops.scope import Scope
from .._model.messages import printable
from .exits import Failure

STDOUT, STDERR = 1, 2


def write(fd: int, data: bytes) -> None:
    rest = memoryview(data)
    while rest:
        try:
            rest = rest[os.write(fd, rest) :]
        except BlockingIOError:  # Somebody else made it non-blocking.
            has_room(fd, wait=True)


def has_room(fd: int, *, wait: bool = False) -> bool:
    waiting = select.poll()
    waiting.register(fd, select.POLLOUT)
    return bool(waiting.poll(None if wait else 0))


def is_closed(fd: int) -> bool:
    """Whether this stream was closed when we started. `main` put a placeholder on its number."""
    return not os.get_inheritable(fd)


def is_pipe(fd: int) -> bool:
    mode = os.fstat(fd).st_mode
    return stat.S_ISFIFO(mode) or stat.S_ISSOCK(mode)


def streams_are_joined() -> bool:
    """Whether stdout and stderr are one file, as after `2>&1`."""
    return not (is_closed(STDOUT) or is_closed(STDERR)) and os.path.sameopenfile(STDOUT, STDERR)


def line(text: str) -> bytes:
    """`text` as exactly one line, with control characters escaped, in any locale."""
    return printable(text).encode(sys.getfilesystemencoding(), "backslashreplace") + b"\n"


def complain(message: str, *, wait: bool = True) -> None:
    """Prints a message of our own on stderr. Without `wait`, it is dropped if stderr is full."""
    with suppress(OSError):
        if wait or has_room(STDERR):
            write(STDERR, line(f"aiochild: {message}"))


class Printer:
    """Writes through the loop, so that a slow reader holds up no timeout and no Ctrl-C.

    Writes go out in the order of the calls, each in one piece.
    """

    _error: Exception | None = None
    _longest_wait: float | None = None

    def __init__(self, scope: Scope) -> None:
        self.is_joined = streams_are_joined()
        self._scope = scope
        self._sinks = {STDOUT: self._open(STDOUT, "stdout")}
        self._sinks[STDERR] = (
            self._sinks[STDOUT] if self.is_joined else self._open(STDERR, "stderr")
        )

    def _open(self, fd: int, name: str) -> FileSink:
        sink = FileSink(self._scope, name)
        sink.open_descriptor(fd)
        return sink

    async def write(self, fd: int, data: bytes) -> None:
        """Returns once `data` is written. If any write has failed, it raises that error."""
        sink = self._sinks[fd]
        try:
            if data and self._error is None:
                sink.write(data)
                if sink.is_busy:
                    await self._drain(sink)
        except BrokenPipeError as error:
            self._error = error
        except OSError as error:
            self._error = Failure(f"cannot write the output: {os.strerror(error.errno or 0)}")
        self.raise_any_error()

    async def _drain(self, sink: FileSink) -> None:
        await self._scope.until(lambda: not sink.is_busy or self._longest_wait is not None)
        if not await self._scope.until(lambda: not sink.is_busy, self._longest_wait):
            sink.close()

    def raise_any_error(self) -> None:
        if self._error is not None:
            raise self._error

    def limit_waits(self, seconds: float) -> None:
        """From now on, gives up on a stream if one write to it takes longer than this."""
        self._longest_wait = seconds
        self._scope.notify()
