"""`stream`: a run whose output the caller iterates over as it comes."""

from __future__ import annotations

from collections import deque
from collections.abc import AsyncIterator, Callable
from types import TracebackType
from typing import Any, Generic, Literal, NamedTuple, Self, Unpack, overload

from .._engine.execution import Execution
from .._engine.results import undecoded_end
from .._engine.settings import RunOptions, Settings
from .._io.lines import Cutter, LineTooLong
from .._io.routes import Routes, Tee, as_tee, is_seen
from .._io.sink import BACKLOG, Sink
from .._loops.current import current_loop
from .._loops.interface import uninterrupted
from .._loops.scope import Scope
from .._model import checks
from .._model.command import Command, CommandLike, as_command
from .._model.result import Output, Result
from .child import on_start_of

_TAIL = 64 * 1024  # what the result keeps of each stream, by default


class Piece(NamedTuple, Generic[Output]):
    """A chunk or a line of output, and the stream that it came on."""

    stream: Literal["stdout", "stderr"]
    data: Output


@overload
def stream(
    command: CommandLike,
    *,
    lines: bool = False,
    text: Literal[False] = False,
    encoding: None = None,
    **options: Unpack[RunOptions],
) -> Streaming[bytes]: ...
@overload
def stream(
    command: CommandLike,
    *,
    lines: bool = False,
    text: Literal[True],
    encoding: str | None = None,
    **options: Unpack[RunOptions],
) -> Streaming[str]: ...
@overload
def stream(
    command: CommandLike,
    *,
    lines: bool = False,
    text: bool = False,
    encoding: str | None = None,
    **options: Unpack[RunOptions],
) -> Streaming[Any]: ...
def stream(command: CommandLike, *, lines: bool = False, **options: Any) -> Streaming[Any]:
    """Runs a command, and lets you iterate over its stdout and stderr in the order that they come.

    Use it with `async with`, and then `async for`. Each item has `stream`, which is "stdout" or
    "stderr", and `data`. A slow reader slows the child, and leaving the block early stops it.
    Afterwards `result` has the `Result`.

    Args:
        command: A `Command`, or a list of arguments.
        lines: Gives whole lines without their ends, in place of chunks.
        options: Those of `run`. The result keeps the last `max_output` bytes of each stream, by
            default 64 KiB.

    Raises:
        What `run` would: on entering if the child cannot start, and otherwise at the end of the
        iteration, after all the output.

    Example:
        async with stream(["make"], lines=True, text=True, timeout=600) as output:
            async for piece in output:
                print(piece.stream, piece.data)
        print(output.result.duration)
    """
    lines = checks.flag("lines", lines)
    line_ends = checks.line_ends("line_ends", options.get("line_ends", "\n")) if lines else None
    if lines and options.get("on_stdout") is None and options.get("on_stderr") is None:
        options.pop("line_ends", None)  # `Settings` allows it only for a callback.
    options.setdefault("max_output", _TAIL)
    settings = Settings(options)
    routes = settings.take_routes(options)
    if not is_seen(routes.stdout) and not is_seen(routes.stderr):
        raise ValueError("stream() needs output to read: stdout=PIPE or stderr=PIPE")
    settings.keep = settings.keep or "tail"
    return Streaming(as_command(command, options), routes, settings, line_ends)


class _Tap(Sink):
    """Puts one stream's chunks in the queue that both streams share."""

    def __init__(
        self, name: Literal["stdout", "stderr"], cutter: Cutter, put: Callable[[_Tap, bytes], None]
    ) -> None:
        self.name = name
        self.cutter = cutter
        self._put: Callable[[_Tap, bytes], None] | None = put
        self._backlog = 0

    def write(self, chunk: bytes) -> None:
        if self._put is not None:
            self._backlog += len(chunk)
            self.is_full = self.is_full or self._backlog > BACKLOG
            self._put(self, chunk)

    def end(self) -> None:
        self.write(b"")

    def cut_up(self, chunk: bytes) -> None:
        """For a chunk that has left the queue."""
        self._backlog -= len(chunk)
        if self._backlog <= BACKLOG // 2:
            self._make_room()
        self.cutter.feed(chunk)
        self.bad_end = self.cutter.bad_end

    def close(self) -> None:
        super().close()
        self._put = None


class Streaming(AsyncIterator[Piece[Output]]):
    """What `stream` gives. It may be entered once."""

    _scope: Scope
    _execution: Execution | None = None

    def __init__(
        self, command: Command, routes: Routes, settings: Settings, line_ends: str | None
    ) -> None:
        self._command = command
        self._routes = routes
        self._settings = settings
        self._line_ends = line_ends
        self._queue: deque[tuple[_Tap, bytes]] = deque()  # An empty chunk is a stream's end.
        self._tap: _Tap | None = None  # whose cutter has the next pieces
        self._result: Result[Output] | None = None
        self._is_closed = False

    @property
    def result(self) -> Result[Output]:
        """The `Result`, once the iteration has ended or the block has been left."""
        if self._result is None:
            raise RuntimeError("there is no result until the iteration ends or the block is left")
        return self._result

    @uninterrupted
    async def __aenter__(self) -> Self:
        if self._execution is not None:
            raise RuntimeError("a stream() can be entered only once")
        self._scope = scope = Scope(current_loop())
        self._execution = execution = Execution(scope, self._settings)
        on_start = on_start_of(scope, self._settings) or (lambda child: None)
        try:
            await execution.start([self._command], self._tapped_routes(), on_start)
            lifecycle = execution.stages[0].lifecycle
            if lifecycle.start_error is not None:
                raise lifecycle.start_error
            lifecycle.stop_on_error()
        except BaseException as error:
            await execution.aclose(error)
            raise
        return self

    def _tapped_routes(self) -> Routes:
        routes, settings = self._routes, self._settings

        def tapped(number: int, name: Literal["stdout", "stderr"]) -> Any:
            if not is_seen(route := getattr(routes, name)):
                return route
            cutter = Cutter(settings.encoding, settings.errors, self._line_ends)
            tee: Tee = as_tee(number, route)
            return tee._replace(targets=(*tee.targets, _Tap(name, cutter, self._put)))

        return routes._replace(stdout=tapped(1, "stdout"), stderr=tapped(2, "stderr"))

    def _put(self, tap: _Tap, chunk: bytes) -> None:
        self._queue.append((tap, chunk))
        self._scope.notify()

    async def __anext__(self) -> Piece[Output]:
        if (execution := self._execution) is None:
            raise RuntimeError("iterate inside the block: `async with stream(...) as output:`")
        await self._scope.loop.share()
        try:
            piece = await self._next_piece(execution)
        except Exception as error:  # A cancellation loses nothing, and leaves the child running.
            await self._close(execution, error)
            raise
        if piece is not None:
            return piece
        if not self._is_closed:
            await self._close(execution, None)
            self._check(execution)
        raise StopAsyncIteration

    async def _next_piece(self, execution: Execution) -> Piece[Output] | None:
        """Returns None at the end of the output, and once any task has left the block."""
        while not self._is_closed:
            if self._tap is not None and self._tap.cutter.ready:
                return Piece(self._tap.name, self._tap.cutter.ready.pop())
            await self._scope.until(lambda: self._queue or self._is_closed or execution.is_done())
            if not self._queue:
                break
            self._cut_up_next(execution)
        return None

    def _check(self, execution: Execution) -> None:
        """The result is only a tail, but the reader got it all, so a bad end still counts."""
        result, outputs = execution.checked(execution.result()), execution.stages[0].stdio.outputs
        is_whole = result.ok and not any(output.is_cut for output in outputs)
        if is_whole and (bad_end := undecoded_end(execution.stages)) is not None:
            raise bad_end

    def _cut_up_next(self, execution: Execution) -> None:
        self._tap, chunk = self._queue.popleft()
        try:
            self._tap.cut_up(chunk)
        except LineTooLong:
            self._tap.close()
            self._queue = deque(each for each in self._queue if each[0] is not self._tap)
            execution.on_long_line(execution.stages[0].lifecycle)

    @uninterrupted
    async def __aexit__(
        self,
        kind: type[BaseException] | None,
        error: BaseException | None,
        trace: TracebackType | None,
    ) -> None:
        if self._execution is not None and self._result is None:
            await self._close(self._execution, error)

    async def _close(self, execution: Execution, cause: BaseException | None) -> None:
        self._is_closed = True
        self._scope.notify()
        try:
            await execution.aclose(cause)
        finally:
            self._queue.clear()
            self._result = execution.result(has_failed=True)
