"""A child's pipes as anyio byte streams."""

from __future__ import annotations

import codecs
import math
import re
import time
from collections.abc import AsyncIterator, Iterator
from contextlib import contextmanager
from typing import Any, Literal, overload

from anyio import (
    BrokenResourceError,
    BusyResourceError,
    ClosedResourceError,
    DelimiterNotFound,
    EndOfStream,
    IncompleteRead,
)
from anyio.abc import ByteReceiveStream, ByteSendStream

from .._io.feed import as_bytes
from .._io.lines import MAX_LINE, LineSplitter, LineTooLong
from .._io.output import Output, Reader, State
from .._io.pipes import CHUNK, Input, Pipe
from .._io.search import REACH, Search, SearchTooSlow
from .._loops.current import current_loop
from .._loops.scope import Scope
from .._model import checks
from .._model.messages import with_tail

_FIRST_STEP = 1024
_LAST_SEARCH = 0.25  # what a slow pattern gets past the timeout, for output that came in time


def _check_loop(pipe: Pipe) -> None:
    if pipe.is_open and current_loop().native is not pipe.scope.loop.native:
        raise RuntimeError("this stream belongs to another event loop")


class InputStream(ByteSendStream):
    """A child's stdin, as `Child.stdin` gives it. One task at a time may use it.

    Example:
        await child.stdin.send(b"quit\\n")
        await child.stdin.aclose()
    """

    def __init__(self, scope: Scope, pipe: Input) -> None:
        self._scope = scope
        self._pipe = pipe
        self._is_busy = False

    async def send(self, item: bytes | bytearray | memoryview) -> None:
        """Returns once the kernel has all of `item`. If cancelled, it may have sent a part.

        Raises:
            anyio.BrokenResourceError: The child has closed its stdin.
            anyio.ClosedResourceError: This stream is closed.
            anyio.BusyResourceError: Another task is sending.
        """
        if (rest := as_bytes(item)) is None:
            raise TypeError(f"send() takes bytes, not {type(item).__name__}")
        pipe = self._pipe
        if self._is_busy or pipe.is_watched:
            raise BusyResourceError("writing to")
        _check_loop(pipe)
        self._is_busy = True
        try:
            await current_loop().checkpoint()
            while True:
                if not pipe.is_open:
                    raise ClosedResourceError
                try:
                    rest = rest[pipe.write(rest) :]
                except OSError as error:
                    raise BrokenResourceError("the child has closed its stdin") from error
                if not rest:
                    return
                await pipe.until_room(self._scope)
        finally:
            self._is_busy = False

    async def aclose(self) -> None:
        """Closes the stream, so that the child sees the end of its input."""
        try:
            if marker := self._pipe.end_marker():
                await self.send(marker)
        except (BrokenResourceError, BusyResourceError):
            pass
        finally:
            self._pipe.close()
        await current_loop().checkpoint()


class OutputStream(ByteReceiveStream):
    """A child's stdout or stderr, as `Child.stdout` gives it.

    It is buffered, and a read that is cancelled or fails loses nothing. Each read raises
    `anyio.BusyResourceError` if another task is reading, and `anyio.ClosedResourceError` once the
    stream is closed.

    Example:
        async for line in child.stdout.lines(text=True):
            print(line)
    """

    def __init__(self, scope: Scope, pipe: Output) -> None:
        self._scope = scope
        self._pipe = pipe
        self._buffer = pipe.buffer
        self._is_closed = False
        self._batch = _Batch()

    @contextmanager
    def _reading(self) -> Iterator[None]:
        if self._is_closed or self._pipe.reader is Reader.FEED:
            raise ClosedResourceError
        if self._pipe.reader is not Reader.NOBODY:
            raise BusyResourceError("reading from")
        _check_loop(self._pipe)
        self._pipe.begin_reading(Reader.STREAM)
        try:
            yield
        finally:
            self._pipe.end_reading()

    async def _fill(self, timeout: float | None = None) -> bool:
        """Makes more readable. Returns False at the end of the stream, and after `timeout`."""
        if await self._pipe.fill(self._scope, timeout):
            return True
        if self._is_closed or self._pipe.state not in (State.OPEN, State.ENDED):
            raise ClosedResourceError
        return False

    async def receive(self, max_bytes: int = CHUNK) -> bytes:
        """Returns up to `max_bytes` once there are any. At the end, raises `anyio.EndOfStream`."""
        checks.integer("max_bytes", max_bytes, 1)
        with self._reading():
            await current_loop().checkpoint()
            if not self._buffer.readable and not await self._fill():
                raise EndOfStream
            return self._buffer.take(max_bytes)

    async def read(self) -> bytes:
        """Returns all that is left, once the stream has ended."""
        with self._reading():
            await current_loop().checkpoint()
            while await self._fill():
                pass
            return self._buffer.take(len(self._buffer))

    async def receive_exactly(self, nbytes: int) -> bytes:
        """Returns `nbytes` bytes. Raises `anyio.IncompleteRead` if the stream ends first."""
        checks.integer("nbytes", nbytes, 0)
        with self._reading():
            await current_loop().checkpoint()
            while self._buffer.readable < nbytes:
                if not await self._fill():
                    raise IncompleteRead
            return self._buffer.take(nbytes)

    async def receive_until(self, delimiter: bytes, max_bytes: int = MAX_LINE) -> bytes:
        """Returns what precedes `delimiter`, and consumes the delimiter too.

        Raises:
            anyio.IncompleteRead: The stream ended first.
            anyio.DelimiterNotFound: More than `max_bytes` came first.
        """
        if not isinstance(delimiter, (bytes, bytearray)):
            raise TypeError(f"delimiter must be bytes, not {type(delimiter).__name__}")
        if not delimiter:
            raise ValueError("delimiter is empty")
        checks.integer("max_bytes", max_bytes, 0)
        buffer, start = self._buffer, 0
        with self._reading():
            await current_loop().checkpoint()
            while (position := buffer.find(delimiter, start, max_bytes + len(delimiter))) < 0:
                start = max(0, buffer.readable - len(delimiter) + 1)
                if start > max_bytes:
                    raise DelimiterNotFound(max_bytes)
                if not await self._fill():
                    raise IncompleteRead
            data = buffer.take(position)
            buffer.skip(len(delimiter))
            return data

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
        """Reads up to the end of the first match, and returns that `re.Match`.

        `match.string[:match.start()]` is what came before the match.

        Args:
            pattern: A literal or a compiled pattern, of bytes or of text. Text is read as UTF-8.
            timeout: The seconds to wait.
            max_bytes: The most that may precede the match.

        Raises:
            TimeoutError: `timeout` passed. The message shows the last output.
            anyio.IncompleteRead: The stream ended first.
            anyio.DelimiterNotFound: More than `max_bytes` came first.

        Example:
            match = await child.stdout.expect(re.compile(r"port (\\d+)\\n"), timeout=5)
        """
        search, timeout = Search(current_loop(), pattern), checks.timeout("timeout", timeout)
        checks.integer("max_bytes", max_bytes, 0)
        deadline = math.inf if timeout is None else time.monotonic() + timeout
        search.deadline = deadline + _LAST_SEARCH
        with self._reading():
            await current_loop().checkpoint()
            try:
                if match := await self._first_match(search, deadline, max_bytes):
                    return match
                is_at_end = self._pipe.state is State.ENDED
            except SearchTooSlow:
                is_at_end = False
            if is_at_end:
                raise self._with_output(IncompleteRead(), f"the stream ended before {pattern!r}")
            raise self._with_output(
                TimeoutError(), f"{pattern!r} did not come within {timeout:g} s"
            )

    def _with_output(self, error: Exception, message: str) -> Exception:
        error.args = (with_tail(message, "output", self._buffer.peek(0, len(self._buffer))),)
        return error

    async def _first_match(
        self, search: Search, deadline: float, most: int
    ) -> re.Match[Any] | None:
        buffer, fed, step, may_wait = self._buffer, 0, _FIRST_STEP, True
        while True:
            # In growing steps, or each of many short matches would scan the whole buffer.
            piece = buffer.peek(fed, min(fed + step, buffer.readable))
            fed, step = fed + len(piece), min(2 * step, CHUNK)
            if await search.feed(piece) and (
                match := await self._take_match(search, search.searched_from, fed + REACH, most)
            ):
                return match
            if fed > most + search.reach:
                raise DelimiterNotFound(most)
            if fed == buffer.readable:
                left = max(0, deadline - time.monotonic())
                if not may_wait or not await self._fill(None if left == math.inf else left):
                    break
                may_wait = left > 0
        # A match that is longer than the search's reach, or that needs the end of the stream.
        return await self._take_match(search, 0, fed, most)

    async def _take_match(
        self, search: Search, start: int, size: int, most: int
    ) -> re.Match[Any] | None:
        """Looks in the first `size` bytes from `start`, and further if either edge mattered."""
        buffer, is_text = self._buffer, isinstance(search.pattern.pattern, str)
        string: Any = buffer.peek(0, size := min(size, buffer.readable))
        if is_text:
            is_all = self._pipe.state is State.ENDED and size == len(buffer)
            string = codecs.utf_8_decode(string, "surrogateescape", is_all)[0]
        if (match := await search.find(string, start)) is None:
            return None
        if match.start() == start > 0 and not search.is_literal:
            return await self._take_match(search, 0, size, most)
        if match.end() >= len(string) - 1 and size < buffer.readable:
            return await self._take_match(search, match.start(), buffer.readable, most)
        first, last = match.span()
        if is_text:
            first, last = (len(string[:at].encode(errors="surrogateescape")) for at in match.span())
        if first > most:
            raise DelimiterNotFound(most)
        buffer.skip(last)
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
        """Iterates over the lines, and an unterminated last one too.

        Args:
            text: Gives `str`, read as UTF-8, in place of bytes.
            keepends: Leaves each line's end on it.
            max_bytes: A longer line raises `anyio.DelimiterNotFound`.
            line_ends: Any one of these characters ends a line. CR LF counts once if both are here.
        """
        ends = checks.line_ends("line_ends", line_ends)
        style = ends, keepends, checks.integer("max_bytes", max_bytes, 0)
        if self._batch.style != style:
            self._batch = _Batch(style)
        return _LineIterator(self, self._batch, text)

    async def _find_lines(self, batch: _Batch) -> None:
        """Fills the batch with the lines at the front of the buffer. At the end there are none."""
        buffer, (ends, keepends, most) = self._buffer, batch.style
        splitter, fed = LineSplitter(ends, text=False, keepends=keepends, most=most), 0
        with self._reading():
            await current_loop().checkpoint()
            try:
                while not splitter.ready:
                    if not buffer.readable and buffer.show_gap() and "\n" in ends:
                        buffer.skip_lf()  # No line is unfinished, so the marker need end none.
                    if fed == buffer.readable and not await self._fill():
                        splitter.finish()
                        break
                    piece = buffer.peek(fed, min(fed + min(most + 1, CHUNK), buffer.readable))
                    splitter.feed(piece)
                    fed += len(piece)
            except LineTooLong:
                raise DelimiterNotFound(most) from None
            buffer.revision += 1
            batch.lines, batch.sizes = splitter.ready, splitter.sizes()
            batch.revision, batch.awaits_lf = buffer.revision, splitter.awaits_lf

    async def aclose(self) -> None:
        """Closes our end. If the child writes again it gets SIGPIPE, unless there are targets."""
        self._is_closed = True
        if self._pipe.reader is Reader.NOBODY:
            self._pipe.begin_reading(Reader.NOBODY)
            self._buffer.skip(self._buffer.readable)
        if self._pipe.reader is not Reader.FEED:
            self._pipe.stop_buffering()
        await current_loop().checkpoint()


class _Batch:
    """The lines that were found at the front of the buffer, which still holds their bytes."""

    def __init__(self, style: tuple[str, bool, int] = ("", False, 0)) -> None:
        self.style = style
        self.lines: list[bytes] = []  # the next one last
        self.sizes: list[int] = []  # what each takes up in the buffer
        self.revision = -1  # They stand while the buffer has this one.
        self.awaits_lf = False  # The last ends in a CR, which an LF may yet follow.


class _LineIterator(AsyncIterator[Any]):
    """Not a generator, which a cancellation would finish for good."""

    def __init__(self, stream: OutputStream, batch: _Batch, text: bool) -> None:
        self._stream = stream
        self._buffer = stream._buffer
        self._batch = batch
        self._text = text

    async def __anext__(self) -> Any:
        batch, buffer = self._batch, self._buffer
        if not batch.lines or batch.revision != buffer.revision:
            await self._stream._find_lines(batch)
            if not batch.lines:
                raise StopAsyncIteration
        line = batch.lines.pop()
        buffer.consumed += batch.sizes.pop()
        if batch.awaits_lf and not batch.lines:
            buffer.skip_lf()
        return line.decode("utf-8", "surrogateescape") if self._text else line
