"""How `supervise` tells that a child is ready."""

from __future__ import annotations

import errno
import os
import socket
from abc import ABC, abstractmethod
from collections.abc import Awaitable, Callable
from functools import partial
from typing import Any

from .._io.delivery import FunctionSink
from .._io.lines import Cutter
from .._io.search import Pattern, Search, check_pattern
from .._io.stdio import Stdio
from .._loops.scope import Scope
from .._model import checks
from .._model.backoff import Backoff
from .start import look_up

_CONNECT_TIME = 1.0


class Check:
    """The readiness of one child."""

    def __init__(self) -> None:
        self.is_ready = False
        self.refusal: OSError | None = None  # the latest error that meant "not yet"
        self.error: Exception | None = None  # any other, which ends the check

    def close(self) -> None:
        """Stops looking at the child's output."""

    def is_over(self) -> bool:
        return self.is_ready or self.error is not None

    async def run(self) -> None:
        """Does the check's work, if it takes any. It is cancelled when the answer is not needed."""


class Readiness(ABC):
    """A value for the `ready` option."""

    needs_output = False

    async def before_first_start(self, scope: Scope, timeout: float | None) -> None:  # noqa: B027
        pass

    @abstractmethod
    def begin(self, scope: Scope, stdio: Stdio, child: Any, encoding: str | None) -> Check:
        """Called before any of the child's output is read. `child` is the public `Child`."""


class _Polling(Check):
    """Asks a function until it says yes. An `OSError`, such as a refused connection, is a no."""

    def __init__(self, scope: Scope, stdio: Stdio, ask: Callable[[], object]) -> None:
        super().__init__()
        self._scope = scope
        self._stdio = stdio
        self._ask = ask

    async def run(self) -> None:
        pauses = Backoff(0.005, 0.1)
        while True:
            consumed = self._consumed()
            try:
                answer = self._ask()
                self.is_ready = bool(await answer if isinstance(answer, Awaitable) else answer)
            except OSError as error:
                self.refusal = error
            except Exception as error:
                self.error = error
            if self.is_over():
                return
            if consumed != self._consumed():  # The function reads, and there may be more to read.
                await self._scope.loop.share()
            else:
                await self._scope.sleep(pauses.next())

    def _consumed(self) -> int:
        return sum(output.buffer.consumed for output in self._stdio.outputs)


class WhenFunctionSays(Readiness):
    def __init__(self, ask: Callable[[Any], object]) -> None:
        self._ask = ask

    def begin(self, scope: Scope, stdio: Stdio, child: Any, encoding: str | None) -> Check:
        return _Polling(scope, stdio, lambda: self._ask(child))


class _Searching(Check):
    def __init__(self, scope: Scope, stdio: Stdio, pattern: Pattern, encoding: str) -> None:
        super().__init__()
        self._scope = scope
        self._outputs = stdio.outputs
        self._sinks: list[FunctionSink] = []
        for output in self._outputs:
            look = partial(self._look, Search(scope.loop, pattern, encoding))
            self._sinks.append(FunctionSink(scope, look, Cutter(None, "strict")))
            output.add_targets(self._sinks[-1:])

    async def _look(self, search: Search, chunk: bytes) -> None:
        if await search.feed(chunk):
            self.is_ready = True
            self.close()

    def close(self) -> None:
        while self._sinks:
            self._sinks.pop().close()
        for output in self._outputs:
            output.flow()
        self._scope.notify()


class _WhenOutput(Readiness):
    needs_output = True

    def __init__(self, pattern: Pattern) -> None:
        check_pattern(pattern)
        self._pattern = pattern

    def begin(self, scope: Scope, stdio: Stdio, child: Any, encoding: str | None) -> Check:
        return _Searching(scope, stdio, self._pattern, encoding or "utf-8")


def when_output(pattern: Pattern) -> Readiness:
    """For `supervise`: the child is ready once its stdout or stderr matches.

    The output still reaches its targets, and nothing of it is consumed.

    Args:
        pattern: A literal `str` or `bytes`, or a compiled pattern, as for `OutputStream.expect`.

    Raises:
        TypeError, ValueError: The pattern is of another type, or empty.

    Example:
        async with supervise(["redis-server"], ready=when_output("Ready to accept")):
            ...
    """
    return _WhenOutput(pattern)


class _WhenListening(Readiness):
    def __init__(self, place: int | bytes, host: str) -> None:
        self._place = place
        self._host = host
        self._addresses: list[tuple[int, Any]] = [(socket.AF_UNIX, place)]

    async def before_first_start(self, scope: Scope, timeout: float | None) -> None:
        host, place = self._host, self._place
        if isinstance(place, int):

            def resolve(flags: int = 0) -> list[tuple[int, Any]]:
                found = socket.getaddrinfo(host, place, type=socket.SOCK_STREAM, flags=flags)
                return [(family, address) for family, *_, address in found]

            try:
                self._addresses = resolve(socket.AI_NUMERICHOST)
            except socket.gaierror:
                self._addresses = await look_up(scope.loop, resolve, "the host", host, timeout)
        try:
            await self._connect(scope)
        except OSError:
            return
        why = f"{os.strerror(errno.EADDRINUSE)} (something listens there before the first start)"
        name = f"{host}:{place}" if isinstance(place, int) else os.fsdecode(place)
        raise OSError(errno.EADDRINUSE, why, name)

    def begin(self, scope: Scope, stdio: Stdio, child: Any, encoding: str | None) -> Check:
        return _Polling(scope, stdio, partial(self._connect, scope))

    async def _connect(self, scope: Scope) -> bool:
        error = errno.ECONNREFUSED
        for family, address in self._addresses:
            with socket.socket(family, socket.SOCK_STREAM | socket.SOCK_NONBLOCK) as probe:
                error = probe.connect_ex(address)
                if error == errno.EINPROGRESS:
                    error = errno.ETIMEDOUT
                    if await scope.until_ready(probe.fileno(), write=True, timeout=_CONNECT_TIME):
                        error = probe.getsockopt(socket.SOL_SOCKET, socket.SO_ERROR)
                if not error and family != socket.AF_UNIX and probe.getsockname() == address:
                    error = errno.ECONNREFUSED  # The kernel gave us that very port.
            if not error or (error == errno.EAGAIN and family == socket.AF_UNIX):  # a full backlog
                return True
        raise OSError(error, os.strerror(error))


def when_listening(
    port_or_path: int | str | bytes | os.PathLike[Any], host: str = "127.0.0.1"
) -> Readiness:
    """For `supervise`: the child is ready once a TCP port or a Unix socket accepts a connection.

    If something listens there before the first start, entering the block raises `OSError`.

    Args:
        port_or_path: The number of a port, or the path of a socket.
        host: The name or address to reach a port at.

    Raises:
        TypeError, ValueError: An argument is wrong. The message names it.

    Example:
        async with supervise(["python", "-m", "http.server", "8000"], ready=when_listening(8000)):
            ...
    """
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
