"""The sink that copies output to a descriptor or a path, and never waits for it."""

from __future__ import annotations

import errno
import os
import stat
from collections import deque

from .._kernel import fds
from .._loops.reactor import Timer
from .._loops.scope import Scope
from .pipes import Input
from .sink import BACKLOG, Sink, target_error

_FIFO_PAUSE = 0.02
_NO_WAITING = os.O_WRONLY | os.O_NONBLOCK | os.O_NOCTTY
# What fits without waiting, once a descriptor that blocks says that it has room.
_SURE_TO_FIT = 4096
_SURE_TO_FIT_A_TERMINAL = 64


class FileSink(Sink):
    _pipe: Input | None = None  # None while a FIFO has no reader
    _timer: Timer | None = None
    _most: int | None = None  # at a time, where the descriptor blocks
    _has_ended = _is_closed = False

    def __init__(self, scope: Scope, option: str) -> None:
        self._scope = scope
        self._option = option
        self._name = option  # of the target, for errors
        self._chunks: deque[memoryview] = deque()
        self._backlog = 0

    def open_path(self, path: bytes, flags: int, umask: int | None) -> None:
        self._name = os.fsdecode(path)
        is_new = umask is not None and not os.path.lexists(path)
        try:
            fd = fds.with_room(fds.for_writing, path, flags | _NO_WAITING)
        except OSError as error:
            if error.errno == errno.ENXIO and stat.S_ISFIFO(os.stat(path).st_mode):
                self._timer = self._scope.later(
                    _FIFO_PAUSE, lambda: self.open_path(path, flags, umask)
                )
                return
            why = f"{error.strerror} (cannot open the file for {self._option})"
            raise OSError(error.errno, why, self._name) from None
        self._pipe = Input(self._scope, fd)
        if is_new and umask is not None:
            os.fchmod(fd.number, 0o666 & ~umask)
        self._flush()

    def open_descriptor(self, number: int) -> None:
        """Others share a descriptor's flags, so only an open of our own can be non-blocking."""
        self._name = f"descriptor {number}"
        mode, is_terminal = os.fstat(number).st_mode, os.isatty(number)
        fd = None
        if stat.S_ISFIFO(mode) or (is_terminal and not _is_a_master(number)):
            try:
                fd = fds.for_writing(f"/proc/self/fd/{number}", _NO_WAITING)
            except OSError:
                pass
        if fd is None and (is_terminal or stat.S_ISFIFO(mode) or stat.S_ISSOCK(mode)):
            self._most = _SURE_TO_FIT_A_TERMINAL if is_terminal else _SURE_TO_FIT
        self._pipe = Input(self._scope, fd or fds.duplicate(number))

    def write(self, chunk: bytes) -> None:
        if not self._is_closed:
            self._chunks.append(memoryview(chunk))
            self._backlog += len(chunk)
            self.is_busy, self.is_full = True, self.is_full or self._backlog > BACKLOG
            self._flush(announce=False)

    def end(self) -> None:
        self._has_ended = True
        self._flush(announce=False)

    def _on_ready(self) -> None:
        try:
            self._flush()
        except OSError as error:
            if self.on_error is None:
                raise
            self.on_error(error)

    def _flush(self, announce: bool = True) -> None:
        if (pipe := self._pipe) is None or self._is_closed:
            return
        chunks = self._chunks
        while chunks and (self._most is None or fds.is_ready(pipe.fd.number, write=True)):
            try:
                size = pipe.write(chunks[0][: self._most])
            except OSError as error:
                raise target_error(error, self._option, self._name) from None
            if not size:
                break
            self._backlog -= size
            chunks[0] = chunks[0][size:]
            if not chunks[0]:
                chunks.popleft()
        if chunks:
            pipe.watch(self._on_ready)
            return
        pipe.unwatch()
        self.is_busy = False
        if self._has_ended:
            pipe.close()
        self._make_room()
        if announce:
            self._scope.notify()

    def close(self) -> None:
        super().close()
        self._is_closed = True
        self._chunks.clear()
        if self._timer is not None:
            self._timer.cancel()
        if self._pipe is not None:
            self._pipe.close()


def _is_a_master(terminal: int) -> bool:
    """To open a pty's master again would make a new pty."""
    return os.fstat(terminal).st_rdev == os.makedev(5, 2)
