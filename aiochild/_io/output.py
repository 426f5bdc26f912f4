"""A child's stdout or stderr. It reads the pipe, and gives every sink the same chunks."""

from __future__ import annotations

import errno
import fcntl
import os

from .._kernel import fds
from .._loops.interface import Callback
from .capture import Capture
from .delivery import LineSink
from .pipes import CHUNK, Pipe
from .sink import Sink
from .unread import Recent, Unread

_LARGE_PIPE = 256 * 1024
_GROW_AFTER = 16  # full reads


class Output(Pipe):
    """Its targets last as long as it does. What `PIPE` asks for goes to one taker at a time:
    a stream's `Unread`, or a call's `Capture` with its lines.
    """

    size = 0
    ended = False  # We have read the end of the file.
    cut = False  # Some output did not reach a sink that wanted it.
    is_piped = True
    on_output: Callback | None = None  # also when we go on reading, since that pause was ours

    targets: tuple[Sink, ...] = ()
    capture: Capture | None = None
    lines: LineSink | None = None
    _unread: Unread | None = None
    _sinks: tuple[Sink, ...] = ()
    is_hurried = is_left_to_targets = False
    _read_size = CHUNK
    _full_reads = 0

    # ---- Sinks

    def add_target(self, sink: Sink) -> None:
        self.targets += (sink,)
        self._connect()

    def give_to(self, sink: Sink) -> None:
        """Makes it a target in the taker's place."""
        self._note_any_gap()
        self.is_piped = False
        self.targets += (sink,)
        self.leave_to_targets()

    def remove_target(self, sink: Sink) -> None:
        """For one that is `is_left_to_targets`. With none left, the child's next write fails."""
        self.targets = tuple(each for each in self.targets if not (each is sink or each.is_spent))
        self.leave_to_targets()

    def keep_recent(self, recent: Recent) -> None:
        """Makes a stream the taker, one that need not read. Call it before anything is read."""
        self._unread = recent
        self._connect()

    def unread(self) -> Unread:
        """Makes a stream the taker. It gets what a cancelled call had captured."""
        if self._unread is None:
            unread = Unread(self.monitor, CHUNK if self.targets else 0)
            if self.capture is not None:
                unread.write(self.capture.marked("head", "ends"))
            self._drop_taker()
            if self.is_left_to_targets:
                return unread
            self._unread = unread
            self._connect()
        return self._unread

    def collect(self, capture: Capture, lines: LineSink | None) -> Capture:
        """Makes a call the taker, which gets what an earlier one had left.

        It returns an earlier call's capture instead, if that is of the same kind or has a cut.
        `lines` is the one that was paused, or a new one that takes over from it.
        """
        if self._sinks or lines is not None or not self.is_piped:
            return self._take_over(capture, lines)
        self.capture, self._sinks = capture, (capture,)
        if (number := self.fd.number) >= 0 and not self.is_watched:
            self.monitor.loop.watch(number, self.pump, self)
            self.is_watched = True
        return capture

    def _take_over(self, capture: Capture, lines: LineSink | None) -> Capture:
        held = self._held()  # The new capture may keep only a part of it.
        if (last := self.capture) and (last.is_cut or last.settings == capture.settings):
            last.decode_as(capture.settings[2])
            capture = last
        elif self.is_piped:
            capture.write(held)
            if self._unread is not None:
                capture.omitted += self._unread.dropped
                self._drop_taker()
            capture.omitted += self.capture.omitted if self.capture else 0
            self.capture = capture
        capture.is_full = False
        if lines is not self.lines:
            if lines is not None:
                if earlier := held if self.lines is None else self.lines.give_back():
                    lines.write(earlier)
                if not self.is_open:
                    lines.end()
            if self.lines is not None:
                self.lines.close()
            self.lines = lines
        self._connect()
        return capture

    def _held(self) -> bytes:
        if self.capture is not None:
            return self.capture.kept()
        return b"" if self._unread is None else bytes(self._unread.everything())

    def snapshot(self, encoding: str | None) -> Capture:
        """What its taker holds, which keeps it."""
        capture = Capture(None, None, encoding)
        capture.write(self._held())
        self._note_any_gap()
        return capture

    def _note_any_gap(self) -> None:
        self.cut = self.cut or (self._unread is not None and bool(self._unread.dropped))

    def pause(self) -> None:
        """The call has let go. Nothing more is read until there is another taker."""
        self.on_output = None
        if self.capture is not None:
            self.capture.is_full, self.capture.on_overflow = True, None
            self._flow()
        if self.lines is not None:
            self.lines.pause()

    def _drop_taker(self) -> None:
        for sink in (self._unread, self.lines):
            if sink is not None:
                sink.close()
        self._unread = self.capture = self.lines = None

    def _connect(self) -> None:
        self._sinks = self.targets
        if self.lines is not None:
            self._sinks += (self.lines,)
        if self._unread is not None:
            self._sinks += (self._unread,)
        for sink in self._sinks:
            sink.on_room = self._flow
        for sink in self.targets:
            sink.on_error = self.fail
        if self.capture is not None:
            self._sinks += (self.capture,)
        self._flow()

    # ---- Reading

    def _flow(self) -> None:
        """Reads while every sink has room."""
        if self.fd.number < 0:
            return
        for sink in self._sinks:
            if sink.is_full and self.is_hurried:
                self._give_up_on(sink)
            elif sink.is_full:
                self.unwatch()
                return
        if not self.is_watched and (self._sinks or self.is_hurried):
            self.watch(self.pump)
            if self.on_output is not None:
                self.on_output()

    def pump(self) -> int:
        """Moves one chunk to the sinks, and returns its size."""
        chunk, size, most = b"", 0, self._read_size
        try:
            if most > CHUNK and self.capture is not None and self._sinks == (self.capture,):
                size = self.capture.read_from(self.fd.number, most)
            else:
                size = len(chunk := os.read(self.fd.number, most))
        except BlockingIOError:
            return 0
        except OSError as error:
            if error.errno != errno.EIO:  # how a terminal ends
                raise
        if not size:
            self.ended = True
            self.close()
            return 0
        self.size += size
        is_held_back = False
        for sink in self._sinks:
            sink.write(chunk)
            is_held_back = is_held_back or sink.is_full
        if is_held_back:
            self._flow()
        if self.on_output is not None:
            self.on_output()
        if size == CHUNK == most and self.fd.number >= 0:
            self._grow()
        return size

    def _grow(self) -> None:
        # Only for bulk output: pipe memory is a per-user budget, shared with other programs.
        self._full_reads += 1
        if self._full_reads == _GROW_AFTER:
            try:
                self._read_size = fcntl.fcntl(self.fd.number, fcntl.F_SETPIPE_SZ, _LARGE_PIPE)
            except OSError:
                pass

    def has_writer(self) -> bool:
        return self.is_open and not fds.has_hung_up(self.fd.number)

    def progress(self) -> object:
        """A value that changes whenever its stream's reader takes something."""
        return None if self._unread is None else self._unread.progress()

    def is_silent(self) -> bool:
        """False if the child has written more, or could not because we hold it back."""
        return not self.is_open or (self.is_watched and not fds.is_ready(self.fd.number))

    def is_busy(self) -> bool:
        """Whether a sink has yet to pass something on."""
        for sink in self._sinks:  # noqa: SIM110 (a generator costs two calls on every run)
            if sink.is_busy and not sink.is_paused:
                return True
        return False

    @property
    def reads_ahead(self) -> bool:
        """Whether it is a service's, which is read whether or not anybody asks."""
        return isinstance(self._unread, Recent) and (self.is_open or self.ended)

    def is_being_read(self) -> bool:
        if self._unread is not None:
            return self._unread.is_in_use
        return self.capture is not None and not self.capture.is_full

    def _capacity(self) -> int:
        """What the kernel can be holding for us, unless it was spliced in."""
        return fcntl.fcntl(self.fd.number, fcntl.F_GETPIPE_SZ)

    def check_lendable(self, option: str) -> None:
        if self.is_left_to_targets:
            raise ValueError(f"the stream for {option} is closed, or given to another child")
        if self.targets:
            raise ValueError(f"the stream for {option} has other targets: pass it as input instead")
        if size := len(self._held()):
            raise ValueError(
                f"the stream for {option} has {size} bytes that were read ahead, "
                "and the new child would miss them: pass it as input instead"
            )
        if not self.ended:
            super().check_lendable(option)

    # ---- The end

    def cut_off(self) -> None:
        """Takes what is in the pipe now, and waits for no more."""
        if self.is_open:
            self.cut = self.cut or self.has_writer()
            room = self._capacity()
            try:
                while self.is_open and (room > 0 or not self.has_writer()):
                    if not (size := self.pump()):
                        break
                    room -= size
            except Exception as error:
                self.fail(error)
            self.ended = True
            self.close()

    def leave_to_targets(self) -> None:
        """The taker wants no more. With no target either, the child's next write fails."""
        if not self.targets:
            self.close()
        elif self.capture is None or self.capture.is_full:
            self.is_left_to_targets = True
            self._drop_taker()
            self._connect()
            self.monitor.notify()

    def hurry(self) -> None:
        """Nothing holds the child back from here on, so that it can end. The taker gets no more."""
        self.is_hurried = True
        for taker in (self._unread, self.capture):
            if taker is not None:
                self._sinks = tuple(sink for sink in self._sinks if sink is not taker)
        self.cut = self.cut or (self.capture is not None and self.is_open)
        self._flow()
        self.monitor.notify()

    def mute(self) -> None:
        """Calls no more of the user's code, and drops what a target has not taken."""
        for sink in (*self.targets, self.lines):
            if sink is not None:
                self.cut = self.cut or (sink is not self.lines and (sink.is_busy or self.is_open))
                sink.close()
        self._flow()

    def _give_up_on(self, sink: Sink) -> None:
        self.cut = True
        sink.close()

    def fail(self, error: BaseException) -> None:
        try:
            self.mute()
            self.close()
        finally:
            self.monitor.fail(error)

    def close(self) -> None:
        if self.fd.number >= 0:
            if not self.ended and (self.targets or self.capture is not None):
                self.cut = True
            if self.is_watched:
                self.is_watched = False
                self.monitor.loop.unwatch(self.fd.number)
            self.fd.close()
            for sink in self._sinks:
                if sink is not self.capture:
                    sink.end()
            self.monitor.notify()

    def release(self) -> None:
        """Closes it and its targets. What its taker holds stays."""
        if self.fd.number >= 0:
            self.close()
        for sink in self.targets:
            self.cut = self.cut or sink.is_busy
            sink.close()
        if self._unread is not None:
            self._unread.close()
