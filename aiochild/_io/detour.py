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
    """It is lent as a `Pipe` is. Until `hand_over`, the stream keeps all that it has."""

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
        self.close()
        self._unread.is_in_use = False

    def hand_over(self, fd: fds.Fd) -> None:
        output, ahead = self._output, self._unread.everything()
        output.is_piped = False
        output.add_target(self)
        output.leave_to_targets()
        if ahead:
            self.write(bytes(ahead))
        fd.close()
        if not output.is_open:
            self.end()

    def _flush(self, announce: bool = True) -> None:
        try:
            super()._flush(announce)
        except BrokenPipeError:  # With no other target, the service gets that too.
            self.close()
            self._output.remove_target(self)
            self._monitor.notify()
