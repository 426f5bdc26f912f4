"""A pseudo-terminal for a child."""

from __future__ import annotations

import errno
import fcntl
import os
import termios
import tty
from contextlib import suppress

from .._kernel import fds
from .._loops.reactor import Timer
from .._loops.scope import Scope
from .._model.backoff import Backoff
from .._model.pty import Pty
from .output import Output
from .pipes import Input

_OPEN_PEER = 0x5441  # TIOCGPTPEER
_LOCAL_FLAGS, _KEYS = 3, 6  # in the list of `tcgetattr`
_FIRST_PAUSE, _LONGEST_PAUSE = 0.002, 0.05
_LONGEST_LINE = 4000  # While a program reads whole lines, the kernel drops all past 4,095 bytes.


class Terminal:
    """Our side, which hangs up on the child when its last copy closes."""

    def __init__(self, settings: Pty, owner: int | None) -> None:
        with fds.opening():
            self.fd, self.childs_end = map(fds.Fd, os.openpty())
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
        """Whether the terminal is in line mode. Only then does Ctrl-D end every program's input."""
        try:
            return bool(termios.tcgetattr(self.fd.number)[_LOCAL_FLAGS] & termios.ICANON)
        except (termios.error, ValueError):
            return False

    def press_end_of_file(self) -> bool:
        """Presses Ctrl-D and returns True, unless the child has yet to read what came before."""
        try:
            with (
                fds.opening(),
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
    _line_size = 0  # of the unfinished line that we have written
    _timer: Timer | None = None

    def __init__(self, scope: Scope, terminal: Terminal) -> None:
        super().__init__(scope, terminal.fd.dup())
        self._terminal = terminal
        self._pauses = Backoff(_FIRST_PAUSE, _LONGEST_PAUSE)

    def write(self, data: memoryview) -> int:
        if self.is_open and fds.has_hung_up(self.fd.number):  # The kernel would accept it, unread.
            raise BrokenPipeError(errno.EPIPE, os.strerror(errno.EPIPE))
        if self._line_size + len(data) > _LONGEST_LINE and self._terminal.reads_lines():
            # In mid-line, Ctrl-D hands the line so far to the reader, and adds nothing to it.
            if self._line_size >= _LONGEST_LINE and bytes(data[:1]) not in b"\r\n":
                if not super().write(memoryview(self._terminal.end_of_file_key())):
                    return 0
                self._line_size = 0
            data = data[: max(1, _LONGEST_LINE - self._line_size)]
        written = bytes(data[: super().write(data)])
        last_end = max(written.rfind(b"\n"), written.rfind(b"\r"))
        self._line_size = len(written) - last_end - 1 + (self._line_size if last_end < 0 else 0)
        return len(written)

    def end_marker(self) -> bytes:
        return (
            self._terminal.end_of_file_key() * (2 if self._line_size else 1)
            if self.is_open
            else b""
        )

    def stay_ended(self) -> None:
        """Presses Ctrl-D again after each read. No event tells of a read, so this polls."""
        self.fd.close()
        terminal = self._terminal
        if self._timer is not None and terminal.press_end_of_file() and terminal.reads_lines():
            self._pauses.reset()
        if not terminal.is_raw:
            self._timer = self.scope.later(self._pauses.next(), self.stay_ended)

    def close(self) -> None:
        if self._timer is not None:
            self._timer.cancel()
        super().close()
