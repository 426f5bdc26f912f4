"""Uses a Unix socket that is known by its number. The fork server loads this too."""

from __future__ import annotations

import _socket
import struct
from _socket import AF_UNIX, SCM_RIGHTS, SOL_SOCKET, socket
from os import strerror

from .native import lib

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Sequence

# A socket object of this type neither waits nor heeds socket.setdefaulttimeout.
NON_BLOCKING = _socket.SOCK_STREAM | _socket.SOCK_NONBLOCK
_SEND_FLAGS = _socket.MSG_DONTWAIT | _socket.MSG_NOSIGNAL


def send(fd: int, data: bytes, descriptors: Sequence[int] = ()) -> int:
    """Never waits, and never raises SIGPIPE."""
    if not descriptors:
        if (result := lib.ac_send(fd, data, len(data))) < 0:
            raise OSError(-result, strerror(-result))
        return result  # type: ignore[no-any-return]
    borrowed = socket(AF_UNIX, NON_BLOCKING, 0, fd)
    try:
        rights = struct.pack(f"{len(descriptors)}i", *descriptors)
        return borrowed.sendmsg([data], [(SOL_SOCKET, SCM_RIGHTS, rights)], _SEND_FLAGS)
    finally:
        borrowed.detach()


def has_unread(fd: int) -> bool:
    """Whether the other end, which is still open, has yet to read some of what we sent."""
    import fcntl
    import termios

    return any(fcntl.ioctl(fd, termios.TIOCOUTQ, bytes(4)))
