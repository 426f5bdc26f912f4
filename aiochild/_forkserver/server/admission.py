"""Admits the clients of a shared server. It never waits for one."""

from __future__ import annotations

import os
import signal
import time

from ..._kernel import serving, sockets
from ..protocol import handshake
from ..protocol.address import Listener, peer_pid
from ..protocol.handshake import AuthenticationError
from . import key_holder

_PAUSE_WHEN_OUT_OF_DESCRIPTORS = 0.05


class _Stranger:
    """A client that has connected, and has yet to prove that it has the key."""

    def __init__(self, pid: int) -> None:
        self.pid = pid
        self.nonce = handshake.new_nonce()
        self.deadline = time.monotonic() + handshake.TIME_LIMIT
        self.answer = b""


class Admission:
    """Owns the listening socket. `holder` is the socket to the process that has the key."""

    def __init__(self, address: str, holder: int) -> None:
        serving.watch(holder)
        self._listener = Listener(address)
        self._holder = holder
        self._strangers: dict[int, _Stranger] = {}  # the oldest first
        self._reopens_at: float | None = None
        serving.watch(self._listener.socket.fileno())

    def on_readable(self, fd: int) -> None:
        if fd in self._strangers:
            self._hear(fd)
        elif fd == self._holder:  # It was killed. The server ends, and its owner starts another.
            signal.raise_signal(signal.SIGTERM)
        else:
            self._accept()

    def _accept(self) -> None:
        try:
            connection, _ = self._listener.socket.accept()
        except BlockingIOError:
            return
        except OSError:  # The server is out of descriptors, and the listener would stay readable.
            serving.unwatch(self._listener.socket.fileno())
            self._reopens_at = time.monotonic() + _PAUSE_WHEN_OUT_OF_DESCRIPTORS
            return
        with connection:
            try:
                connection.setblocking(False)
                stranger = _Stranger(peer_pid(connection))
                sockets.send(fd := connection.fileno(), handshake.challenge(stranger.nonce))
                serving.watch(fd)
            except (AuthenticationError, OSError):
                return
            connection.detach()
        self._strangers[fd] = stranger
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
            proof = key_holder.confirm(self._holder, stranger.pid, stranger.nonce, stranger.answer)
            if not proof:
                raise AuthenticationError
            sockets.send(fd, proof)
        except (AuthenticationError, EOFError, OSError):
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
