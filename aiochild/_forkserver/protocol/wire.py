"""The messages between a caller and a child. Each is its size, and then that many bytes.

native/api/server.h says how the server is asked for a child. After the plan, the child's data
socket carries an opening, `marshal.dumps((role, environment, detail))`. What follows depends on
the role:

    role    detail          to the child                   to the caller
    RUN     the arguments
    SPAWN   `sys.path`      the pickled call
    CALL    `sys.path`      the pickled call               its outcome
    SERVE   `sys.path`      context, call and cue, often   each call's outcome

SERVE is a pool's worker. Its context is `marshal.dumps((directory, changed variables, sys.path))`.
It reads the cue, which is one bare byte, just before the function begins. So a call whose cue was
left unread has not run, and can go to another worker. The cue `ANNOUNCE` asks for an empty
message at that moment, from which the caller counts the timeout.
"""

from __future__ import annotations

from os import read, readv, write

PACKAGE = "_aiochild_forkserver"  # aiochild's name in the server
SIZE_BYTES = 8

CONTROL_FD, KEY_FD = 3, 4  # the server's two sockets to its owner

RUN, SPAWN, CALL, SERVE = "run", "spawn", "call", "serve"  # the roles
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
