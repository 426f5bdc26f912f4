"""A pseudo-terminal for a child."""

from __future__ import annotations

import errno
import os
import termios

from . import _checks as check
from ._kernel import fds
from ._kernel.native import lib
from ._pipes import Reader, Writer

DEFAULT_SIZE = (24, 80)


def check_size(rows: object, columns: object) -> tuple[int, int]:
    return check.integer("rows", rows, 1, 65535), check.integer("columns", columns, 1, 65535)


def open_terminal() -> tuple[fds.Fd, fds.Fd]:
    """Our side, which hangs up on the child when its last copy closes, and the child's."""
    with fds.lock:
        return fds.pair(*os.openpty())


def resize(terminal: fds.Fd, size: tuple[int, int]) -> None:
    termios.tcsetwinsize(terminal.number, size)


def press_end_of_file(terminal: fds.Fd) -> bool:
    """Returns whether the terminal reads whole lines, so that the key means the end."""
    try:
        *_, local_flags, _, _, keys = termios.tcgetattr(terminal.number)
    except (termios.error, ValueError):
        return False
    lib.ac_write(terminal.number, keys[termios.VEOF], 1)  # It may be full, or have no reader.
    return bool(local_flags & termios.ICANON)


class TerminalReader(Reader):
    is_terminal = True

    def capacity(self) -> int:
        return 1 << 20


class TerminalWriter(Writer):
    is_terminal = True
    _mid_line = False

    def write(self, data: memoryview) -> int:
        if self.is_open and lib.ac_hung_up(self.fd.number):  # The kernel would accept it, unread.
            raise BrokenPipeError(errno.EPIPE, os.strerror(errno.EPIPE))
        size = super().write(data)
        if size:
            self._mid_line = data[size - 1] not in b"\r\n"
        return size

    def end_marker(self) -> bytes:
        """A terminal cannot be half closed. Ctrl-D ends a line, and on an empty one the input."""
        try:
            character: bytes = termios.tcgetattr(self.fd.number)[6][termios.VEOF]
        except (termios.error, ValueError):
            return b""
        return character * (2 if self._mid_line else 1)
