"""The descriptors that the server's loop leaves to Python. No child inherits one."""

from __future__ import annotations

from .core import check, lib

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable


class Events:
    def __init__(self) -> None:
        self.handlers: dict[int, Callable[[], object]] = {}

    def watch(self, fd: int, handler: Callable[[], object]) -> None:
        """Calls `handler` while `fd` is readable."""
        check(lib.ac_server_watch(fd))
        self.handlers[fd] = handler

    def unwatch(self, fd: int) -> None:
        self.handlers.pop(fd, None)
        lib.ac_server_unwatch(fd)

    def close(self, fd: int) -> None:
        del self.handlers[fd]
        lib.ac_server_drop(fd)

    def admit(self, fd: int) -> None:
        """From now on the loop takes calls from `fd`, and owns it."""
        del self.handlers[fd]
        check(lib.ac_server_admit(fd))
