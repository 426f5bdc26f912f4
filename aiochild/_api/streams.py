"""A child's pipes as anyio byte streams."""

from __future__ import annotations

import codecs
import re
import time
from collections.abc import AsyncIterator, Iterator
from contextlib import contextmanager
from typing import Any, Literal, overload

import anyio
from anyio.abc import ByteReceiveStream, ByteSendStream

from .._io.feed import as_bytes
from .._io.lines import MAX_LINE, LineSplitter, LineTooLong, check_line_ends
from .._io.output import Output
from .._io.pipes import CHUNK, Input, Pipe
from .._io.search import REACH, Search
from .._io.unread import Unread
from .._loops.current import current_loop
from .._model import checks
from .._model.messages import with_tail

_FIRST_STEP = 1024


def _check_loop(pipe: Pipe) -> None:
    if pipe.is_open and current_loop().native is not pipe.monitor.loop.native:
        raise RuntimeError("this stream belongs to another event loop")


class InputStream(ByteSendStream):
    """A child's stdin."""

    _is_busy = False

    def __init__(self, pipe: Input) -> None:
        self._pipe = pipe

    async def send(self, item: bytes | bytearray | memoryview) -> None:
        """Returns once the kernel has it all. If cancelled, a part may have been sent."""
        if (rest := as_bytes(item)) is None:
            raise TypeError(f"send() takes bytes, not {type(item).__name__}")
        pipe = self._pipe
        if self._is_busy or pipe.is_watched:
            raise anyio.BusyResourceError("writing to")
        _check_loop(pipe)
        self._is_busy = True
        try:
            await current_loop().checkpoint()
            while True:
                if not pipe.is_open:
                    raise anyio.ClosedResourceError
                try:
                    rest = rest[pipe.write(rest) :]
                except OSError as error:
                    raise anyio.BrokenResourceError("the child has closed its stdin") from error
                if not rest:
                    return
                await pipe.until_room()
        finally:
            self._is_busy = False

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


class OutputStream(ByteReceiveStream):
    """A child's stdout or stderr. It is buffered, and a cancelled read loses nothing."""

    _is_closed = False
    _unread: Unread

    def __init__(self, pipe: Output) -> None:
        self._pipe = pipe
        self._splitter: LineSplitter | None = None

    @contextmanager
    def _in_use(self) -> Iterator[None]:
        if self._pipe.is_being_read():
            raise anyio.BusyResourceError("reading from")
        if self._is_closed:
            raise anyio.ClosedResourceError
        _check_loop(self._pipe)
        self._unread = unread = self._pipe.unread()
        unread.begin_reading()
        try:
            yield
        finally:
            unread.is_in_use = False
            unread.update()

    async def _begin(self) -> bytearray:
        await current_loop().checkpoint()
        return self._unread.everything()

    async def _fill(self, timeout: float | None = None) -> bool:
        """Adds to the buffer. Returns False at the end, and after `timeout`."""
        pipe, unread = self._pipe, self._unread
        size = len(unread.data)
        if pipe.is_open and not (pipe.targets or pipe.is_hurried) and pipe.pump():
            await pipe.monitor.loop.share()
            if len(unread.data) > size:
                return True

        def is_closed() -> bool:
            return not pipe.is_open or pipe.is_hurried or pipe.is_left_to_targets

        unread.is_wanted = True
        try:
            unread.update()
            await pipe.monitor.until_within(lambda: len(unread.data) > size or is_closed(), timeout)
        finally:
            unread.is_wanted = False
        if len(unread.data) > size:
            return True
        if is_closed() and (self._is_closed or pipe.is_hurried or not pipe.ended):
            raise anyio.ClosedResourceError
        return False

    def _take(self, size: int, skip: int = 0) -> bytes:
        buffer = self._unread.data
        with memoryview(buffer) as view:
            data = view[:size].tobytes()
        del buffer[: size + skip]
        return data

    async def receive(self, max_bytes: int = CHUNK) -> bytes:
        """Some bytes. Raises `anyio.EndOfStream` at the end."""
        checks.integer("max_bytes", max_bytes, 1)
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
        checks.integer("nbytes", nbytes, 0)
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
        checks.integer("max_bytes", max_bytes, 0)
        with self._in_use():
            buffer, start = await self._begin(), 0
            while (position := buffer.find(delimiter, start, max_bytes + len(delimiter))) < 0:
                start = max(0, len(buffer) - len(delimiter) + 1)
                if start > max_bytes:
                    raise anyio.DelimiterNotFound(max_bytes)
                if not await self._fill():
                    raise anyio.IncompleteRead
            return self._take(position, len(delimiter))

    # ---- Patterns

    @overload
    async def expect(
        self, pattern: str | re.Pattern[str], *, timeout: float | None = ..., max_bytes: int = ...
    ) -> re.Match[str]: ...
    @overload
    async def expect(
        self,
        pattern: bytes | re.Pattern[bytes],
        *,
        timeout: float | None = ...,
        max_bytes: int = ...,
    ) -> re.Match[bytes]: ...
    async def expect(
        self, pattern: Any, *, timeout: float | None = None, max_bytes: int = MAX_LINE
    ) -> re.Match[Any]:
        """Reads up to the end of a match for a literal or a compiled pattern. Text is UTF-8.

        `match.string[:match.start()]` is what came before. Raises `TimeoutError`,
        `anyio.IncompleteRead` at the end, and `anyio.DelimiterNotFound` past `max_bytes`.
        They all keep what came.
        """
        search, timeout = Search(pattern), checks.timeout("timeout", timeout)
        checks.integer("max_bytes", max_bytes, 0)
        deadline = None if timeout is None else time.monotonic() + timeout
        with self._in_use():
            buffer = await self._begin()
            fed, step, may_wait = 0, _FIRST_STEP, True
            while True:
                # In growing steps, or each of many short matches would scan the whole buffer.
                is_hit = search.feed(buffer[fed : fed + step])
                fed, step = min(fed + step, len(buffer)), min(2 * step, CHUNK)
                if is_hit and (match := self._take_match(search.pattern, fed + REACH, max_bytes)):
                    return match
                if fed > max_bytes + search.reach:
                    raise anyio.DelimiterNotFound(max_bytes)
                if fed == len(buffer):
                    left = None if deadline is None else max(0, deadline - time.monotonic())
                    if not may_wait or not await self._fill(left):
                        break
                    may_wait = left != 0
            if match := self._take_match(search.pattern, fed, max_bytes):  # It may be a long one.
                return match
            error: Exception = anyio.IncompleteRead()
            message = f"the stream ended before {pattern!r}"
            if not self._pipe.ended:
                error, message = TimeoutError(), f"{pattern!r} did not come within {timeout:g} s"
            error.args = (with_tail(message, "output", buffer),)
            raise error

    def _take_match(self, pattern: re.Pattern[Any], size: int, most: int) -> re.Match[Any] | None:
        """Looks in the first `size` bytes, and in the rest too if their end may have mattered."""
        buffer, is_text = self._unread.data, isinstance(pattern.pattern, str)
        string: Any = bytes(buffer[:size])
        if is_text:
            is_all = self._pipe.ended and size >= len(buffer)
            string = codecs.utf_8_decode(string, "surrogateescape", is_all)[0]
        if (match := pattern.search(string)) is None:
            return None
        if match.end() >= len(string) - 1 and size < len(buffer):
            return self._take_match(pattern, len(buffer), most)
        start, end = match.span()
        if is_text:
            start, end = (
                len(string[:at].encode("utf-8", "surrogateescape")) for at in (start, end)
            )
        if start > most:
            raise anyio.DelimiterNotFound(most)
        del buffer[:end]
        return match

    # ---- Lines

    @overload
    def lines(
        self,
        text: Literal[False] = False,
        keepends: bool = False,
        *,
        max_bytes: int = ...,
        line_ends: str = ...,
    ) -> AsyncIterator[bytes]: ...
    @overload
    def lines(
        self,
        text: Literal[True],
        keepends: bool = False,
        *,
        max_bytes: int = ...,
        line_ends: str = ...,
    ) -> AsyncIterator[str]: ...
    def lines(
        self,
        text: bool = False,
        keepends: bool = False,
        *,
        max_bytes: int = MAX_LINE,
        line_ends: str = "\n",
    ) -> AsyncIterator[Any]:
        """Each line, and an unterminated last one. Any one of `line_ends` ends a line."""
        ends, most = (
            check_line_ends("line_ends", line_ends),
            checks.integer("max_bytes", max_bytes, 0),
        )
        if self._splitter is None or self._splitter.settings != (ends, keepends, most):
            self._splitter = LineSplitter(ends, text=False, keepends=keepends, most=most)
        return _LineIterator(self, self._splitter, text)

    async def _split_more(self, splitter: LineSplitter) -> None:
        """Until the splitter has a line, or the stream has ended."""
        most = splitter.settings[2]
        with self._in_use():
            await current_loop().checkpoint()
            unread = self._unread
            if unread.splitter is not splitter:
                unread.everything()
                unread.splitter = splitter
            while not splitter.ready:
                try:
                    if not unread.data and not await self._fill():
                        return splitter.finish()
                    splitter.feed(piece := bytes(unread.data[: min(most + 1, CHUNK)]))
                except LineTooLong:
                    raise anyio.DelimiterNotFound(most) from None
                del unread.data[: len(piece)]

    async def aclose(self) -> None:
        """If the child writes again, it gets SIGPIPE, unless the output has other targets."""
        if not self._is_closed and not self._pipe.is_being_read():
            self._pipe.unread().everything().clear()
        self._is_closed = True
        self._pipe.leave_to_targets()
        await current_loop().checkpoint()


class _LineIterator(AsyncIterator[Any]):
    """Not a generator, which a cancellation would finish for good."""

    def __init__(self, stream: OutputStream, splitter: LineSplitter, text: bool) -> None:
        self._stream = stream
        self._splitter = splitter
        self._ready = splitter.ready
        self._text = text

    async def __anext__(self) -> Any:
        if not self._ready:
            await self._stream._split_more(self._splitter)
            if not self._ready:
                raise StopAsyncIteration
        line = self._ready.pop()
        return line.decode("utf-8", "surrogateescape") if self._text else line
