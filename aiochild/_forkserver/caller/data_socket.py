"""The caller's end of the socket on which a child gets its calls and answers them."""

from __future__ import annotations

import io
import os
from collections import deque
from collections.abc import Sequence

from ..._io.pipes import CHUNK, Pipe
from ..._kernel import fds, sockets
from ..._loops.scope import Scope
from ..protocol.wire import SIZE_BYTES


class DataSocket(Pipe):
    """Sends and receives in the background. Whole messages gather in `received`.

    A child reads all of a call before it answers, so the socket is watched in one direction at a
    time. A child that is gone causes no error here: its exit status tells what happened.
    """

    def __init__(self, scope: Scope, fd: fds.Fd) -> None:
        super().__init__(scope, fd)
        self.received: deque[bytes] = deque()
        self._unsent: deque[memoryview] = deque()
        self._was_left_unread = False
        self._size = b""  # of the next message, if a read ended within it
        self._body: io.BytesIO | None = None  # of the message that is arriving
        self._missing = 0  # from that body

    # ---- Sending

    def send(self, parts: Sequence[bytes]) -> None:
        if sum(map(len, parts)) <= CHUNK:  # Joining large parts would hold up the loop.
            parts = [b"".join(parts)]
        self._unsent.extend(map(memoryview, parts))
        if self.is_open:
            self._write()
        else:
            self.close()

    def _write(self) -> None:
        unsent = self._unsent
        try:
            unsent[0] = unsent[0][fds.write(self.fd.number, unsent[0]) :]
        except ConnectionError:
            self.close()
            return
        if not unsent[0]:
            unsent.popleft()
        if self.writes != bool(unsent):
            self.unwatch()
            self.writes = bool(unsent)
        self.watch(self._write if unsent else self._read)

    def was_left_unread(self) -> bool:
        """Closes the socket. True if the child surely did not read all that was sent."""
        self.close()
        return self._was_left_unread

    # ---- Receiving

    def catch_up(self) -> None:
        """Reads what has arrived, without waiting for the loop."""
        while self.is_open and self._read():
            pass

    def _read(self) -> bool:
        """Returns whether there may be more."""
        try:
            chunk = os.read(self.fd.number, CHUNK)
        except BlockingIOError:
            return False
        except ConnectionResetError:  # The child has closed its end with something unread.
            self._was_left_unread, chunk = True, b""
        if not chunk:
            self.close()
            return False
        try:
            self._split(chunk)
        except MemoryError:
            self.close()  # What follows could not be told from the start of a message.
            raise
        if self.received:
            self.scope.notify()
        return True

    def _split(self, chunk: bytes) -> None:
        while chunk:
            if self._body is None:
                chunk, self._size = self._size + chunk, b""
                if len(chunk) < SIZE_BYTES:
                    self._size = chunk
                    return
                self._body, self._missing = io.BytesIO(), int.from_bytes(chunk[:SIZE_BYTES])
                chunk = chunk[SIZE_BYTES:]
            part, chunk = chunk[: self._missing], chunk[self._missing :]
            self._missing -= self._body.write(part)
            if not self._missing:
                self.received.append(self._body.getvalue())  # which makes no copy
                self._body = None

    def close(self) -> None:
        if self._unsent or (self.is_open and sockets.has_unread(self.fd.number)):
            self._was_left_unread = True
        self._unsent.clear()
        self._body = None
        super().close()
