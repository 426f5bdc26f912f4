"""The socket of a shared server, and who is at its other end."""

from __future__ import annotations

import errno
import fcntl
import os
import socket
import stat
import struct
import time
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress

from .handshake import AuthenticationError

_CREDENTIALS = struct.Struct("iII")
_LOCK_TRIES = 100


def peer_pid(connection: socket.socket) -> int:
    """Raises `AuthenticationError` unless the peer runs as our own user."""
    found = connection.getsockopt(socket.SOL_SOCKET, socket.SO_PEERCRED, _CREDENTIALS.size)
    pid, uid, _ = _CREDENTIALS.unpack(found)
    if uid != os.geteuid():
        raise AuthenticationError(f"the other end runs as user {uid}, and not as {os.geteuid()}")
    return int(pid)


class Listener:
    """Owns the socket and its name."""

    def __init__(self, path: str) -> None:
        self._path = path
        self.socket = socket.socket(socket.AF_UNIX, socket.SOCK_STREAM | socket.SOCK_NONBLOCK)
        try:
            os.fchmod(self.socket.fileno(), 0o600)  # bind gives the file this mode
            with _locked(os.path.dirname(path)):
                remove_if_stale(path)
                self.socket.bind(path)
            self._identity = os.lstat(path)
            self.socket.listen(socket.SOMAXCONN)
        except OSError as error:
            self.socket.close()
            why = "a live socket or another kind of file is there"
            what = why if error.errno == errno.EADDRINUSE else "the fork server cannot listen"
            raise OSError(error.errno, f"{error.strerror} ({what})", path) from None

    def close(self) -> None:
        with suppress(OSError):
            if os.path.samestat(os.lstat(self._path), self._identity):
                os.unlink(self._path)
        self.socket.close()


def remove_if_stale(path: str) -> None:
    """Removes a socket file that no socket is bound to, and nothing else."""
    with suppress(OSError):
        if stat.S_ISSOCK(os.lstat(path).st_mode):
            # A datagram probe disturbs no server, and sees one that does not listen yet.
            with socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM) as probe:
                if probe.connect_ex(path) == errno.ECONNREFUSED:
                    os.unlink(path)


@contextmanager
def _locked(directory: str) -> Iterator[None]:
    """Keeps two servers from both finding one socket stale, as far as locks work there."""
    with ExitStack() as held:
        with suppress(OSError):
            fd = os.open(directory, os.O_RDONLY | os.O_DIRECTORY)
            held.callback(os.close, fd)
            for _ in range(_LOCK_TRIES):  # Anyone can lock a directory, and for good.
                with suppress(BlockingIOError):
                    fcntl.flock(fd, fcntl.LOCK_EX | fcntl.LOCK_NB)
                    break
                time.sleep(0.005)
        yield
