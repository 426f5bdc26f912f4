"""Sending and receiving, in a caller, the server and a child. _native/api.h has the messages."""

from __future__ import annotations

import _socket
import os
import struct
from _socket import AF_UNIX, SCM_RIGHTS, SOL_SOCKET, socket

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Sequence
    from typing import Any

PACKAGE = "_aiochild_forkserver"  # this folder's name in the server

SIZE = struct.Struct("Q")  # of the server's first report, which follows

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


def read_exactly(fd: int, size: int) -> bytearray:
    """From a descriptor that blocks."""
    data = bytearray(size)
    rest = memoryview(data)
    while rest:
        if not (count := os.readv(fd, [rest])):
            raise EOFError
        rest = rest[count:]
    return data


def write_all(fd: int, data: bytes | memoryview) -> None:
    """To a descriptor that blocks."""
    rest = memoryview(data)
    while rest:
        rest = rest[os.write(fd, rest) :]
