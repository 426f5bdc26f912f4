"""The server's event loop. It knows every descriptor that a child must not inherit."""

from __future__ import annotations

import os
import select

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable


class Events:
    def __init__(self) -> None:
        self._epoll = select.epoll()
        self._handlers: dict[int, Callable[[], object]] = {}
        self._ready: dict[int, int] = {}
        self.private = {self._epoll.fileno()}

    def watch(self, fd: int, handler: Callable[[], object]) -> None:
        """Calls `handler` while `fd` is readable, in place of any earlier one."""
        if fd not in self._handlers:
            self._epoll.register(fd, select.EPOLLIN)
        self._handlers[fd] = handler
        self.private.add(fd)

    def unwatch(self, fd: int) -> None:
        if self._handlers.pop(fd, None) is not None:
            self._epoll.unregister(fd)
            self._ready.pop(fd, None)  # The number may be another's before this turn is over.

    def close(self, fd: int) -> None:
        self.unwatch(fd)
        self.private.discard(fd)
        os.close(fd)

    def turn(self, timeout: float | None) -> None:
        """Each ready descriptor gets one call, so that none can starve the others."""
        self._ready = ready = dict(self._epoll.poll(timeout, 64))
        while ready:
            self._handlers[ready.popitem()[0]]()
