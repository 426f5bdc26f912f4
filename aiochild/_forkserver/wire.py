"""What passes between a caller, the server and a child, after the handshake.

A call is one byte on the control socket, with descriptors attached:

- the channel, which carries the `struct ac_message`s and signal numbers of api.h;
- the data socket, which takes a `Setup` and the pickled call to the child, and the reply back;
- the caller's working directory, and then the sources of the setup's moves.

So the server itself parses nothing: only the child reads the data socket.
"""

from __future__ import annotations

import _socket
import os
import struct
from collections.abc import Sequence
from typing import Any, NamedTuple

from .._native import ffi

CALL_IN_GROUP = b"g"
CALL_ALONE = b"p"
MOST_DESCRIPTORS = 253  # the kernel's SCM_MAX_FD

SIZE = struct.Struct("Q")
SIGNAL = struct.Struct("i")

# A socket object of this type neither waits nor heeds socket.setdefaulttimeout.
NON_BLOCKING = _socket.SOCK_STREAM | _socket.SOCK_NONBLOCK
_SEND_FLAGS = _socket.MSG_DONTWAIT | _socket.MSG_NOSIGNAL


class Setup(NamedTuple):
    """A `Plan` in plain values. A move's source is an index into the attached descriptors."""

    flags: int
    moves: list[tuple[int, int, int]]
    paths: dict[int, bytes]
    cwd: bytes
    limits: list[tuple[int, int, int]]
    fields: dict[str, int]
    environment: bytes
    search_path: list[str]
    wants_pidfd: bool
    wants_reply: bool


def send(fd: int, data: Any, descriptors: Sequence[int] = ()) -> int:
    """Never waits, and never raises SIGPIPE."""
    rights = struct.pack(f"{len(descriptors)}i", *descriptors)
    attached = [(_socket.SOL_SOCKET, _socket.SCM_RIGHTS, rights)] if rights else []
    borrowed = _socket.socket(_socket.AF_UNIX, NON_BLOCKING, 0, fd)
    try:
        return borrowed.sendmsg([data], attached, _SEND_FLAGS)
    finally:
        borrowed.detach()


def new_message(kind: int, pid: int) -> Any:
    message = ffi.new("struct ac_message *")
    message.kind, message.pid = kind, pid
    return message


def tell(channel: int, message: Any, descriptors: Sequence[int] = ()) -> None:
    """Sends a `struct ac_message`, to a caller that may be gone."""
    try:
        send(channel, ffi.buffer(message), descriptors)
    except OSError:
        if descriptors:  # If the user has too many in flight, the news still matters.
            tell(channel, message)


def read_exactly(fd: int, size: int) -> bytearray:
    """From a descriptor that blocks."""
    data = bytearray(size)
    rest = memoryview(data)
    while rest:
        if not (count := os.readv(fd, [rest])):
            raise EOFError
        rest = rest[count:]
    return data


def read_sized(fd: int) -> bytearray:
    return read_exactly(fd, *SIZE.unpack(read_exactly(fd, SIZE.size)))


def write_all(fd: int, data: bytes) -> None:
    """To a descriptor that blocks."""
    rest = memoryview(data)
    while rest:
        rest = rest[os.write(fd, rest) :]
