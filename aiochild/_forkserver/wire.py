"""How a caller and the door use their sockets. _native/api.h says what a call is."""

from __future__ import annotations

import _socket
import struct
from _socket import AF_UNIX, SCM_RIGHTS, SOL_SOCKET, socket

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Sequence
    from typing import Any

PACKAGE = "_aiochild_forkserver"  # this folder's name in the server

# A socket object of this type neither waits nor heeds socket.setdefaulttimeout.
NON_BLOCKING = _socket.SOCK_STREAM | _socket.SOCK_NONBLOCK
_SEND_FLAGS = _socket.MSG_DONTWAIT | _socket.MSG_NOSIGNAL


def send(fd: int, data: Any, descriptors: Sequence[int] = ()) -> int:
    """Never waits, and never raises SIGPIPE."""
    borrowed = socket(AF_UNIX, NON_BLOCKING, 0, fd)
    try:
        if not descriptors:
            return borrowed.send(data, _SEND_FLAGS)
        rights = struct.pack(f"{len(descriptors)}i", *descriptors)
        return borrowed.sendmsg([data], [(SOL_SOCKET, SCM_RIGHTS, rights)], _SEND_FLAGS)
    finally:
        borrowed.detach()
