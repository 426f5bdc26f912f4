"""Our own terminal, when a child shares it."""

from __future__ import annotations

import os
import signal
import termios
from contextlib import suppress

from .._kernel import fds, procfs


class HostTerminal:
    """Remembers the terminal's modes and foreground group, which a killed child cannot put back."""

    def __init__(self, fd: fds.Fd, *, is_stdin: bool) -> None:
        self._fd = fd
        self._is_stdin = is_stdin
        self._was_killed = False  # A child that was using it was killed.
        self._was_ours = self.is_ours()
        self._modes = None
        if self._was_ours or self.foreground() is None:
            with suppress(termios.error):
                self._modes = termios.tcgetattr(fd.number)

    @classmethod
    def find(cls, number: int | None = None) -> HostTerminal | None:
        """That descriptor's terminal, or else our controlling one."""
        try:
            if number is not None:
                return cls(fds.duplicate(number), is_stdin=True)
            with fds.opening():
                return cls(fds.Fd(os.open("/dev/tty", os.O_RDONLY | os.O_NONBLOCK)), is_stdin=False)
        except OSError:
            return None

    def foreground(self) -> int | None:
        try:
            return os.tcgetpgrp(self._fd.number)
        except OSError:  # It has hung up, or does not control us.
            return None

    def is_ours(self) -> bool:
        return self.foreground() == os.getpgrp()

    def note_killing(self, pids: list[int]) -> None:
        """If none of these processes uses the terminal, a change to it is somebody else's doing."""
        if self._is_stdin or any(procfs.may_have_open(pid, "/dev/tty") for pid in pids):
            self._was_killed = True

    def restore_if_killed(self) -> None:
        if self._was_killed:
            self.restore(modes=True)

    def give_to(self, group: int) -> None:
        mask = signal.pthread_sigmask(signal.SIG_BLOCK, [signal.SIGTTOU])  # or it would stop us
        try:
            with suppress(OSError):
                os.tcsetpgrp(self._fd.number, group)
        finally:
            signal.pthread_sigmask(signal.SIG_SETMASK, mask)

    def restore(self, *, modes: bool) -> None:
        group = self.foreground() if self._was_ours else None
        if group and group != os.getpgrp() and self._is_abandoned_by(group):
            self.give_to(os.getpgrp())
        if modes and self._modes is not None and self.foreground() in (None, os.getpgrp()):
            with suppress(termios.error):
                termios.tcsetattr(self._fd.number, termios.TCSANOW, self._modes)

    @staticmethod
    def _is_abandoned_by(group: int) -> bool:
        """A shell that was killed leaves it with its own group, or with that of its job."""
        return not procfs.group_exists(group) or procfs.is_orphaned(group)

    def close(self) -> None:
        self._fd.close()
