"""Sends on a Unix socket that is known by its number. The fork server loads this too."""

from __future__ import annotations

import _socket
import struct
from _socket import AF_UNIX, SCM_RIGHTS, SOL_SOCKET, socket

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Sequence

# A socket object of this type neither waits nor heeds socket.setdefaulttimeout.
NON_BLOCKING = _socket.SOCK_STREAM | _socket.SOCK_NONBLOCK
_SEND_FLAGS = _socket.MSG_DONTWAIT | _socket.MSG_NOSIGNAL


def send(fd: int, data: bytes, descriptors: Sequence[int] = ()) -> int:
    """Never waits, and never raises SIGPIPE."""
    borrowed = socket(AF_UNIX, NON_BLOCKING, 0, fd)
    try:
        if not descriptors:
            return borrowed.send(data, _SEND_FLAGS)
        rights = struct.pack(f"{len(descriptors)}i", *descriptors)
        return borrowed.sendmsg([data], [(SOL_SOCKET, SCM_RIGHTS, rights)], _SEND_FLAGS)
    finally:
        borrowed.detach()
