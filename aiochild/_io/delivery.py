"""The sinks that call the user's code: a function for chunks or lines, or an object's `write`."""

from __future__ import annotations

import codecs
import io
from collections import deque
from collections.abc import Awaitable, Callable
from typing import Any

from .._loops.monitor import Monitor, Task
from .lines import MAX_LINE, LineSplitter, LineTooLong
from .pipes import CHUNK
from .sink import Sink

_BACKLOG = 4 * CHUNK


class ChunkSink(Sink):
    """Calls a function with each chunk, in a task. Chunks wait as bytes, to stay small."""

    _has_ended = _is_closed = False

    def __init__(
        self, monitor: Monitor, function: Callable[[Any], object], encoding: str | None, errors: str
    ) -> None:
        self._monitor = monitor
        self._arrivals = Monitor(monitor.loop)  # A wait on `monitor` would take its errors.
        self._chunks: deque[bytes] = deque()  # An empty one is the end.
        self._backlog = 0
        self._ready: list[Any] = []  # the next one last
        self._decoder = None if encoding is None else codecs.getincrementaldecoder(encoding)(errors)
        self.resume(function)

    def write(self, chunk: bytes) -> None:
        if not self._is_closed:
            self._chunks.append(chunk)
            self._backlog += len(chunk)
            self.is_busy, self.is_full = True, self.is_full or self._backlog > _BACKLOG
            self._arrivals.notify()

    def end(self) -> None:
        if not self._has_ended:
            self._has_ended = True
            self.write(b"")

    def resume(self, function: Callable[[Any], object]) -> None:
        self._function, self.is_paused = function, False
        self.is_busy = bool(self._ready or self._chunks)
        self.task = Task(self._monitor, self._deliver)

    def pause(self) -> None:
        """Its task ends after the call that is under way. If that is cancelled, it is repeated."""
        self.is_paused = True
        self._arrivals.notify()

    def close(self) -> None:
        super().close()
        self._is_closed = self.is_paused = True
        self._chunks.clear()
        if self.task is not None:
            self.task.cancel()

    async def _deliver(self) -> None:
        loop, ready = self._monitor.loop, self._ready
        while not self.is_paused:
            if ready:
                outcome = self._function(ready[-1])
                if outcome is not None and isinstance(outcome, Awaitable):
                    await awaitable_here(self._monitor, outcome)
                ready.pop()
                await loop.share()
            elif self._chunks:
                self._backlog -= len(chunk := self._chunks.popleft())
                self._prepare(chunk)
                if self._backlog <= _BACKLOG // 2:
                    self._make_room()
            else:
                self.is_busy = False
                if self._has_ended:
                    return
                self._monitor.notify()
                await self._arrivals.until(lambda: self._chunks or self.is_paused)

    def _decode(self, chunk: bytes) -> Any:
        if (decoder := self._decoder) is None:
            return chunk
        try:
            return decoder.decode(chunk, final=not chunk)
        except UnicodeDecodeError as error:
            if chunk:
                raise
            self.bad_end = error.with_traceback(None)  # Why it ended may be the better error.
        decoder.reset()
        return "\ufffd"

    def _prepare(self, chunk: bytes) -> None:
        if piece := self._decode(chunk):
            self._ready.append(piece)


def awaitable_here(monitor: Monitor, outcome: Awaitable[object]) -> Awaitable[object]:
    if not monitor.loop.awaits_callbacks:
        getattr(outcome, "close", bool)()
        raise TypeError("run_sync() cannot await what a callback or a target returned")
    return outcome


class LineSink(ChunkSink):
    """Calls a function with each line."""

    on_long_line: Callable[[], object] | None = None

    def __init__(
        self,
        monitor: Monitor,
        function: Callable[[Any], object],
        encoding: str | None,
        errors: str,
        line_ends: str,
    ) -> None:
        super().__init__(monitor, function, encoding, errors)
        self.settings = encoding, errors, line_ends
        self._splitter = LineSplitter(line_ends, text=encoding is not None, most=MAX_LINE)
        self._ready = self._splitter.ready

    def _prepare(self, chunk: bytes) -> None:
        try:
            if chunk:
                self._splitter.feed(self._decode(chunk))
            elif rest := self._decode(chunk):
                self._splitter.feed(rest)
                self._chunks.append(b"")  # What is ready goes first.
            else:
                self._splitter.finish()
        except LineTooLong:
            self._is_closed = self._has_ended = True
            self._chunks.clear()
            self._backlog = 0
            if self.on_long_line is not None:
                self.on_long_line()

    def give_back(self) -> bytes:
        """What no function has had yet, as the child wrote it."""
        rest, encoding = self._splitter.give_back(), self.settings[0]
        if self._decoder is not None and encoding is not None:
            rest = rest.encode(encoding, self.settings[1]) + self._decoder.getstate()[0]
        return b"".join([rest, *self._chunks])

    def close(self) -> None:
        super().close()
        self.on_long_line = None


class ObjectSink(ChunkSink):
    """Writes to an object that takes bytes or text, and may not say which."""

    def __init__(self, monitor: Monitor, file: Any, encoding: str | None, errors: str) -> None:
        super().__init__(monitor, self._write, encoding or "utf-8", errors)
        self._file = file
        self._is_sure = isinstance(file, (io.TextIOBase, io.RawIOBase, io.BufferedIOBase))
        self._takes_text = isinstance(file, io.TextIOBase) if self._is_sure else bool(encoding)

    def _prepare(self, chunk: bytes) -> None:
        self._ready.append(chunk)

    def _write(self, chunk: bytes) -> object:
        assert self._decoder is not None
        state, outcome = self._decoder.getstate(), None
        if piece := self._decode(chunk) if self._takes_text else chunk:
            try:
                outcome = self._file.write(piece)
            except TypeError:
                if self._is_sure:
                    raise
                self._is_sure, self._takes_text = True, not self._takes_text
                self._decoder.setstate(state)
                return self._write(chunk)
            self._is_sure = True
            while isinstance(piece, bytes) and type(outcome) is int and 0 < outcome < len(piece):
                outcome = self._file.write(piece := piece[outcome:])
        if not chunk and outcome is None and hasattr(self._file, "flush"):
            outcome = self._file.flush()
        return outcome
