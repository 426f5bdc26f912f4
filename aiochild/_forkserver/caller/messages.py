"""Our end of a child's data socket."""

from __future__ import annotations

import io
from collections import deque

from ..._io.output import Output
from ..._io.pipes import CHUNK, Input
from ..._io.sink import Sink
from ..._kernel import fds, sockets
from ..._loops.scope import Scope
from ..protocol.wire import SIZE_BYTES


class _Inbox(Sink):
    """Splits what it is given into messages."""

    _missing = 0  # of the message that has begun

    def __init__(self, scope: Scope) -> None:
        self._scope = scope
        self._begun: io.BytesIO | None = None
        self._size = b""  # cut short by the end of a chunk
        self.messages: list[bytes] = []

    def write(self, chunk: bytes) -> None:
        if self._begun is not None:
            part, chunk = chunk[: self._missing], chunk[self._missing :]
            self._missing -= self._begun.write(part)
            if self._missing:
                return
            self.messages.append(self._begun.getvalue())  # which makes no copy
            self._begun = None
        chunk = self._size + chunk
        while (have := len(chunk)) >= SIZE_BYTES:
            end = SIZE_BYTES + int.from_bytes(chunk[:SIZE_BYTES])
            part, chunk = chunk[SIZE_BYTES:end], chunk[end:]
            if end <= have:
                self.messages.append(part)
            else:
                self._begun, self._missing = io.BytesIO(), end - have
                self._begun.write(part)
        self._size = chunk
        if self.messages:
            self._scope.notify()

    def close(self) -> None:
        self._begun = None


class _Outbox(Input):
    """Writes the parts that did not fit at once, and then closes."""

    is_done = False

    def __init__(self, scope: Scope, fd: fds.Fd, parts: list[memoryview]) -> None:
        super().__init__(scope, fd)
        self._parts = deque(parts)

    def write_some(self) -> None:
        parts = self._parts
        try:
            rest = parts[0] = parts[0][self.write(parts[0]) :]
        except ConnectionError:
            self.close()
            return
        if not rest:
            parts.popleft()
        if not parts:
            self.is_done = True
            self.close()

    def close(self) -> None:
        self._parts.clear()
        super().close()


class DataSocket(Output):
    """Sends and receives in the background. Whole messages gather in `received`."""

    _outbox: _Outbox | None = None
    _was_unheard = False

    def __init__(self, scope: Scope, fd: fds.Fd) -> None:
        super().__init__(scope, fd, is_piped=False)
        self._inbox = _Inbox(scope)
        self.received = self._inbox.messages

    def listen(self) -> None:
        self.add_targets([self._inbox])

    def send(self, parts: list[bytes]) -> None:
        """The child must have read all that was sent before. If it is gone, its status tells."""
        if sum(map(len, parts)) <= CHUNK:  # To join large parts would hold the loop up.
            parts = [b"".join(parts)]
        try:
            if (number := self.fd.number) < 0:
                raise BrokenPipeError
            done = sockets.send(number, parts[0])
        except BlockingIOError:
            done = 0
        except ConnectionError:
            self._was_unheard = True
            return
        if done < len(parts[0]) or len(parts) > 1:
            rest = [memoryview(part) for part in parts]
            rest[0] = rest[0][done:]
            self._outbox = _Outbox(self.scope, self.fd.dup(), rest)  # One watch a descriptor.
            self._outbox.watch(self._outbox.write_some)

    def pump(self) -> int:
        try:
            return super().pump()
        except ConnectionResetError:  # The child died, and left some of the call unread.
            self._was_unheard = True
            self.close()
            return 0

    def was_left_unread(self) -> bool:
        """Whether a child that has ended surely did not read all that was sent."""
        if self._was_unheard or (self._outbox is not None and not self._outbox.is_done):
            return True
        if self.is_open and sockets.has_unread(self.fd.number):  # A fork holds the other end,
            return True
        self.catch_up()  # or did until just now.
        return self._was_unheard

    def catch_up(self) -> None:
        """Reads what a child that has exited left."""
        while self.is_open and self.pump():
            pass

    def close(self) -> None:
        if self._outbox is not None:
            self._outbox.close()
        self._inbox.close()
        super().close()
