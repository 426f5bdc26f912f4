"""Admits the clients of a shared server. It never waits for one."""

from __future__ import annotations

import os
import time

from ..._kernel import serving, sockets
from ..protocol import handshake
from ..protocol.address import Listener, peer_pid
from ..protocol.handshake import AuthenticationError, Handshake

_PAUSE = 0.05


class _Stranger:
    def __init__(self, ours: Handshake) -> None:
        self.handshake = ours
        self.deadline = time.monotonic() + handshake.TIME_LIMIT
        self.answer = b""


class Admission:
    def __init__(self, address: str, key: bytes) -> None:
        self._listener = Listener(address)
        self._key = key
        self._strangers: dict[int, _Stranger] = {}  # the oldest first
        self._reopens_at: float | None = None
        serving.watch(self._listener.socket.fileno())

    def on_readable(self, fd: int) -> None:
        if fd in self._strangers:
            self._hear(fd)
        else:
            self._accept()

    def _accept(self) -> None:
        try:
            connection, _ = self._listener.socket.accept()
        except BlockingIOError:
            return
        except OSError:  # We are out of descriptors, and it would stay readable.
            serving.unwatch(self._listener.socket.fileno())
            self._reopens_at = time.monotonic() + _PAUSE
            return
        with connection:
            try:
                connection.setblocking(False)
                ours = Handshake(self._key, server_pid=os.getpid(), client_pid=peer_pid(connection))
                sockets.send(fd := connection.fileno(), ours.challenge())
                serving.watch(fd)
            except (AuthenticationError, OSError):
                return
            connection.detach()
        self._strangers[fd] = _Stranger(ours)
        if len(self._strangers) > handshake.MOST_STRANGERS:
            self._drop(next(iter(self._strangers)))  # Silent ones must not lock others out.

    def _hear(self, fd: int) -> None:
        stranger = self._strangers[fd]
        try:
            # A plain read drops any descriptors. One byte more shows an oversized answer.
            chunk = os.read(fd, handshake.ANSWER_SIZE + 1 - len(stranger.answer))
            stranger.answer += chunk
            if chunk and len(stranger.answer) < handshake.ANSWER_SIZE:
                return
            sockets.send(fd, stranger.handshake.confirm(stranger.answer))
        except (AuthenticationError, OSError):
            self._drop(fd)
        else:
            del self._strangers[fd]
            serving.admit(fd)

    def _drop(self, fd: int) -> None:
        del self._strangers[fd]
        serving.drop(fd)

    def keep_time(self) -> float | None:
        """Does what is due. Returns the seconds until it has to be called again."""
        now = time.monotonic()
        for fd, stranger in list(self._strangers.items()):
            if stranger.deadline <= now:
                self._drop(fd)
        if self._reopens_at is not None:
            if now < self._reopens_at:
                return self._reopens_at - now
            self._reopens_at = None
            serving.watch(self._listener.socket.fileno())
        return next((stranger.deadline - now for stranger in self._strangers.values()), None)

    def close(self) -> None:
        for fd in list(self._strangers):
            self._drop(fd)
        serving.unwatch(self._listener.socket.fileno())
        self._listener.close()
