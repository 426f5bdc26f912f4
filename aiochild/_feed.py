"""Writes `input` to a child, and then closes its stdin."""

from __future__ import annotations

import codecs
from collections.abc import AsyncIterable, Callable, Iterable
from typing import Any, TypeAlias

from ._loops import Condition, Task
from ._pipes import Writer

Chunk: TypeAlias = "bytes | bytearray | memoryview | str"
Input: TypeAlias = "Chunk | Iterable[Chunk] | AsyncIterable[Chunk]"


def as_bytes(data: Any) -> memoryview | None:
    """A flat view of anything with the buffer protocol, or None."""
    try:
        view = memoryview(data)
    except TypeError:
        return None
    return view.cast("B") if view.c_contiguous and view.nbytes else memoryview(view.tobytes())


class Feeder:
    """Belongs to the child, not to a call: a cancelled `collect` does not interrupt it.

    Data given whole needs only callbacks. An iterable gets a task, since it is user code.
    """

    task: Task | None = None
    _has_text = False

    def __init__(
        self, changed: Condition, pipe: Writer, source: Any, encoding: str, errors: str
    ) -> None:
        self.source = source
        self._changed = changed
        self._pipe = pipe
        self._rest = memoryview(b"")
        self._then: Callable[[], object] = changed.notify
        self._stopped = False
        if (whole := as_bytes(source)) is not None:
            self._send(whole, self._end)
        else:
            self._encoder = codecs.getincrementalencoder(encoding)(errors)
            self.task = changed.loop.start_task(self._pull, changed.notify)

    def cancel(self) -> None:
        if not self._stopped:
            self._stopped = True
            self._rest = memoryview(b"")
            self._then = self._changed.notify
            self._pipe.unwatch()
            if self.task is not None:
                self.task.cancel()

    def _send(self, data: memoryview, then: Callable[[], object]) -> None:
        self._rest, self._then = data, then
        self._write()

    def _write(self) -> None:
        try:
            if self._rest:
                self._rest = self._rest[self._pipe.write(self._rest) :]
        except OSError:  # A child need not read all of its input.
            self.cancel()
            self._pipe.close()
            return
        if not self._rest:
            self._rest = memoryview(b"")  # Even an empty view keeps a bytearray from resizing.
            self._pipe.unwatch()
            then, self._then = self._then, self._changed.notify
            then()
        elif not self._pipe.is_watched:
            self._pipe.watch(self._write)

    def _end(self) -> None:
        self._send(memoryview(self._pipe.end_marker()), self._pipe.close)

    async def _pull(self) -> None:
        # If the source raises, stdin stays open: a cut input must not pass for a whole one.
        if isinstance(self.source, AsyncIterable):
            async for chunk in self.source:
                if not await self._pass_on(chunk):
                    return
        else:
            for chunk in self.source:
                if not await self._pass_on(chunk):
                    return
        if not self._has_text or await self._pass_on(self._encoder.encode("", final=True)):
            self._end()

    async def _pass_on(self, chunk: object) -> bool:
        if isinstance(chunk, str):
            self._has_text = True
            chunk = self._encoder.encode(chunk)
        if (data := as_bytes(chunk)) is None:
            raise TypeError(f"input must yield bytes or str, not {type(chunk).__name__}")
        if not self._stopped:
            self._send(data, self._changed.notify)
            del data
            await self._changed.until(lambda: not self._rest)
            await self._changed.loop.share()
        return not self._stopped
