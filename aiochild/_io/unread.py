"""The sinks that hold output until a stream's reader takes it."""

from __future__ import annotations

from .._loops.monitor import Monitor
from .._loops.reactor import Timer
from .capture import gap
from .lines import LineSplitter
from .sink import Sink

_READER_PATIENCE = 1.0


class Unread(Sink):
    """What was not taken is in `splitter`, and after that in `data`.

    It reads ahead by `room` bytes, and further only while `is_wanted`.
    """

    splitter: LineSplitter | None = None
    is_in_use = False  # A read is under way, and counts on what `data` holds.
    is_wanted = False
    dropped = _written = 0
    skips_lf = False  # An LF that comes next ends a line that has been taken.

    def __init__(self, monitor: Monitor, room: int) -> None:
        self.data = bytearray()
        self._monitor = monitor
        self._room = room
        self.is_full = not room

    def write(self, chunk: bytes) -> None:
        self.data += chunk
        self._written += len(chunk)
        if self.skips_lf:
            self._skip_lf()
            if not self.data:
                return
        was_wanted, self.is_wanted = self.is_wanted, False
        self.is_full = len(self.data) >= self._room
        if was_wanted:
            self._monitor.notify()

    def everything(self) -> bytearray:
        """`data`, with all that the splitter had put back in front."""
        if self.splitter is not None:
            if self.splitter.awaits_lf():
                self._skip_lf()
            self.data[:0] = self.splitter.give_back()
        return self.data

    def _skip_lf(self) -> None:
        self.skips_lf = not self.data
        if self.data.startswith(b"\n"):
            del self.data[0]

    def begin_reading(self) -> None:
        self.is_in_use = True

    def update(self) -> None:
        """After a change to `data` or `is_wanted`."""
        if self.is_wanted or len(self.data) < self._room:
            self._make_room()
        elif not self.is_full:
            self.is_full = True
            if self.on_room is not None:
                self.on_room()

    def progress(self) -> object:
        """A value that changes whenever the reader takes something."""
        split = 0 if self.splitter is None else len(self.splitter.ready)
        return self._written - self.dropped - len(self.data), split


class Recent(Unread):
    """For a service, which must not freeze: once nobody reads, the oldest output gives way."""

    _timer: Timer | None = None
    _last_progress: object = None
    _told = 0  # of what was dropped

    def begin_reading(self) -> None:
        """A reader that comes back sees where output is missing."""
        super().begin_reading()
        if self.dropped > self._told:
            self.data[:0] = gap(self.dropped - self._told).encode()
            self._told = self.dropped

    def write(self, chunk: bytes) -> None:
        super().write(chunk)
        if self.is_full and self._timer is None:
            self._look_at_reader()

    def update(self) -> None:
        super().update()
        if self.is_full and self._timer is None:
            self._look_at_reader()

    def _look_at_reader(self) -> None:
        self._timer = None
        if not self.is_full:
            return
        if self.is_in_use or self.progress() != self._last_progress:
            monitor = self._monitor
            self._timer = monitor.loop.later(_READER_PATIENCE, self._look_at_reader, monitor)
        else:
            excess = max(0, len(self.everything()) - self._room // 2)
            del self.data[:excess]
            self.dropped += excess
            self._make_room()
        self._last_progress = self.progress()

    def close(self) -> None:
        super().close()
        if self._timer is not None:
            self._monitor.loop.cancel(self._timer)
