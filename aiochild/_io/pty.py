"""A pseudo-terminal for a child."""

from __future__ import annotations

import errno
import fcntl
import os
import termios
import tty
from contextlib import suppress

from .._kernel import fds
from .._loops.monitor import Monitor
from .._loops.reactor import Timer
from .._model.pty import Pty
from .output import Output
from .pipes import Input

_OPEN_PEER = 0x5441  # TIOCGPTPEER
_LOCAL_FLAGS, _KEYS = 3, 6  # in the list of `tcgetattr`
_FIRST_PAUSE, _LONGEST_PAUSE = 0.002, 0.05


class Terminal:
    """Our side, which hangs up on the child when its last copy closes."""

    def __init__(self, settings: Pty, owner: int | None) -> None:
        self.fd, self.childs_end = fds.pair(*fds.above_streams(os.openpty))
        self.is_raw = settings.raw
        try:
            os.set_blocking(self.fd.number, False)
            self.resize(settings)
            if settings.raw:
                tty.setraw(self.childs_end.number, termios.TCSANOW)
            elif not settings.echo:
                modes = termios.tcgetattr(self.childs_end.number)
                modes[_LOCAL_FLAGS] &= ~termios.ECHO
                termios.tcsetattr(self.childs_end.number, termios.TCSANOW, modes)
            if owner is not None:
                with suppress(PermissionError):  # Then its change of user will fail too.
                    os.fchown(self.childs_end.number, owner, -1)
        except BaseException:
            self.close()
            raise

    def resize(self, size: Pty) -> None:
        if self.fd.number >= 0:
            termios.tcsetwinsize(self.fd.number, (size.rows, size.columns))

    def end_of_file_key(self) -> bytes:
        """Empty for a raw terminal, where it would be one more byte of data."""
        try:
            return (
                b""
                if self.is_raw
                else bytes(termios.tcgetattr(self.fd.number)[_KEYS][termios.VEOF])
            )
        except (termios.error, ValueError):
            return b""

    def reads_lines(self) -> bool:
        """Only then does that key mean the end to every program."""
        try:
            return bool(termios.tcgetattr(self.fd.number)[_LOCAL_FLAGS] & termios.ICANON)
        except (termios.error, ValueError):
            return False

    def press_end_of_file(self) -> bool:
        """Unless the child has yet to read what came before. Returns whether it did."""
        try:
            with (
                fds.lock,
                fds.Fd(fcntl.ioctl(self.fd.number, _OPEN_PEER, os.O_NOCTTY | os.O_CLOEXEC)) as peer,
            ):
                if fds.is_ready(peer.number):
                    return False
        except (OSError, ValueError):
            pass
        with suppress(OSError):  # It may have no reader.
            fds.write(self.fd.number, self.end_of_file_key())
        return True

    def close(self) -> None:
        self.childs_end.close()
        self.fd.close()


class TerminalOutput(Output):
    is_terminal = True

    def _capacity(self) -> int:
        return 1 << 20


class TerminalInput(Input):
    """A terminal cannot be half closed. Ctrl-D ends a line, and on an empty one a read."""

    is_terminal = True
    _mid_line = False
    _timer: Timer | None = None
    _pause = _FIRST_PAUSE

    def __init__(self, monitor: Monitor, terminal: Terminal) -> None:
        super().__init__(monitor, terminal.fd.dup())
        self._terminal = terminal

    def write(self, data: memoryview) -> int:
        if self.is_open and fds.has_hung_up(self.fd.number):  # The kernel would accept it, unread.
            raise BrokenPipeError(errno.EPIPE, os.strerror(errno.EPIPE))
        size = super().write(data)
        if size:
            self._mid_line = data[size - 1] not in b"\r\n"
        return size

    def end_marker(self) -> bytes:
        return (
            self._terminal.end_of_file_key() * (2 if self._mid_line else 1) if self.is_open else b""
        )

    def stay_ended(self) -> None:
        """No event tells us of a read, so we look."""
        self.fd.close()
        if self._timer is not None and self._terminal.press_end_of_file():
            self._pause = _FIRST_PAUSE if self._terminal.reads_lines() else _LONGEST_PAUSE
        else:
            self._pause = min(2 * self._pause, _LONGEST_PAUSE)
        if not self._terminal.is_raw:
            self._timer = self.monitor.loop.later(self._pause, self.stay_ended, self.monitor)

    def close(self) -> None:
        if self._timer is not None:
            self.monitor.loop.cancel(self._timer)
        super().close()
