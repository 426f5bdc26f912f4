"""The one process on the server's side that ever has the key.

Every child gets a copy of the server's memory, and Python cannot erase what it has once read.
So the server never reads the key. It forks this process first, which checks the owner's proof.
For a shared server it then stays, and checks the proof of each client. As a side effect, a
private server never loads OpenSSL, which would slow every fork.
"""

from __future__ import annotations

import marshal
import os
import sys

from ..protocol.wire import CONTROL_FD, KEY_FD, read_exactly, read_message, write_all, write_message


def start(*, stays: bool) -> int:
    """Returns once the owner has proved the key: the socket for `confirm`, or -1."""
    ours = theirs = -1
    if stays:
        # A pipe would not do: any process of the user can open one through /proc.
        import socket

        ours, theirs = (end.detach() for end in socket.socketpair())
    if (pid := os.fork()) == 0:
        _hold_key(theirs, ours)
    os.close(KEY_FD)
    if stays:
        os.close(theirs)
        os.set_blocking(ours, True)
    is_proved = os.read(ours, 1) != b"" if stays else os.waitpid(pid, 0)[1] == 0
    if not is_proved:
        raise ConnectionAbortedError
    return ours


def confirm(holder: int, client_pid: int, nonce: bytes, answer: bytes) -> bytes:
    """The server's proof for a client that gave `answer`. It is empty if the answer is wrong."""
    write_message(holder, marshal.dumps((os.getpid(), client_pid, nonce, answer)))
    return bytes(read_message(holder))


def _hold_key(server: int, servers_end: int) -> None:
    status = 1
    try:
        from ..protocol.handshake import ANSWER_SIZE, AuthenticationError, Handshake

        key = bytes(read_message(KEY_FD))
        ours = Handshake(key)
        write_all(CONTROL_FD, ours.challenge())
        write_all(CONTROL_FD, ours.confirm(bytes(read_exactly(CONTROL_FD, ANSWER_SIZE))))
        status = 0
        if server >= 0:
            for fd in (0, 1, 2, CONTROL_FD, KEY_FD, servers_end):
                os.close(fd)
            os.set_blocking(server, True)
            write_all(server, b"!")
        while server >= 0:  # until the server's end closes
            server_pid, client_pid, nonce, answer = marshal.loads(read_message(server))
            ours = Handshake(key, server_pid=server_pid, client_pid=client_pid, nonce=nonce)
            try:
                write_message(server, ours.confirm(answer))
            except AuthenticationError:
                write_message(server, b"")
    except (EOFError, ConnectionError):
        pass
    except Exception as error:
        sys.excepthook(type(error), error, error.__traceback__)
    finally:
        os._exit(status)
