"""A reactor in a loop that is not ours, which watches one epoll set for it.

Registering with asyncio or trio costs ten times what epoll itself does. The set is open only
while it is needed.
"""

from __future__ import annotations

import select
import weakref
from abc import abstractmethod
from functools import partial
from typing import Any

from .._kernel import fds
from .interface import Callback
from .reactor import Owner, Reactor, Resident

_EVENTS_A_DISPATCH = 32

_guests: weakref.WeakSet[Guest] = weakref.WeakSet()


class Guest(Reactor):
    def __init__(self, native: Any) -> None:
        super().__init__()
        self.native = native
        self._set: select.epoll | None = None
        self._poll = tuple
        with fds.lock:
            _guests.add(self)

    @abstractmethod
    def _attach(self, fd: int) -> None:
        """Dispatch whenever `fd` is readable, and end the reactor if the loop ends meanwhile."""

    @abstractmethod
    def _detach(self, fd: int) -> None: ...

    def watch(self, fd: int, callback: Callback, owner: Owner, write: bool = False) -> None:
        if self.has_ended:
            return
        try:
            (self._set or self._open()).register(fd, select.EPOLLOUT if write else select.EPOLLIN)
        except BaseException:
            self._close_if_idle()
            raise
        self._watches[fd] = callback, owner

    def unwatch(self, fd: int) -> None:
        if self._watches.pop(fd, None) is not None and self._set is not None:
            try:
                self._set.unregister(fd)
            except (OSError, ValueError):  # The host has closed one of the two, or has forked.
                pass
            if not self._residents:
                self._close_if_idle()

    def discharge(self, resident: Resident) -> None:
        self._residents.discard(resident)
        self._close_if_idle()

    def _open(self) -> select.epoll:
        with fds.lock:
            created = fds.with_room(_new_set)
            try:
                self._attach(created.fileno())
            except BaseException:
                created.close()
                raise
            self._set, self._poll = created, partial(created.poll, 0, _EVENTS_A_DISPATCH)
        return created

    def _close_if_idle(self) -> None:
        if self._set is not None and not (self._watches or self._residents):
            with fds.lock:
                closing, self._set, self._poll = self._set, None, tuple
                if not closing.closed:  # A forked copy shares the loop's own set with the original.
                    self._detach(closing.fileno())
                    closing.close()

    def end(self) -> None:
        try:
            super().end()
        finally:
            if self._set is not None:
                self._set.close()
                self._set, self._poll = None, tuple


def _new_set() -> select.epoll:
    if (created := select.epoll()).fileno() > 2:
        return created
    with created:  # The host has closed a standard stream.
        return select.epoll.fromfd(fds.duplicate(created.fileno()).detach())


def _forget() -> None:
    for guest in _guests:
        if guest._set is not None:
            guest._set.close()
            guest._poll = tuple


fds.after_fork.append(_forget)
