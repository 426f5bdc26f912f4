"""The sinks that call the user's code: a function for chunks or lines, or an object's `write`."""

from __future__ import annotations

import io
import os
from collections import deque
from collections.abc import Awaitable, Callable
from functools import partial
from typing import Any

from .._loops.reactor import Reactor
from .._loops.scope import Scope, Task
from .lines import Cutter, LineTooLong
from .sink import BACKLOG, Sink, target_error


class FunctionSink(Sink):
    """Calls a function with each chunk or line, in a task. Output waits as bytes, to stay small."""

    task: Task
    on_long_line: Callable[[], object] | None = None

    def __init__(self, scope: Scope, function: Callable[[Any], object], cutter: Cutter) -> None:
        self.cutter = cutter
        self._chunks: deque[bytes] = deque()  # An empty one is the end.
        self._backlog = 0
        self._has_ended = self._is_closed = False
        self.resume(scope, function)

    def write(self, chunk: bytes) -> None:
        if not self._is_closed:
            self._chunks.append(chunk)
            self._backlog += len(chunk)
            if not self._is_paused:
                self.is_busy, self.is_full = True, self.is_full or self._backlog > BACKLOG
                self._arrivals.notify()

    def end(self) -> None:
        if not self._has_ended:
            self._has_ended = True
            self.write(b"")

    def resume(self, scope: Scope, function: Callable[[Any], object]) -> None:
        self._is_paused = False
        self._arrivals = scope.nested()
        self.is_busy, self.is_full = (
            bool(self.cutter.ready or self._chunks),
            self._backlog > BACKLOG,
        )
        self.task = scope.start(partial(self._run, function))

    def pause(self) -> None:
        """Ends the task after the call that is under way. A call that is cancelled is repeated."""
        self._is_paused, self.is_busy, self.is_full = True, False, False
        self._arrivals.notify()

    def close(self) -> None:
        super().close()
        self._is_closed = self._is_paused = True
        self.on_long_line = None
        self._chunks.clear()
        self.task.cancel()

    def give_back(self) -> bytes:
        """The output that the function has not had yet, as the child wrote it."""
        return self.cutter.give_back(b"".join(self._chunks))

    async def _run(self, function: Callable[[Any], object]) -> None:
        try:
            await self._deliver(function)
        except Exception as error:
            if self.on_error is None:
                raise
            self.on_error(error)

    async def _deliver(self, function: Callable[[Any], object]) -> None:
        loop, ready = self._arrivals.loop, self.cutter.ready
        while not self._is_paused:
            if ready:
                outcome = function(ready[-1])
                if outcome is not None and isinstance(outcome, Awaitable):
                    await awaitable_on(loop, outcome)
                ready.pop()
                await loop.share()
            elif self._chunks:
                self._backlog -= len(chunk := self._chunks.popleft())
                self._cut_up(chunk)
                if self._backlog <= BACKLOG // 2:
                    self._make_room()
            else:
                self.is_busy = False
                if self._has_ended:
                    return
                self._arrivals.notify()
                await self._arrivals.until(lambda: self._chunks or self._is_paused)

    def _cut_up(self, chunk: bytes) -> None:
        try:
            self.cutter.feed(chunk)
        except LineTooLong:
            self._is_closed = self._has_ended = True
            self._chunks.clear()
            self._backlog = 0
            if self.on_long_line is not None:
                self.on_long_line()
        self.bad_end = self.cutter.bad_end


def awaitable_on(loop: Reactor, outcome: Awaitable[object]) -> Awaitable[object]:
    """Returns what a user's function returned, if this loop can await it."""
    if not loop.awaits_callbacks:
        getattr(outcome, "close", bool)()
        raise TypeError("run_sync() cannot await what a callback or a target returned")
    return outcome


class ObjectSink(FunctionSink):
    """Writes to an object that takes bytes or text, and may not say which."""

    def __init__(
        self, scope: Scope, stream: str, file: Any, encoding: str | None, errors: str
    ) -> None:
        super().__init__(scope, self._write, Cutter(None, errors))
        self._stream = stream
        self._file = file
        self._text = Cutter(encoding or "utf-8", errors)
        self._is_sure = isinstance(file, (io.TextIOBase, io.RawIOBase, io.BufferedIOBase))
        self._takes_text = isinstance(file, io.TextIOBase) if self._is_sure else bool(encoding)
        self._untaken = b""  # all that came while it was unsure

    def _cut_up(self, chunk: bytes) -> None:
        self.cutter.ready.append(chunk)  # The end too, which flushes the object.

    def _write(self, chunk: bytes) -> object:
        try:
            outcome = self._write_as_wanted(chunk)
            if not chunk and outcome is None and hasattr(self._file, "flush"):
                outcome = self._file.flush()
        except OSError as error:
            # An error in the kernel's words is the target's failure. Any other is the user's own.
            if error.errno is None or error.strerror != os.strerror(error.errno):
                raise
            name = str(getattr(self._file, "name", self._file))
            raise target_error(error, self._stream, name) from error
        return outcome

    def _write_as_wanted(self, chunk: bytes) -> object:
        self._untaken = b"" if self._is_sure else self._untaken + chunk
        piece: Any = chunk
        if self._takes_text:
            self._text.feed(chunk)
            self.bad_end = self._text.bad_end
            piece = self._text.ready.pop() if self._text.ready else ""
        if not piece:
            return None
        try:
            outcome = self._file.write(piece)
        except TypeError:
            if self._is_sure:
                raise
            self._is_sure, self._takes_text = True, not self._takes_text
            return self._write_as_wanted(self._untaken)
        self._is_sure = True
        while isinstance(piece, bytes) and type(outcome) is int and 0 < outcome < len(piece):
            outcome = self._file.write(piece := piece[outcome:])
        return outcome
