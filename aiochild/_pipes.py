"""Our ends of a child's pipes: non-blocking, and watched by one party at a time."""

from __future__ import annotations

import errno
import fcntl
import os
from collections.abc import Callable
from typing import Protocol

from . import _hub
from ._kernel import fds
from ._kernel.native import ffi, lib
from ._loops import Loop, Timer

CHUNK = 64 * 1024
_LARGE_PIPE = 256 * 1024
_GROW_AFTER = 16  # full reads


class Pipe:
    writes = False
    is_terminal = False
    is_captured = False  # Somebody reads it to the end, and counts on getting all of it.
    _watch: Timer | None = None
    _callback: Callable[[], object] | None = None

    def __init__(self, loop: Loop, fd: fds.Fd) -> None:
        self.loop = loop
        self.fd = fd
        fcntl.fcntl(fd.number, fcntl.F_SETFL, os.O_NONBLOCK)

    @property
    def is_open(self) -> bool:
        return self.fd.number >= 0

    @property
    def is_watched(self) -> bool:
        return self._watch is not None

    def watch(self, callback: Callable[[], object]) -> None:
        """Calls back when ready, and once if the pipe is closed meanwhile."""
        if self._watch is not None:
            self.unwatch()
        if self.is_captured:
            self._watch = _hub.watch(self.loop, self.fd.number, callback)
        else:
            self._watch = self.loop.watch(self.fd.number, callback, write=self.writes)
        self._callback = callback

    def unwatch(self, only: Callable[[], object] | None = None) -> None:
        if self._watch is not None and (only is None or only == self._callback):
            watch, self._watch, self._callback = self._watch, None, None
            watch.cancel()

    def close(self) -> None:
        callback = self._callback
        self.unwatch()
        self.fd.close()
        if callback is not None:
            callback()

    def lend(self) -> fds.Fd:
        """Gives the descriptor up for another child, which expects it to block."""
        lent = self.fd.moved()
        os.set_blocking(lent.number, True)
        return lent

    def take_back(self, fd: fds.Fd) -> None:
        os.set_blocking(fd.number, False)
        self.fd = fd


class Holder(Protocol):
    def give_back(self) -> bytes: ...


class Reader(Pipe):
    """Bytes that were read but not consumed are in `holder`, and after those in `buffer`."""

    ended = False  # We have read the end of the file.
    cut = False  # It still had a writer when the time for that ran out.
    holder: Holder | None = None
    _size = CHUNK
    _full_reads = 0

    def __init__(self, loop: Loop, fd: fds.Fd) -> None:
        super().__init__(loop, fd)
        self.buffer = bytearray()

    def unconsumed(self) -> bytearray:
        """`buffer`, with all that the holder had put back in front."""
        if self.holder is not None:
            holder, self.holder = self.holder, None
            self.buffer[:0] = holder.give_back()
        return self.buffer

    def read(self) -> bytes | None:
        """None if there is nothing yet. At the end it closes, and returns b""."""
        if self.fd.number < 0:
            return b""
        try:
            data = os.read(self.fd.number, self._size)
        except BlockingIOError:
            return None
        except OSError as error:
            if error.errno != errno.EIO:  # how a terminal ends
                raise
            data = b""
        if not data:
            self.ended = True
            self.unwatch()
            self.fd.close()
        elif len(data) == CHUNK == self._size:
            self._grow()
        return data

    def _grow(self) -> None:
        # Only for bulk output: pipe memory is a per-user budget, shared with other programs.
        self._full_reads += 1
        if self._full_reads == _GROW_AFTER:
            try:
                self._size = fcntl.fcntl(self.fd.number, fcntl.F_SETPIPE_SZ, _LARGE_PIPE)
            except OSError:
                pass

    def close(self) -> None:
        if self.fd.number >= 0:
            self.cut = self.cut or self.is_captured
            super().close()

    def has_writer(self) -> bool:
        return self.fd.number >= 0 and not lib.ac_hung_up(self.fd.number)

    def capacity(self) -> int:
        """No less than the kernel can be holding for us."""
        return fcntl.fcntl(self.fd.number, fcntl.F_GETPIPE_SZ)

    def discard(self) -> None:
        """Drops all output from here on, so that a child that is ending cannot block on it."""
        if self.is_open:
            self.cut = self.cut or self.is_captured
            waiting = self._callback
            self.watch(self.read)
            if waiting is not None:
                waiting()


class Writer(Pipe):
    writes = True

    def write(self, data: memoryview) -> int:
        """Returns how much fitted, which may be 0. Raises `BrokenPipeError` with no reader."""
        if self.fd.number < 0:
            raise BrokenPipeError(errno.EPIPE, os.strerror(errno.EPIPE))
        with ffi.from_buffer(data) as pointer:
            result = lib.ac_write(self.fd.number, pointer, len(data))
        return 0 if result == -errno.EAGAIN else fds.checked(result)

    def end_marker(self) -> bytes:
        """What to write before `close`, for the child to see the end of its input."""
        return b""
