"""How the child's traffic reaches the relay: there is one entrance for each isolation."""

from __future__ import annotations

import socket
from collections import deque
from collections.abc import Callable, Collection
from contextlib import suppress
from functools import partial
from typing import Any, Protocol

from .._kernel import fds
from .._kernel.plan import Plan
from .._kernel.sandbox import network, supervision
from .._kernel.sandbox.network import Address, Route
from .._loops.scope import Scope
from . import refusals, sockets
from .access import Endpoint, parse_host
from .names import LONGEST_QUESTION

_BATCH = 64  # that one socket may bring before the loop serves others
_BACKLOG = 4096  # of each listener, as native/child/network.c sets it
_PAUSE = 0.05  # before we try again to accept, when no descriptor is free


class Receiver(Protocol):
    """What an entrance needs of the relay."""

    def take_connection(self, endpoint: Endpoint, connection: fds.Fd) -> None: ...

    def take_question(self, packet: bytes, reply: Callable[[bytes], object]) -> None: ...

    def note_refusal(self, endpoint: Endpoint) -> None: ...


class SupervisorEntrance:
    """The supervisor sends each connection and each refusal on the keeper's channel."""

    def __init__(self, plan: Plan, routes: Collection[Route]) -> None:
        # `Process.poll` fills this, perhaps in another thread. A refusal has no connection.
        self._arrivals: deque[tuple[str, int, fds.Fd | None]] = deque()
        supervision.add_routes(plan, routes, self._arrivals.append)

    def open(self, receiver: Receiver) -> None:
        self._receiver = receiver

    def catch_up(self, *, is_last: bool) -> None:
        while self._arrivals:
            address, port, connection = self._arrivals.popleft()
            endpoint = Endpoint(parse_host(address), port)
            if connection is None:
                self._receiver.note_refusal(endpoint)
            else:
                self._receiver.take_connection(endpoint, connection)

    def close(self) -> None:
        while self._arrivals:
            if (connection := self._arrivals.popleft()[2]) is not None:
                sockets.reset(connection)


class NamespaceEntrance:
    """The child sends us sockets of its own network namespace, which we then watch."""

    def __init__(
        self, scope: Scope, plan: Plan, routes: Collection[Route], name_servers: list[Address]
    ) -> None:
        self._scope = scope
        self._routes = routes
        self._channel = network.add_to(plan, routes, name_servers)
        self._readers: dict[fds.Fd, Callable[[fds.Fd], object]] = {self._channel: self._adopt}

    def open(self, receiver: Receiver) -> None:
        self._receiver = receiver
        self._watch(self._channel)

    def catch_up(self, *, is_last: bool) -> None:
        """The loop keeps us up to date, but the tree's end may overtake its last packets."""
        if is_last:
            if self._channel in self._readers:
                self._adopt(self._channel)
            for fd, read in list(self._readers.items()):
                for _ in range(_BACKLOG // _BATCH):
                    if not read(fd):
                        break

    def close(self) -> None:
        self._scope.cancel_timers()
        for fd in list(self._readers):
            self._drop(fd)

    def _watch(self, fd: fds.Fd) -> None:
        self._scope.loop.watch(fd.number, partial(self._readers[fd], fd), self._scope)

    def _drop(self, fd: fds.Fd) -> None:
        del self._readers[fd]
        self._scope.loop.unwatch(fd.number)
        fd.close()

    # ---- Readers. One returns True if it has left more to read, which would be lost at the end.

    def _adopt(self, channel: fds.Fd) -> None:
        readers: dict[int, Callable[[fds.Fd], object]] = {
            socket.SOCK_STREAM: self._accept,
            socket.SOCK_DGRAM: self._read_questions,
            socket.SOCK_RAW: self._read_refusals,
        }
        with suppress(BlockingIOError):
            while (received := network.receive(channel)) is not None:
                kind, fd = received
                self._readers[fd] = readers[kind]
                self._watch(fd)
            self._drop(channel)

    def _accept(self, listener: fds.Fd) -> bool:
        for _ in range(_BATCH):
            try:
                connection = sockets.accept(listener)
            except BlockingIOError:
                return False
            except OSError:  # The connection stays queued, and the listener stays ready.
                self._scope.loop.unwatch(listener.number)
                self._scope.later(_PAUSE, partial(self._watch_again, listener))
                return False
            with sockets.borrowed(connection) as borrower:
                address, port, *_ = borrower.getsockname()
            self._receiver.take_connection(Endpoint(parse_host(address), port), connection)
        return True

    def _watch_again(self, listener: fds.Fd) -> None:
        self._scope.loop.unwatch(listener.number)
        self._watch(listener)

    def _read_questions(self, server: fds.Fd) -> None:
        with sockets.borrowed(server) as borrower, suppress(BlockingIOError):
            for _ in range(_BATCH):
                packet, sender = borrower.recvfrom(LONGEST_QUESTION)
                self._receiver.take_question(packet, partial(_reply, server, sender))

    def _read_refusals(self, raw: fds.Fd) -> None:
        for endpoint in refusals.read(raw, self._routes):
            self._receiver.note_refusal(endpoint)


def _reply(server: fds.Fd, client: Any, answer: bytes) -> None:
    if server.number >= 0:
        with sockets.borrowed(server) as borrower:
            borrower.sendto(answer, client)
