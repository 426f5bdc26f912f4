"""Unbuffered writes to the standard streams, which we share and so must not reconfigure."""

from __future__ import annotations

import os
import select
import stat
import sys
from contextlib import suppress

from .._model.messages import printable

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
    """Whether it was when we started, so that it is now a plug."""
    return not os.get_inheritable(fd)


def is_pipe(fd: int) -> bool:
    mode = os.fstat(fd).st_mode
    return stat.S_ISFIFO(mode) or stat.S_ISSOCK(mode)


def streams_are_joined() -> bool:
    return not (is_closed(STDOUT) or is_closed(STDERR)) and os.path.sameopenfile(STDOUT, STDERR)


def line(text: str) -> bytes:
    """One line of our own, whatever `text` holds and whatever the locale."""
    return printable(text).encode(sys.getfilesystemencoding(), "backslashreplace") + b"\n"


def complain(message: str, *, wait: bool = True) -> None:
    """Without `wait`, the message is dropped if stderr is full."""
    with suppress(OSError):
        if wait or has_room(STDERR):
            write(STDERR, line(f"aiochild: {message}"))
