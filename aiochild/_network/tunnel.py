"""Joins a connection of the child's to one of ours to the server."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from functools import partial

from .._kernel import fds
from .._kernel.sandbox.network import Address
from .._loops.reactor import Reactor
from .._loops.scope import Scope
from . import sockets

CHUNK = 128 * 1024  # the most that we hold for each direction

_HEAD_START = 0.25  # of each address over the next, as RFC 8305 advises
_MOST_ADDRESSES = 8
_LAST_WORDS_TIME = 1.0  # how long what a side sent before its reset may take to pass on


async def dial(loop: Reactor, addresses: Sequence[Address], port: int) -> fds.Fd:
    """Connects to the first of `addresses` that answers. Raises the first error if none does."""
    connected: list[fds.Fd] = []
    errors: list[OSError] = []
    tried = 0

    async def attempt(address: Address) -> None:
        try:
            connected.append(await sockets.connect(loop, address, port))
        except OSError as error:
            errors.append(error)

    def is_settled() -> bool:
        return bool(connected) or len(errors) == tried

    try:
        async with Scope(loop) as scope:
            for address in addresses[:_MOST_ADDRESSES]:
                if not connected:
                    tried += 1
                    scope.start(partial(attempt, address))
                    await scope.until(is_settled, _HEAD_START)
            await scope.until(is_settled)
        if not connected:
            raise errors[0]
        return connected.pop(0)
    finally:
        errors.clear()  # Their tracebacks lead back to this frame.
        for spare in connected:
            spare.close()


class Tunnel:
    """Copies both ways, and passes on each side's half-close or reset. It owns `child`."""

    def __init__(self, loop: Reactor, child: fds.Fd) -> None:
        self.child = child
        self.owes_server = True  # The child may have sent something that the server still lacks.
        self.last_sent = 0.0  # when the server last took some, by the loop's clock
        self._loop = loop
        self._is_broken = False  # One side takes no more.
        self._is_reset = False

    async def run(
        self,
        server: fds.Fd,
        first_bytes: bytes = b"",
        rewrite_answer: Callable[[bytes], bytes] = bytes,
    ) -> None:
        """Returns once both connections are closed. `first_bytes` came from the child."""
        self.owes_server = True
        try:
            for fd in (self.child, server):
                sockets.send_without_delay(fd)
            async with Scope(self._loop) as scope:
                up = scope.start(partial(self._copy, self.child, server, first_bytes, bytes))
                down = scope.start(partial(self._copy, server, self.child, b"", rewrite_answer))
                await scope.until(lambda: self._is_broken or (up.done and down.done))
                await scope.until(lambda: up.done and down.done, _LAST_WORDS_TIME)
        finally:
            for fd in (self.child, server):
                if self._is_broken or self.owes_server:
                    sockets.reset(fd)
                fd.close()

    async def _copy(
        self, source: fds.Fd, sink: fds.Fd, data: bytes, rewrite: Callable[[bytes], bytes]
    ) -> None:
        """An error in reading ends the tunnel at once. After one in writing, the other direction
        may still have that side's last words to read."""
        while True:
            try:
                await sockets.send(self._loop, sink, data)
            except OSError as error:
                self._is_broken = True
                # The kernel reports a reset once, so the other direction will see a plain end.
                self._is_reset = self._is_reset or not isinstance(error, BrokenPipeError)
                return
            if source is self.child:
                self.last_sent = self._loop.now()
            data = b""  # An idle connection holds nothing.
            try:
                data = await sockets.receive(self._loop, source, CHUNK)
            except OSError:
                self._is_broken = True
                raise
            if not data:
                break
            data = rewrite(data)
        if source is self.child:
            self.owes_server = False
        if not self._is_reset:
            try:
                sockets.end_sending(sink)
            except OSError:
                self._is_broken = True
