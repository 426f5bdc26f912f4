"""Writes `input` to a child, and then ends its stdin."""

from __future__ import annotations

import codecs
import sys
from collections.abc import AsyncIterable, Callable, Iterable, Iterator
from typing import Any, TypeAlias

from .._loops.monitor import Monitor, Task
from .pipes import CHUNK, Input

Chunk: TypeAlias = bytes | bytearray | memoryview | str
Source: TypeAlias = Chunk | Iterable[Chunk] | AsyncIterable[Chunk]

_BATCH = 1024  # items of a list


def as_bytes(data: Any) -> memoryview | None:
    """A flat view of anything with the buffer protocol, or None."""
    try:
        view = memoryview(data)
    except TypeError:
        return None
    return view.cast("B") if view.c_contiguous and view.nbytes else memoryview(view.tobytes())


def blocks_of(file: Any) -> Iterator[Chunk]:
    """`read1` returns what has come, where `read` would wait for more."""
    read = file.read1 if hasattr(type(file), "read1") else file.read  # A proxy's is another's.
    while block := read(CHUNK):
        yield block


def _in_large_pieces(source: Any) -> Iterable[Any]:
    """Only what is all there already: any other item may be what the child is waiting for."""
    if hasattr(source, "read") and getattr(source, "seekable", bool)() and _is_plain(type(source)):
        return iter(lambda: source.read(CHUNK) or None, None)
    if type(source) not in (list, tuple):
        return source  # type: ignore[no-any-return]
    return _joined(source)


def _is_plain(kind: type) -> bool:
    """Whether to iterate over such a file gives what to read it does."""
    return all(
        base.__module__.partition(".")[0] in sys.stdlib_module_names
        for base in kind.__mro__
        if not vars(base).keys().isdisjoint(("__iter__", "__next__", "readline"))
    )


def _joined(items: Any) -> Iterator[Any]:
    for start in range(0, len(items), _BATCH):
        batch = items[start : start + _BATCH]
        if set(map(type, batch)) in ({str}, {bytes}) and sum(map(len, batch)) <= 16 * CHUNK:
            yield batch[0][:0].join(batch)
        else:
            yield from batch


class Feeder:
    """Belongs to the child, not to a call: a cancelled `collect` does not interrupt it.

    Data given whole needs only callbacks. An iterable gets a task, since it is user code.
    """

    task: Task | None = None
    _has_text = _is_stopped = False

    def __init__(self, pipe: Input, source: Any, encoding: str, errors: str) -> None:
        self.source = source
        self._pipe = pipe
        self._sent = Monitor(pipe.monitor.loop)  # A wait on the child's would take its errors.
        self._rest = memoryview(b"")
        self._then: Callable[[], object] = self._sent.notify
        if (whole := as_bytes(source)) is not None:
            self._send(whole, self._end)
        else:
            self._encoder = codecs.getincrementalencoder(encoding)(errors)
            self.task = Task(pipe.monitor, self._pull)

    def cancel(self) -> None:
        if not self._is_stopped:
            self._is_stopped = True
            self._rest = memoryview(b"")
            self._then = self._sent.notify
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
        if self._rest:
            self._pipe.watch(self._write)
        else:
            self._rest = memoryview(b"")  # Even an empty view keeps a bytearray from resizing.
            self._pipe.unwatch()
            then, self._then = self._then, self._sent.notify
            then()

    def _end(self) -> None:
        self._send(memoryview(self._pipe.end_marker()), self._pipe.stay_ended)

    async def _pull(self) -> None:
        # If the source raises, stdin stays open: a cut input must not pass for a whole one.
        if isinstance(self.source, AsyncIterable):
            async for chunk in self.source:
                if not await self._pass_on(chunk):
                    return
        else:
            for chunk in _in_large_pieces(self.source):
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
        if not self._is_stopped:
            self._send(data, self._sent.notify)
            del data
            await self._sent.until(lambda: not self._rest)
            await self._sent.loop.share()
        return not self._is_stopped
