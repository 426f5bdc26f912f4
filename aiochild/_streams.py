"""A child's pipes as anyio byte streams."""

from __future__ import annotations

from collections.abc import AsyncIterator, Iterator
from contextlib import contextmanager
from typing import Any, Literal, overload

import anyio
from anyio.abc import ByteReceiveStream, ByteSendStream

from . import _checks as check
from ._capture import MAX_LINE
from ._feed import as_bytes
from ._loops import Flag, current_loop
from ._pipes import CHUNK, Pipe, Reader, Writer


class _Stream:
    _pipe: Pipe
    _busy = False

    @contextmanager
    def _in_use(self) -> Iterator[None]:
        if self._busy or self._pipe.is_watched:
            raise anyio.BusyResourceError("writing to" if self._pipe.writes else "reading from")
        if self._pipe.is_open and current_loop().native is not self._pipe.loop.native:
            raise RuntimeError("this stream belongs to another event loop")
        self._busy = True
        try:
            yield
        finally:
            self._busy = False

    async def _until_ready(self) -> None:
        pipe = self._pipe
        ready = Flag(pipe.loop)
        pipe.watch(ready.set)
        try:
            await ready.wait()
        finally:
            pipe.unwatch(ready.set)


class InputStream(_Stream, ByteSendStream):
    """A child's stdin."""

    _pipe: Writer

    def __init__(self, pipe: Writer) -> None:
        self._pipe = pipe

    async def send(self, item: bytes | bytearray | memoryview) -> None:
        """Returns once the kernel has it all. If cancelled, a part may have been sent."""
        if (rest := as_bytes(item)) is None:
            raise TypeError(f"send() takes bytes, not {type(item).__name__}")
        with self._in_use():
            await current_loop().checkpoint()
            while True:
                if not self._pipe.is_open:
                    raise anyio.ClosedResourceError
                try:
                    rest = rest[self._pipe.write(rest) :]
                except OSError as error:
                    raise anyio.BrokenResourceError("the child has closed its stdin") from error
                if not rest:
                    return
                await self._until_ready()

    async def aclose(self) -> None:
        """The child sees the end of its input."""
        try:
            if marker := self._pipe.end_marker():
                await self.send(marker)
        except (anyio.BrokenResourceError, anyio.BusyResourceError):
            pass
        finally:
            self._pipe.close()
        await current_loop().checkpoint()


class OutputStream(_Stream, ByteReceiveStream):
    """A child's stdout or stderr. It is buffered, and a cancelled read loses nothing."""

    _pipe: Reader
    _closed = False

    def __init__(self, pipe: Reader) -> None:
        self._pipe = pipe
        self._split = _SplitLines()

    async def _begin(self) -> bytearray:
        await current_loop().checkpoint()
        if self._closed:
            raise anyio.ClosedResourceError
        return self._pipe.unconsumed()

    async def _fill(self) -> bool:
        """Adds to the buffer. Returns False at the end."""
        pipe = self._pipe
        while not pipe.ended:
            if not pipe.is_open or pipe.is_watched:  # closed, or being drained as the child stops
                raise anyio.ClosedResourceError
            chunk = pipe.read()
            if chunk is None:
                await self._until_ready()
            elif chunk:
                pipe.buffer += chunk
                await pipe.loop.share()
                return True
        return False

    def _take(self, size: int, skip: int = 0) -> bytes:
        buffer = self._pipe.buffer
        with memoryview(buffer) as view:
            data = view[:size].tobytes()
        del buffer[: size + skip]
        return data

    async def receive(self, max_bytes: int = CHUNK) -> bytes:
        """Some bytes. Raises `anyio.EndOfStream` at the end."""
        check.integer("max_bytes", max_bytes, 1)
        with self._in_use():
            if not await self._begin() and not await self._fill():
                raise anyio.EndOfStream
            return self._take(max_bytes)

    async def read(self) -> bytes:
        """All that is left."""
        with self._in_use():
            buffer = await self._begin()
            while await self._fill():
                pass
            return self._take(len(buffer))

    async def receive_exactly(self, nbytes: int) -> bytes:
        """Raises `anyio.IncompleteRead` if the stream ends first, and keeps what came."""
        check.integer("nbytes", nbytes, 0)
        with self._in_use():
            buffer = await self._begin()
            while len(buffer) < nbytes:
                if not await self._fill():
                    raise anyio.IncompleteRead
            return self._take(nbytes)

    async def receive_until(self, delimiter: bytes, max_bytes: int = MAX_LINE) -> bytes:
        """What precedes `delimiter`, which is consumed too.

        Raises `anyio.IncompleteRead` at the end, and `anyio.DelimiterNotFound` past
        `max_bytes`. Both keep what came.
        """
        if not isinstance(delimiter, (bytes, bytearray)):
            raise TypeError(f"delimiter must be bytes, not {type(delimiter).__name__}")
        if not delimiter:
            raise ValueError("delimiter is empty")
        check.integer("max_bytes", max_bytes, 0)
        with self._in_use():
            await self._begin()
            if (position := await self._find(delimiter, max_bytes)) < 0:
                raise anyio.IncompleteRead
            return self._take(position, len(delimiter))

    async def _find(self, delimiter: bytes, max_bytes: int) -> int:
        """Where the delimiter is in the buffer, or -1 if the stream ends without one."""
        buffer, start = self._pipe.buffer, 0
        while (position := buffer.find(delimiter, start, max_bytes + len(delimiter))) < 0:
            start = max(0, len(buffer) - len(delimiter) + 1)
            if start > max_bytes:
                raise anyio.DelimiterNotFound(max_bytes)
            if not await self._fill():
                break
        return position

    @overload
    def lines(
        self, text: Literal[False] = False, keepends: bool = False, *, max_bytes: int = ...
    ) -> AsyncIterator[bytes]: ...
    @overload
    def lines(
        self, text: Literal[True], keepends: bool = False, *, max_bytes: int = ...
    ) -> AsyncIterator[str]: ...
    def lines(
        self, text: bool = False, keepends: bool = False, *, max_bytes: int = MAX_LINE
    ) -> AsyncIterator[Any]:
        """Each line, and an unterminated last one. Only "\\n" ends a line; `text` is UTF-8."""
        return _LineIterator(self, text, keepends, check.integer("max_bytes", max_bytes, 0))

    async def _split_more(self, max_bytes: int) -> bytes | None:
        """Refills `_split`; or returns the unterminated last line, which may be empty."""
        with self._in_use():
            buffer = await self._begin()
            if (first := await self._find(b"\n", max_bytes)) < 0:
                return self._take(len(buffer))
            # No line within this window can be too long.
            last = buffer.rfind(b"\n", first, first + 1 + min(max_bytes, CHUNK))
            self._split.lines += reversed(self._take(last, 1).split(b"\n"))
            self._pipe.holder = self._split
            return None

    async def aclose(self) -> None:
        """If the child writes again, it gets SIGPIPE."""
        self._closed = True
        self._pipe.unconsumed().clear()
        self._pipe.close()
        await current_loop().checkpoint()


class _SplitLines:
    """Whole lines that were cut ahead, the next one last. Any other read puts them back."""

    def __init__(self) -> None:
        self.lines: list[bytes] = []

    def give_back(self) -> bytes:
        data = b"\n".join([*reversed(self.lines), b""])
        self.lines.clear()
        return data


class _LineIterator(AsyncIterator[Any]):
    """Not a generator, which a cancellation would finish for good."""

    def __init__(self, stream: OutputStream, text: bool, keepends: bool, max_bytes: int) -> None:
        self._stream = stream
        self._lines = stream._split.lines
        self._text = text
        self._keepends = keepends
        self._max_bytes = max_bytes

    async def __anext__(self) -> Any:
        if self._lines or (line := await self._stream._split_more(self._max_bytes)) is None:
            line = self._lines.pop()
            if self._keepends:
                line += b"\n"
        elif not line:
            raise StopAsyncIteration
        return line.decode("utf-8", "surrogateescape") if self._text else line
