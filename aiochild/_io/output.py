"""A child's stdout or stderr: one buffer that readers consume from, and targets beside it."""

from __future__ import annotations

import enum
import errno
import fcntl
import os
from collections.abc import Iterable
from operator import attrgetter

from .._kernel import fds
from .._loops.interface import Callback
from .._loops.reactor import Timer
from .._loops.scope import Scope
from .buffer import Buffer
from .capture import Capture, Keep
from .delivery import FunctionSink
from .pipes import CHUNK, Pipe
from .sink import Sink

# Pipe memory is a budget that all of a user's programs share, so only bulk output gets more.
_LARGE_PIPE = 256 * 1024
_FULL_READS_TO_GROW = 16

# A service must not freeze. Its oldest output gives way once the buffer holds this much, and its
# reader has consumed nothing for this long.
SERVICE_BUFFER = 16 * 2**20
READER_TIME = 1.0

_IS_FULL, _IS_BUSY = attrgetter("is_full"), attrgetter("is_busy")


class State(enum.Enum):
    OPEN = enum.auto()  # Chunks go to the buffer and the targets, and the slowest sets the pace.
    FORWARDING = enum.auto()  # They go to the targets alone.
    DRAINING = enum.auto()  # So too, but a full target is dropped: the child is being stopped.
    ENDED = enum.auto()  # The pipe is closed, and the buffer got all that came through it.
    CLOSED = enum.auto()  # The pipe is closed, and the buffer did not get the end.


class Reader(enum.Enum):
    """Who is using the buffer."""

    NOBODY = enum.auto()
    STREAM = enum.auto()  # one call of a method of the `OutputStream`
    CALL = enum.auto()  # `run` or `collect`, which keeps the bytes for its `Result`
    FEED = enum.auto()  # another child, which has this service's output as its stdin


class Output(Pipe):
    """Reads the pipe while the buffer is wanted and every target has room."""

    def __init__(self, scope: Scope, fd: fds.Fd, *, is_piped: bool = True) -> None:
        """`is_piped` says that the caller asked for `PIPE`, so that the buffer is in use."""
        super().__init__(scope, fd)
        self.is_piped = is_piped
        self.state = State.OPEN if is_piped else State.FORWARDING
        self.reader = Reader.NOBODY
        self.buffer = Buffer()
        self.targets: list[Sink] = []
        self.capture: Capture | None = None  # of the latest call, unless a stream has read since
        self.lines: FunctionSink | None = (
            None  # that call's callback, which is paused once it is over
        )
        self.sinks: list[Sink] = []  # the targets, and `lines`
        self.size = 0  # of all that was read
        self.is_cut = False  # Some output did not reach a call or a target that wanted it.
        self.on_output: Callback | None = None  # after a read, and when we stop holding it back
        self.on_overflow: Callback | None = None
        self._read_ahead = 0  # how much the buffer takes with nobody asking
        self._wanted = 0  # how much a waiting reader needs it to hold
        self._read_size, self._full_reads = CHUNK, 0
        self._dropper: _Dropper | None = None

    # ---- Facts

    @property
    def is_a_services(self) -> bool:
        return self._dropper is not None

    def has_writer(self) -> bool:
        return self.is_open and not fds.has_hung_up(self.fd.number)

    def is_silent(self) -> bool:
        """False if the child has written more, or could not because we hold it back."""
        return not self.is_open or (self.is_watched and not fds.is_ready(self.fd.number))

    def is_busy(self) -> bool:
        """Whether a sink has yet to pass something on."""
        return any(map(_IS_BUSY, self.sinks))

    def is_in_a_target(self) -> bool:
        """Whether the calling task is one that passes this output to a function of the user's."""
        return any(isinstance(each, FunctionSink) and each.task.is_current for each in self.targets)

    def is_truncated(self) -> bool:
        is_past_limit = self.capture is not None and len(self.buffer) > self.capture.limit
        return self.is_cut or self.buffer.has_lost or is_past_limit

    def value(self, encoding: str | None, errors: str) -> bytes | str | None:
        """The buffer as a `Result` has it. The buffer keeps it."""
        if not self.is_piped:
            return None
        capture = self.capture or Capture(self.buffer, None, None)
        capture.decode_as(encoding)
        return capture.value(errors)

    # ---- Targets and readers

    def add_targets(self, sinks: Iterable[Sink]) -> None:
        """From now on the pipe is read with no reader asking, as far as the buffer allows."""
        for sink in sinks:
            self.targets.append(sink)
            self.sinks.append(sink)
            sink.on_room, sink.on_error = self.flow, self._on_target_error
        self._read_ahead = max(self._read_ahead, CHUNK)
        self.flow()

    def _on_target_error(self, error: Exception) -> None:
        """Nothing may wait for that target again. The pipe stays open for the stop sequence."""
        try:
            self.mute()
        finally:
            self.scope.fail(error)

    def keep_recent(self) -> None:
        """For a service: reads ahead whether or not anybody asks, and drops what grows old."""
        self._read_ahead, self._dropper = SERVICE_BUFFER, _Dropper(self)
        self.flow()

    def begin_reading(self, reader: Reader) -> None:
        """For a reader that consumes. It begins with what a cancelled call had captured."""
        self.reader, self.capture = reader, None
        self._set_lines(None)

    def begin_collecting(
        self, limit: int | None, keep: Keep | None, encoding: str | None, lines: FunctionSink | None
    ) -> None:
        """For a call, which takes over all that the buffer holds.

        `lines` is either the sink that an earlier call paused, or a new one. A new one begins with
        what no callback has had yet.
        """
        buffer, self.reader = self.buffer, Reader.CALL
        if self.capture is None or not self.capture.has_cut:  # A cut stays where it was made.
            if buffer.omitted and buffer.readable:
                buffer.show_gap()
            self.capture = Capture(buffer, limit, keep)
        if lines is not self.lines:
            if lines is not None:
                earlier = self.lines.give_back() if self.lines else buffer.peek(0, len(buffer))
                if earlier:
                    lines.write(earlier)
                if not self.is_open:
                    lines.end()
                lines.on_room = self.flow
            self._set_lines(lines)
        self.capture.decode_as(encoding)
        self.capture.after_write()
        self.flow()

    def end_reading(self) -> None:
        """The stream, the call or the feed has let go."""
        if self.reader is Reader.CALL:
            self.on_output = self.on_overflow = None
            if self.capture is not None:
                self.capture.cut()
            if self.lines is not None:
                self.lines.pause()
        self.reader = Reader.NOBODY
        self.flow()

    def _set_lines(self, lines: FunctionSink | None) -> None:
        if self.lines is not None:
            self.lines.close()
        self.lines = lines
        self.sinks = [*self.targets] if lines is None else [*self.targets, lines]

    def take(self, size: int) -> bytes:
        """Consumes up to `size` bytes of the buffer."""
        try:
            return self.buffer.take(size)
        finally:
            self.flow()

    async def fill(self, scope: Scope, timeout: float | None = None) -> bool:
        """Makes more of the buffer readable. Returns False if no more came, or ever will."""
        buffer, size = self.buffer, len(self.buffer)
        if buffer.show_gap():
            return True
        self._wanted = size + 1
        try:
            if self.state is State.OPEN and self._has_room() and self.pump():
                await scope.loop.share()
            self.flow()
            await scope.until(lambda: len(buffer) != size or self.state is not State.OPEN, timeout)
        finally:
            self._wanted = 0
        return buffer.show_gap() or len(buffer) > size

    # ---- Reading the pipe

    def _has_room(self) -> bool:
        return not any(map(_IS_FULL, self.sinks)) and not self.is_buffer_full()

    def is_buffer_full(self) -> bool:
        is_asked_for = self.reader is Reader.CALL or len(self.buffer) < self._wanted
        return (
            self.state is State.OPEN and not is_asked_for and len(self.buffer) >= self._read_ahead
        )

    def flow(self) -> None:
        """Watches the pipe if there is room for more, and otherwise holds the child back."""
        if not self.is_open:
            return
        if self.state is State.DRAINING:
            for sink in self.sinks:
                if sink.is_full:
                    self.is_cut = True
                    sink.close()
        if self._dropper is not None:
            self._dropper.look()
        if not self._has_room():
            self.unwatch()
        elif not self.is_watched:
            self.watch(self.pump)
            if self.on_output is not None:
                self.on_output()

    def pump(self) -> int:
        """Moves one chunk from the pipe, and returns its size."""
        try:
            chunk = os.read(self.fd.number, self._read_size)
        except BlockingIOError:
            return 0
        except OSError as error:
            if error.errno != errno.EIO:  # how a terminal ends
                raise
            chunk = b""
        if not chunk:
            self._end()
            return 0
        self.size += len(chunk)
        if len(chunk) == CHUNK:
            self._grow_pipe()
        unread = self.buffer.write(chunk) if self.state is State.OPEN else chunk
        for sink in self.targets:
            sink.write(chunk)
        if self.lines is not None and unread:
            self.lines.write(unread)
        if self.on_output is not None:
            self.on_output()
        if self.reader is Reader.CALL and self.capture is not None:
            self.capture.after_write()
            if self.capture.has_overflowed and self.on_overflow is not None:
                self.on_overflow()
        elif self._wanted:
            self.scope.notify()
        self.flow()
        return len(chunk)

    def _grow_pipe(self) -> None:
        self._full_reads += 1
        if self._full_reads == _FULL_READS_TO_GROW:
            try:
                self._read_size = fcntl.fcntl(self.fd.number, fcntl.F_SETPIPE_SZ, _LARGE_PIPE)
            except OSError:
                pass

    def _capacity(self) -> int:
        """What the kernel can be holding for us, unless it was spliced in."""
        return fcntl.fcntl(self.fd.number, fcntl.F_GETPIPE_SZ)

    # ---- Lending the pipe to another child

    def check_lendable(self, option: str) -> None:
        if self.targets:
            raise ValueError(f"the stream for {option} has other targets: pass it as input instead")
        if size := len(self.buffer):
            raise ValueError(
                f"the stream for {option} has {size} bytes that were read ahead, "
                "and the new child would miss them: pass it as input instead"
            )
        if self.state is not State.ENDED:
            super().check_lendable(option)

    def lend(self) -> fds.Fd:
        self.state = State.CLOSED
        return super().lend()

    def take_back(self, fd: fds.Fd) -> None:
        self.state = State.OPEN
        super().take_back(fd)

    # ---- The end

    def take_rest(self) -> None:
        """Reads what is in the pipe now, full though the sinks may be, and waits for no more."""
        if not self.is_open:
            return
        self.is_cut = self.is_cut or self.has_writer()
        room = self._capacity()
        try:
            while self.is_open and (room > 0 or not self.has_writer()) and (size := self.pump()):
                room -= size
        except Exception as error:
            self.fail(error)
        self._end()

    def stop_buffering(self) -> None:
        """No reader will come. With no target either, the child's next write fails."""
        if not self.targets:
            self.close()
        elif self.state is State.OPEN and self.reader is not Reader.CALL:
            self._set_lines(None)
            self._enter(State.FORWARDING)

    def drain(self) -> None:
        """Discards what nobody takes at once, so that a child that is stopped cannot block."""
        if self.is_open:
            self.is_cut = self.is_cut or self.reader is Reader.CALL
            self._enter(State.DRAINING)

    def mute(self) -> None:
        """Calls no more of the user's code, and drops what a target has not taken."""
        self.is_cut = self.is_cut or any(each.is_busy or self.is_open for each in self.targets)
        for sink in self.sinks:
            sink.close()
        self.flow()

    def fail(self, error: BaseException) -> None:
        try:
            self.mute()
            self.close()
        finally:
            self.scope.fail(error)

    def _end(self) -> None:
        if self.is_open:
            self._enter(State.ENDED if self.state is State.OPEN else State.CLOSED)

    def close(self) -> None:
        if self.is_open:
            self.is_cut = self.is_cut or bool(self.targets) or self.capture is not None
            self._enter(State.CLOSED)

    def _enter(self, state: State) -> None:
        self.state = state
        if state in (State.ENDED, State.CLOSED):
            self.unwatch()
            self.fd.close()
            if self._dropper is not None:
                self._dropper.close()
            for sink in self.sinks:
                sink.end()
        else:
            self.flow()
        self.scope.notify()

    def release(self) -> None:
        """Closes the pipe and the sinks. The buffer can still be read."""
        self.close()
        if self.sinks:
            self.mute()


class _Dropper:
    """Drops a service's oldest output when the buffer is full and its reader has stalled."""

    def __init__(self, output: Output) -> None:
        self._output: Output | None = output
        self._timer: Timer | None = None
        self._consumed = -1  # at the last look

    def look(self) -> None:
        output = self._output
        if (
            output is None
            or not output.is_buffer_full()
            or (self._timer and self._timer.is_pending)
        ):
            return
        if output.reader is Reader.STREAM or output.buffer.consumed != self._consumed:
            self._timer = output.scope.later(READER_TIME, output.flow)
        else:
            output.begin_reading(output.reader)  # What a cancelled call left is out of date.
            output.buffer.drop_oldest(keep=SERVICE_BUFFER // 2)
        self._consumed = output.buffer.consumed

    def close(self) -> None:
        self._output = None
        if self._timer is not None:
            self._timer.cancel()
