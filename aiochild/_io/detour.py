"""A service's output as another child's stdin.

It is read ahead, so its own pipe lacks the beginning. The child gets a new pipe, which we fill.
"""

from __future__ import annotations

import os

from .._kernel import fds
from .files import FileSink
from .output import Output
from .pipes import Input


class Detour(FileSink):
    """It is lent as a `Pipe` is. Until `hand_over`, the stream keeps all that it has.

    Like a pipe, it outlasts its writer: what it holds stays until the child takes it, or `hang_up`.
    """

    def __init__(self, output: Output) -> None:
        super().__init__(output.monitor, "stdin")
        self._output = output
        self._unread = output.unread()

    def lend(self) -> fds.Fd:
        theirs, ours = fds.pipe(False)
        os.set_blocking(ours.number, False)
        self._pipe = Input(self._monitor, ours)
        self._unread.begin_reading()
        return theirs

    def take_back(self, fd: fds.Fd) -> None:
        fd.close()
        super().close()
        self._unread.is_in_use = False

    def hand_over(self, fd: fds.Fd) -> None:
        output, ahead = self._output, self._unread.everything()
        output.give_to(self)
        if ahead:
            self.write(bytes(ahead))
            ahead.clear()
        fd.close()
        if not output.has_writer():
            output.cut_off()
            self.end()

    def hang_up(self) -> None:
        """The child reads no more. With no other target, the service gets SIGPIPE."""
        super().close()
        if self in self._output.targets:
            self._output.remove_target(self)

    def write(self, chunk: bytes) -> None:
        if self._unread.skips_lf:
            chunk, self._unread.skips_lf = chunk.removeprefix(b"\n"), False
        if chunk and not self._has_ended:
            super().write(chunk)
            self.is_busy = False  # so that the service does not wait for it

    def close(self) -> None:
        self._has_ended, self.is_full = True, False
        if not self._chunks:
            super().close()

    def _flush(self, announce: bool = True) -> None:
        try:
            super()._flush(announce)
        except BrokenPipeError:
            self.hang_up()
