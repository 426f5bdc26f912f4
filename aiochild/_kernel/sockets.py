"""Uses a Unix socket that is known by its number. The fork server loads this too."""

from __future__ import annotations

import _socket
from os import strerror

from .native import lib

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Sequence

# A socket object of this type neither waits nor heeds socket.setdefaulttimeout.
NON_BLOCKING = _socket.SOCK_STREAM | _socket.SOCK_NONBLOCK


def send(fd: int, data: bytes, descriptors: Sequence[int] = ()) -> int:
    """Never waits, and never raises SIGPIPE."""
    result: int = lib.ac_send(fd, data, len(data), descriptors, len(descriptors))
    if result < 0:
        raise OSError(-result, strerror(-result))
    return result


def has_unread(fd: int) -> bool:
    """Whether the other end, which is still open, has yet to read some of what we sent."""
    import fcntl
    import termios

    return any(fcntl.ioctl(fd, termios.TIOCOUTQ, bytes(4)))
