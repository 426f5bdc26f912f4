"""Our end of a child's data socket."""

from __future__ import annotations

import io

from ..._io.feed import Feeder
from ..._io.output import Output
from ..._io.pipes import Input
from ..._io.sink import Sink
from ..._kernel import fds
from ..._loops.monitor import Monitor
from ..protocol.wire import SIZE_BYTES


class _Inbox(Sink):
    """Splits what it is given into messages."""

    _missing = 0  # of the message that has begun

    def __init__(self, monitor: Monitor) -> None:
        self._monitor = monitor
        self._begun: io.BytesIO | None = None
        self._size = b""  # cut short by the end of a chunk
        self.messages: list[io.BytesIO] = []

    def write(self, chunk: bytes) -> None:
        while chunk:
            if self._begun is None:
                chunk, self._size = self._size + chunk, b""
                if len(chunk) < SIZE_BYTES:
                    self._size = chunk
                    break
                self._begun, self._missing = io.BytesIO(), int.from_bytes(chunk[:SIZE_BYTES])
                chunk = chunk[SIZE_BYTES:]
            part, chunk = chunk[: self._missing], chunk[self._missing :]
            self._missing -= self._begun.write(part)
            if not self._missing:
                self._begun.seek(0)
                self.messages.append(self._begun)
                self._begun = None
        if self.messages:
            self._monitor.notify()

    def close(self) -> None:
        self._begun = None


class DataSocket(Output):
    """Sends and receives in the background. Whole messages gather in `received`."""

    _rest: Input | None = None  # while what did not fit is on its way

    def __init__(self, monitor: Monitor, fd: fds.Fd) -> None:
        super().__init__(monitor, fd)
        self._inbox = _Inbox(monitor)
        self.received = self._inbox.messages

    def listen(self) -> None:
        self.add_target(self._inbox)

    def send(self, parts: list[bytes]) -> None:
        """The child must have read all that was sent before."""
        data = b"".join(parts)
        try:
            done = fds.write(self.fd.number, data) if self.is_open else len(data)
        except ConnectionError:
            return  # The child is gone, and its status will say why.
        if done < len(data):
            self._rest = Input(self.monitor, self.fd.dup())  # A descriptor has only one watch.
            Feeder(self._rest, memoryview(data)[done:], "", "")

    def pump(self) -> int:
        try:
            return super().pump()
        except ConnectionResetError:  # The child died, and left some of the call unread.
            self.close()
            return 0

    def catch_up(self) -> None:
        """Reads what a child that has exited left."""
        while self.is_open and self.pump():
            pass

    def close(self) -> None:
        if self._rest is not None:
            self._rest.close()
        self._inbox.close()
        super().close()
