"""A reactor inside the host's own loop, which watches one epoll set for the reactor.

Registering each descriptor with asyncio or trio would cost ten times what epoll itself does. The
set is open only while there is something to watch.
"""

from __future__ import annotations

from abc import abstractmethod
from collections.abc import Iterable
from typing import Any

from .._kernel import fds, syscalls
from .interface import Callback
from .reactor import Owner, Reactor, Resident


class HostedReactor(Reactor):
    def __init__(self, native: Any) -> None:
        super().__init__()
        self.native = native
        self._set: fds.Fd | None = None

    @abstractmethod
    def _attach(self, fd: int) -> None:
        """Dispatch whenever `fd` is readable, and end the reactor if the loop ends meanwhile."""

    @abstractmethod
    def _detach(self, fd: int) -> None: ...

    def watch(self, fd: int, callback: Callback, owner: Owner, write: bool = False) -> None:
        if self.has_ended:
            return
        if (error := syscalls.epoll_add(self._set or self._open(), fd, write)) < 0:
            self._close_if_idle()
            fds.checked(error)
        self._watches[fd] = callback, owner

    def unwatch(self, fd: int) -> None:
        if self._watches.pop(fd, None) is not None and self._set is not None:
            syscalls.epoll_remove(self._set, fd)
            if not self._residents:
                self._close_if_idle()

    def discharge(self, resident: Resident) -> None:
        self._residents.discard(resident)
        self._close_if_idle()

    def _open(self) -> fds.Fd:
        created = fds.with_room(syscalls.epoll_create)
        try:
            self._attach(created.number)
        except BaseException:
            created.close()
            raise
        self._set = created
        return created

    def _close_if_idle(self) -> None:
        if self._set is not None and not (self._watches or self._residents):
            closing, self._set = self._set, None
            if closing.number >= 0:  # A forked copy shares the loop's own set with the original.
                self._detach(closing.number)
                closing.close()

    def _poll(self) -> Iterable[int]:
        return [] if self._set is None else syscalls.epoll_ready(self._set)

    def end(self) -> None:
        try:
            super().end()
        finally:
            if self._set is not None:
                self._set.close()
                self._set = None
