"""How `supervise` tells that a child is ready."""

from __future__ import annotations

import errno
import os
import socket
from abc import ABC, abstractmethod
from collections.abc import Awaitable, Callable
from typing import Any

from .._engine.lookup import look_up
from .._io.search import Pattern, Search, SearchSink, check_pattern
from .._loops.monitor import Monitor
from .._model import checks
from .child import Child

_FIRST_RETRY, _LONGEST_RETRY = 0.005, 0.1
_CONNECT_PATIENCE = 1.0


class Attempt:
    """One child's way to being ready."""

    is_ready = False
    refusal: OSError | None = None  # the latest that meant "not yet"
    probe: Callable[[], Awaitable[None]] | None = None  # the work, if it takes any


class Readiness(ABC):
    needs_output = False

    async def before_first_start(self, monitor: Monitor, timeout: float | None) -> None:  # noqa: B027
        pass

    @abstractmethod
    def begin(self, child: Child, encoding: str | None) -> Attempt:
        """Called before any of the child's output is read."""


class Polled(Readiness):
    """Asks a function until it says yes. An `OSError`, such as a refused connection, is a no."""

    def __init__(self, ask: Callable[[Child], Awaitable[object] | bool]) -> None:
        self._ask = ask

    def begin(self, child: Child, encoding: str | None) -> Attempt:
        attempt = Attempt()
        attempt.probe = lambda: self._poll(child, attempt)
        return attempt

    async def _poll(self, child: Child, attempt: Attempt) -> None:
        lifecycle, pause = child._lifecycle, _FIRST_RETRY
        monitor, outputs = lifecycle.monitor, lifecycle.stdio.outputs
        while True:
            before = [output.progress() for output in outputs]
            try:
                answer = self._ask(child)
                if await answer if isinstance(answer, Awaitable) else answer:
                    attempt.is_ready = True
                    return
            except OSError as error:
                attempt.refusal = error
            if before != [output.progress() for output in outputs]:  # There may be more to read.
                await monitor.loop.share()
            else:
                await monitor.sleep(pause)
                pause = min(pause * 2, _LONGEST_RETRY)


class _WhenOutput(Readiness):
    needs_output = True

    def __init__(self, pattern: Pattern) -> None:
        check_pattern(pattern)
        self._pattern = pattern

    def begin(self, child: Child, encoding: str | None) -> Attempt:
        attempt, lifecycle = Attempt(), child._lifecycle
        monitor = lifecycle.monitor

        def on_match() -> None:
            attempt.is_ready = True
            while sinks:
                sinks.pop().is_spent = True
            monitor.notify()

        sinks: list[SearchSink] = []
        for output in lifecycle.stdio.outputs:
            sinks.append(SearchSink(Search(self._pattern, encoding or "utf-8"), on_match))
            output.add_target(sinks[-1])
        return attempt


def when_output(pattern: Pattern) -> Readiness:
    """For `supervise`: ready once stdout or stderr matches, as `expect` would."""
    return _WhenOutput(pattern)


class _WhenListening(Polled):
    def __init__(self, place: int | bytes, host: str) -> None:
        super().__init__(lambda child: self._connect(child._lifecycle.monitor))
        self._place = place
        self._host = host
        self._addresses: list[tuple[int, Any]] = [(socket.AF_UNIX, place)]

    async def before_first_start(self, monitor: Monitor, timeout: float | None) -> None:
        host, place = self._host, self._place
        if isinstance(place, int):

            def resolve(flags: int = 0) -> list[tuple[int, Any]]:
                found = socket.getaddrinfo(host, place, type=socket.SOCK_STREAM, flags=flags)
                return [(family, address) for family, *_, address in found]

            try:
                self._addresses = resolve(socket.AI_NUMERICHOST)
            except socket.gaierror:
                self._addresses = await look_up(monitor.loop, resolve, "the host", host, timeout)
        try:
            await self._connect(monitor)
        except OSError:
            return
        why = f"{os.strerror(errno.EADDRINUSE)} (something listens there before the first start)"
        name = f"{host}:{place}" if isinstance(place, int) else os.fsdecode(place)
        raise OSError(errno.EADDRINUSE, why, name)

    async def _connect(self, monitor: Monitor) -> bool:
        error = errno.ECONNREFUSED
        for family, address in self._addresses:
            with socket.socket(family, socket.SOCK_STREAM | socket.SOCK_NONBLOCK) as probe:
                error = probe.connect_ex(address)
                if error == errno.EINPROGRESS:
                    error = errno.ETIMEDOUT
                    if await monitor.until_ready(
                        probe.fileno(), write=True, timeout=_CONNECT_PATIENCE
                    ):
                        error = probe.getsockopt(socket.SOL_SOCKET, socket.SO_ERROR)
                if not error and family != socket.AF_UNIX and probe.getsockname() == address:
                    error = errno.ECONNREFUSED  # The kernel gave us that very port.
            if not error or (error == errno.EAGAIN and family == socket.AF_UNIX):  # a full backlog
                return True
        raise OSError(error, os.strerror(error))


def when_listening(
    port_or_path: int | str | bytes | os.PathLike[Any], host: str = "127.0.0.1"
) -> Readiness:
    """For `supervise`: ready once a TCP port or a Unix socket accepts a connection."""
    if not isinstance(host, str):
        raise TypeError(f"host must be a str, not {type(host).__name__}")
    if not isinstance(port_or_path, (str, bytes, os.PathLike)):
        return _WhenListening(checks.integer("port_or_path", port_or_path, 1, 65535), host)
    if host != "127.0.0.1":
        raise ValueError("host is for a port, and port_or_path is a path")
    path = os.fsencode(port_or_path)
    if not 0 < len(path) < 108:
        raise ValueError("port_or_path must have from 1 to 107 bytes, to be a socket's path")
    return _WhenListening(path, host)
