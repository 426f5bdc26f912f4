"""Our ends of a child's pipes: non-blocking, and watched by one party at a time."""

from __future__ import annotations

import errno
import os

from .._kernel import fds
from .._loops.interface import Callback
from .._loops.scope import Scope

CHUNK = 64 * 1024


class Pipe:
    writes = False
    is_terminal = False

    def __init__(self, scope: Scope, fd: fds.Fd) -> None:
        self.scope = scope
        self.fd = fd
        self.is_watched = False

    @property
    def is_open(self) -> bool:
        return self.fd.number >= 0

    def watch(self, callback: Callback) -> None:
        if not self.is_watched:
            self.scope.loop.watch(self.fd.number, callback, self, self.writes)
            self.is_watched = True

    def unwatch(self) -> None:
        if self.is_watched:
            self.is_watched = False
            self.scope.loop.unwatch(self.fd.number)

    def fail(self, error: BaseException) -> None:
        """The pipe stays open, since a cut input must not pass for a whole one."""
        self.unwatch()
        self.scope.fail(error)

    def close(self) -> None:
        if self.fd.number >= 0:
            self.unwatch()
            self.fd.close()
            self.scope.notify()

    def check_lendable(self, option: str) -> None:
        if not self.is_open or self.is_watched:
            raise ValueError(
                f"the stream for {option} is closed, in use, or given to another child"
            )

    def lend(self) -> fds.Fd:
        """Gives the descriptor up for another child, which expects it to block."""
        lent = self.fd.moved()
        os.set_blocking(lent.number, True)
        return lent

    def take_back(self, fd: fds.Fd) -> None:
        """Undoes `lend`, for a child that did not start."""
        os.set_blocking(fd.number, False)
        self.fd = fd


class Input(Pipe):
    """The child's stdin."""

    writes = True

    def write(self, data: memoryview) -> int:
        """Returns how much fitted, which may be 0. Raises `BrokenPipeError` with no reader."""
        if self.fd.number < 0:
            raise BrokenPipeError(errno.EPIPE, os.strerror(errno.EPIPE))
        return fds.write(self.fd.number, data)

    async def until_room(self, scope: Scope) -> None:
        """Waits until more can be written, or the pipe is closed."""
        self.watch(self._on_room)
        try:
            await scope.until(lambda: not self.is_watched)
        finally:
            self.unwatch()

    def _on_room(self) -> None:
        self.unwatch()
        self.scope.notify()

    def end_marker(self) -> bytes:
        """What to write last, for the child to see the end of its input."""
        return b""

    def stay_ended(self) -> None:
        """After the marker: every further read of the child's sees the end."""
        self.close()
