"""Writes `input` to a child, and then ends its stdin."""

from __future__ import annotations

import codecs
import sys
from collections.abc import AsyncIterable, AsyncIterator, Callable, Iterable, Iterator
from typing import Any, TypeAlias

from .._loops.scope import Scope, Task
from .output import Output, Reader, State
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
    """Joins the items of a source that is all there. Any other's item may be awaited at once."""
    if (
        hasattr(source, "read")
        and getattr(source, "seekable", bool)()
        and _iterates_as_it_reads(type(source))
    ):
        return iter(lambda: source.read(CHUNK) or None, None)
    if type(source) not in (list, tuple):
        return source  # type: ignore[no-any-return]
    return _joined(source)


def _iterates_as_it_reads(kind: type) -> bool:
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


class ServiceOutput(AsyncIterator[bytes]):
    """A service's output as the input of another child.

    It consumes the service's buffer as any reader does. So a child that stalls or exits does the
    service no harm, and a child that falls behind gets a marker where output gave way.
    """

    def __init__(self, scope: Scope, output: Output) -> None:
        if output.scope.loop is not scope.loop:
            raise ValueError("the stream for stdin is a service's, which another loop reads")
        if output.reader is not Reader.NOBODY or output.state not in (State.OPEN, State.ENDED):
            raise ValueError("the stream for stdin is closed, in use, or given to another child")
        self.has_gap = False  # The child has missed some of the output.
        self._output: Output | None = output
        self._arrivals = output.scope.nested()
        output.begin_reading(Reader.FEED)

    async def __anext__(self) -> bytes:
        while (output := self._output) is not None:
            if output.buffer.readable:
                return output.take(CHUNK)
            self.has_gap = self.has_gap or bool(output.buffer.omitted)
            if not await output.fill(self._arrivals):
                self.has_gap = self.has_gap or output.is_cut or output.state is not State.ENDED
                break
        raise StopAsyncIteration

    def close(self) -> None:
        """Hands the stream back to the service's other readers."""
        output, self._output = self._output, None
        if output is not None:
            output.end_reading()


class Feeder:
    """Writes one source to one pipe. It is the child's, so it outlasts a cancelled `collect`.

    Data given whole needs only callbacks. An iterable gets a task, since it is user code.
    """

    task: Task | None = None
    _has_text = _is_stopped = False

    def __init__(self, pipe: Input, source: Any, encoding: str, errors: str) -> None:
        self.source = source
        self._pipe = pipe
        self._sent = pipe.scope.nested()
        self._rest = memoryview(b"")
        self._then: Callable[[], object] = self._sent.notify
        if (whole := as_bytes(source)) is not None:
            self._send(whole, self._end)
        else:
            self._encoder = codecs.getincrementalencoder(encoding)(errors)
            self.task = pipe.scope.start(self._pull)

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
