"""Messages: each is its size, and then that many bytes.

_kernel/native/api.h says how a child is asked for. After the plan, its data socket carries:

    to the child    its role and its context; then the pickled call
    to the caller   the outcome, unless the child was spawned

A pool's worker takes one call after another. Each is followed by a cue, which the worker reads
just before the function begins: so if that is left unread, the call can go to another worker.
After `ANNOUNCE` it sends an empty message then. The server's report on its own start is an
outcome too.
"""

from __future__ import annotations

from os import read, readv, write

PACKAGE = "_aiochild_forkserver"  # aiochild's name in the server
SIZE_BYTES = 8

# What a child does with its calls.
SPAWN, CALL, SERVE = b"scw"

BEGIN, ANNOUNCE = b"b", b"a"  # the cues

_SMALL = 32 * 1024


def framed(*parts: bytes) -> list[bytes]:
    """The parts of one message, with its size ahead of them."""
    return [sum(map(len, parts)).to_bytes(SIZE_BYTES), *parts]


# ---- For descriptors that block


def read_exactly(fd: int, size: int) -> bytes | bytearray:
    start = read(fd, min(size, _SMALL))
    if len(start) == size:
        return start
    data = bytearray(size)
    data[: len(start)] = start
    rest = memoryview(data)[len(start) :]
    while rest:
        if not (count := readv(fd, [rest])):
            raise EOFError
        rest = rest[count:]
    return data


def read_message(fd: int) -> bytes | bytearray:
    return read_exactly(fd, int.from_bytes(read_exactly(fd, SIZE_BYTES)))


def write_all(fd: int, data: bytes) -> None:
    done = write(fd, data)
    while done < len(data):
        done += write(fd, memoryview(data)[done:])


def write_message(fd: int, data: bytes) -> None:
    size = len(data).to_bytes(SIZE_BYTES)
    if len(data) <= _SMALL:
        write_all(fd, size + data)
    else:
        write_all(fd, size)
        write_all(fd, data)
