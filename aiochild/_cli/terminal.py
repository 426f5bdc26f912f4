"""The controlling terminal, which `run` shares with its command."""

from __future__ import annotations

import os
import termios
from contextlib import suppress

from .output import STDOUT, is_pipe


class Terminal:
    """Changing it from the background needs SIGTTOU blocked or ignored, as `Inbox` leaves it."""

    def __init__(self, fd: int) -> None:
        self._fd = fd
        self._modes = None
        # In a pipeline, the modes may be the doing of a pager that reads our output.
        if self.is_ours() and not is_pipe(STDOUT):
            with suppress(termios.error):
                self._modes = termios.tcgetattr(fd)
        self._was_ours = self.is_ours()

    @classmethod
    def find(cls) -> Terminal | None:
        try:
            return cls(os.open("/dev/tty", os.O_RDONLY | os.O_NONBLOCK))
        except OSError:
            return None

    def foreground(self) -> int | None:
        try:
            return os.tcgetpgrp(self._fd)
        except OSError:  # It has hung up.
            return None

    def is_ours(self) -> bool:
        return self.foreground() == os.getpgrp()

    def give_to(self, group: int) -> None:
        with suppress(OSError):
            os.tcsetpgrp(self._fd, group)

    def tidy_up(self, *, restore_modes: bool) -> None:
        """Does what a command that was killed could not."""
        if self._was_ours and (group := self.foreground()) and _is_empty(group):
            self.give_to(os.getpgrp())  # A shell had taken it.
        if restore_modes and self._modes is not None and self.is_ours():
            with suppress(termios.error):
                termios.tcsetattr(self._fd, termios.TCSANOW, self._modes)


def _is_empty(group: int) -> bool:
    try:
        os.getpriority(os.PRIO_PGRP, group)
    except ProcessLookupError:
        return True
    return False
