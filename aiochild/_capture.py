"""Keeps what a child writes to one stream, and hands its lines to a callback."""

from __future__ import annotations

import codecs
import inspect
import io
from collections import deque
from collections.abc import Callable
from typing import Any

from ._kernel.fds import is_readable
from ._loops import Condition, Task
from ._pipes import CHUNK, Reader

MAX_LINE = 64 * 2**20
_BACKLOG = 4 * CHUNK


class LineTooLong(Exception):
    """Internal: it becomes `OutputLimitExceeded`."""


class Lines:
    """Cuts chunks into lines, as late as it can, so that a backlog stays small."""

    def __init__(self, encoding: str | None, errors: str) -> None:
        self.backlog = 0  # bytes not yet cut
        self._chunks: deque[bytes] = deque()
        self._ready: deque[Any] = deque()
        self._partial: list[Any] = []
        self._partial_size = 0
        self._decoder = None if encoding is None else codecs.getincrementaldecoder(encoding)(errors)
        self._newline: Any = b"\n" if encoding is None else "\n"

    def add(self, chunk: bytes) -> None:
        """An empty chunk is the end."""
        self._chunks.append(chunk)
        self.backlog += len(chunk)

    def has_work(self) -> bool:
        return bool(self._ready or self._chunks)

    def next(self) -> Any:
        """The next whole line without its newline, or None."""
        while not self._ready and self._chunks:
            self._cut(self._chunks.popleft())
        return self._ready.popleft() if self._ready else None

    def _cut(self, chunk: bytes) -> None:
        self.backlog -= len(chunk)
        piece = chunk if self._decoder is None else self._decoder.decode(chunk, final=not chunk)
        first, *others = piece.split(self._newline)
        self._partial.append(first)
        self._partial_size += len(first)
        if self._partial_size > MAX_LINE:
            raise LineTooLong
        if others or (not chunk and self._partial_size):
            self._ready.append(first[:0].join(self._partial))
            self._partial = [others.pop()] if others else []
            self._partial_size = sum(map(len, self._partial))
            self._ready.extend(others)


class Capture:
    """It stays with the pipe between calls, so that a cancelled `collect` loses nothing."""

    pump: Task | None = None
    overflowed = False  # past the limit, with no callback: the child has to be stopped
    dropped = False  # some output is not kept
    ended = False
    on_output: Callable[[], object] | None = None

    _lines: Lines | None = None
    _limit: int | None = None
    _active = False

    def __init__(self, changed: Condition, pipe: Reader) -> None:
        self.pipe = pipe
        self._changed = changed
        self._data = io.BytesIO()  # It grows in place, and getvalue() does not copy.

    @classmethod
    def of(cls, changed: Condition, pipe: Reader) -> Capture:
        if isinstance(pipe.holder, Capture):
            return pipe.holder
        capture = cls(changed, pipe)
        if pipe.holder is not None or pipe.buffer:
            capture._data.write(pipe.unconsumed())
            pipe.buffer.clear()
        pipe.holder = capture
        return capture

    def give_back(self) -> bytes:
        return self._data.getvalue()

    def resume(
        self,
        limit: int | None,
        callback: Callable[[Any], object] | None,
        encoding: str | None,
        errors: str,
    ) -> None:
        self._limit = limit
        self._active = self.pipe.is_captured = True
        self.pump = None
        if callback is None:
            self._lines = None
            self._enforce_limit()
        else:
            if self._lines is None:
                self._lines = Lines(encoding, errors)
                if earlier := self._data.getvalue():
                    self._lines.add(earlier)
                if self.ended:
                    self._lines.add(b"")
            lines, changed = self._lines, self._changed
            self.pump = changed.loop.start_task(lambda: self._pump(lines, callback), changed.notify)
        self._read_on()

    def pause(self) -> None:
        self._active = self.pipe.is_captured = False
        self.on_output = None
        self.pipe.unwatch()
        if self.pump is not None:
            self.pump.cancel()

    def mute(self) -> None:
        """Goes on reading, with no more callbacks."""
        if self._lines is not None:
            self._lines = None
            self._active = False
            self._read_on()

    def has_unread(self) -> bool:
        return self.pipe.is_open and is_readable(self.pipe.fd.number)

    @property
    def is_held_back(self) -> bool:
        """Whether we have stopped reading, because the callback is behind."""
        return not self.ended and not self.pipe.is_watched

    def _on_ready(self) -> None:
        chunk = self.pipe.read()
        if chunk is None:
            return
        if not chunk:
            self._end()
        else:
            self._keep(chunk)
            if self.on_output is not None:
                self.on_output()
            if self._lines is None and not self.overflowed:
                return
            if self._lines is not None and self._lines.backlog > _BACKLOG:
                self.pipe.unwatch()
        self._changed.notify()

    def _keep(self, chunk: bytes) -> None:
        if self._lines is not None:
            self._lines.add(chunk)
        if not self.overflowed:
            self._data.write(chunk)
            self._enforce_limit()

    def _enforce_limit(self) -> None:
        limit, size = self._limit, self._data.tell()
        if limit is None or size <= limit:
            return
        self.dropped = True
        if self._lines is None:
            self.overflowed = True
            self._data.truncate(self._data.seek(limit))
        elif size > limit + limit // 4:  # in steps, or every chunk would move the whole tail
            self._keep_tail(limit)

    def _keep_tail(self, limit: int) -> None:
        with self._data.getbuffer() as view:
            view[:limit] = view[len(view) - limit :]
        self._data.truncate(self._data.seek(limit))

    def _end(self) -> None:
        if not self.ended:
            self.ended = True
            if self._lines is not None:
                self._lines.add(b"")

    def cut(self) -> None:
        """Takes what is in the pipe now, and waits for no more."""
        pipe = self.pipe
        if pipe.is_open:
            pipe.cut = pipe.cut or pipe.has_writer()
            room = pipe.capacity()
            while room > 0 and (chunk := pipe.read()):
                self._keep(chunk)
                room -= len(chunk)
            pipe.is_captured = False
            pipe.unwatch()
            pipe.close()
        self._end()

    def value(self) -> bytes:
        if self._limit is not None and self._data.tell() > self._limit:
            self._keep_tail(self._limit)
        return self._data.getvalue()

    async def _pump(self, lines: Lines, callback: Callable[[Any], object]) -> None:
        loop = self._changed.loop
        while self._active:
            line = lines.next()
            if self.is_held_back and lines.backlog <= _BACKLOG // 2:
                self._read_on()
            if line is not None:
                outcome = callback(line)
                if outcome is not None and inspect.isawaitable(outcome):
                    await outcome
                await loop.share()
            elif self.ended:
                if not lines.has_work():
                    return
            else:
                await self._changed.until(lines.has_work)

    def _read_on(self) -> None:
        if self.pipe.is_open:
            self.pipe.watch(self._on_ready)
        else:
            self._end()
        if self.on_output is not None:
            self.on_output()  # The silence was ours, not the child's.
