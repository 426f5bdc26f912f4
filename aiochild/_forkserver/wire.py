"""What passes between a caller, the server and a child, after the handshake.

A call is one byte on the control socket, with descriptors attached:

- the channel, which carries the `struct ac_message`s and signal numbers of api.h;
- the data socket, which takes a `Setup` and the pickled call to the child, and the reply back;
- the descriptors that the setup refers to.

So the server itself parses nothing: only the child reads the data socket.
"""

from __future__ import annotations

import _socket
import os
import struct
from _socket import AF_UNIX, SCM_RIGHTS, SOL_SOCKET, socket

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Sequence
    from typing import Any, TypeAlias

    # The move's index in the caller's plan, its source, a path and its flags, and the target.
    # A source is an index into the attached descriptors; with no path, None is the new stdout.
    Move: TypeAlias = tuple[int, int | None, bytes | None, int, int]
    Setup: TypeAlias = tuple[
        int | None,  # the caller's working directory, as a source
        tuple[Move, ...],
        tuple[int, ...],  # their targets
        int,  # the group to join, NEW_GROUP or NEW_SESSION
        dict[str, Any] | None,  # the options that few calls use
        bytes,  # the environment
        str,  # sys.path, joined by NULs
        bool,  # whether the caller wants a pidfd
        bool,  # and a reply
    ]

PACKAGE = "_aiochild_forkserver"  # this folder's name in the server

# The bits of a call's byte.
CALL = 0x40
LEADS_GROUP = 0x01
NEEDS_CLOUDPICKLE = 0x02

NEW_GROUP, NEW_SESSION = -1, -2
MOST_DESCRIPTORS = 253  # the kernel's SCM_MAX_FD

SIZE = struct.Struct("Q")
SIZES = struct.Struct("QQ")  # of the setup and of the call, which follow
SIGNAL = struct.Struct("i")

# The server does not load the C core, so these repeat api.h. A test compares them.
STARTED, FAILED, EXITED, EMPTY = 1, 2, 3, 4
STEP_LANE, STEP_DESCRIPTOR, STEP_OPEN, STEP_GROUP = 1, 2, 3, 4
STEP_TERMINAL, STEP_CHDIR, STEP_NICE, STEP_LIMIT, STEP_FORK = 5, 6, 7, 8, 18
NEWS = struct.Struct("ii 0q i qqq 268x 0q")  # kind, pid, status, user and system time, peak
FAILURE = struct.Struct("ii 0q 4x 0q 24x iii 256x 0q")  # kind, pid, step, error, index

# A socket object of this type neither waits nor heeds socket.setdefaulttimeout.
NON_BLOCKING = _socket.SOCK_STREAM | _socket.SOCK_NONBLOCK
_SEND_FLAGS = _socket.MSG_DONTWAIT | _socket.MSG_NOSIGNAL
_sendmsg, _detach, _pack_number = socket.sendmsg, socket.detach, SIGNAL.pack


def send(fd: int, data: Any, descriptors: Sequence[int] = ()) -> int:
    """Never waits, and never raises SIGPIPE."""
    rights = b""
    for each in descriptors:
        rights += _pack_number(each)
    borrowed = socket(AF_UNIX, NON_BLOCKING, 0, fd)
    try:
        attached = ((SOL_SOCKET, SCM_RIGHTS, rights),) if rights else ()
        return _sendmsg(borrowed, (data,), attached, _SEND_FLAGS)
    finally:
        _detach(borrowed)


def tell(channel: int, message: bytes) -> None:
    """To a caller that may be gone. A channel has room for all that it ever carries."""
    try:
        os.write(channel, message)
    except OSError:
        pass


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
