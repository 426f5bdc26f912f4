"""The watches and timers of one loop. Every callback of ours runs from here.

An error in a callback goes to the callback's owner, and the callback's watch or timer is dropped.
So an error can neither be lost nor repeat.
"""

from __future__ import annotations

import itertools
import math
from abc import abstractmethod
from collections.abc import Iterable
from heapq import heapify, heappop, heappush
from typing import Any, Protocol

from .interface import Callback, Loop


class Owner(Protocol):
    def fail(self, error: BaseException) -> None:
        """Hears what one of its callbacks raised."""


class Resident(Protocol):
    def end_with_loop(self) -> None:
        """The loop has ended, or is being collected, perhaps in another thread."""


class Timer:
    """A callback that is due at `when`, by the loop's clock."""

    def __init__(self, reactor: Reactor, when: float, callback: Callback, owner: Owner) -> None:
        self.when = when
        # None once the timer has fired or been cancelled, so that it keeps nothing alive.
        self.pending: tuple[Reactor, Callback, Owner] | None = reactor, callback, owner

    @property
    def is_pending(self) -> bool:
        return self.pending is not None

    def cancel(self) -> None:
        if self.pending is not None:
            reactor, self.pending = self.pending[0], None
            reactor._forget_timer()


class Reactor(Loop):
    def __init__(self) -> None:
        self.has_ended = False
        self.dispatches = 0  # how often the loop has served us
        self.locals: dict[type, Any] = {}  # what the upper layers keep for each loop, by its class
        self._wakes_at = math.inf
        self._watches: dict[int, tuple[Callback, Owner]] = {}
        # A heap. A cancelled timer stays in it until it comes to the top, or many have gathered.
        self._timers: list[tuple[float, int, Timer]] = []
        self._serials = itertools.count()
        self._pending_timers = 0
        self._residents: set[Resident] = set()

    # ---- Descriptors

    @abstractmethod
    def watch(self, fd: int, callback: Callback, owner: Owner, write: bool = False) -> None:
        """Calls back whenever `fd` is ready, which is only a hint. Unwatch `fd` before closing it.

        A descriptor has one watch at a time, in either direction.
        """

    @abstractmethod
    def unwatch(self, fd: int) -> None: ...

    def admit(self, resident: Resident) -> None:
        """Keeps `resident` alive until `discharge`, and tells it if the loop ends first.

        The reactor hears of the loop's end only once it has watched something, so do that first.
        """
        self._residents.add(resident)

    def discharge(self, resident: Resident) -> None:
        self._residents.discard(resident)

    # ---- Timers

    def later(self, delay: float, callback: Callback, owner: Owner) -> Timer:
        """The timer never fires early, nor in the dispatch that is under way."""
        now = self.now()
        timer = Timer(self, now + delay, callback, owner)
        heappush(self._timers, (timer.when, next(self._serials), timer))
        self._pending_timers += 1
        # An alarm that is overdue may have been lost to a KeyboardInterrupt.
        if timer.when < self._wakes_at or self._wakes_at < now:
            self._reschedule()
        return timer

    def sooner(self, timer: Timer | None, delay: float, callback: Callback, owner: Owner) -> Timer:
        """As `later`, in place of `timer`, unless that one is pending and due first."""
        if timer is not None:
            if timer.is_pending and timer.when <= self.now() + delay:
                return timer
            timer.cancel()
        return self.later(delay, callback, owner)

    def _forget_timer(self) -> None:
        self._pending_timers -= 1
        if not self._pending_timers:
            self._timers.clear()
            self._reschedule()
        elif len(self._timers) > 2 * self._pending_timers + 64:
            self._timers[:] = [entry for entry in self._timers if entry[2].is_pending]
            heapify(self._timers)

    def _reschedule(self) -> None:
        self._wakes_at = self._timers[0][0] if self._timers else math.inf
        if not self.has_ended:
            self._wake_at(self._wakes_at)

    # ---- For the loop

    def _wake_at(self, when: float) -> None:
        """Asks for a dispatch at that time, in place of any earlier request. It may be infinite."""

    @abstractmethod
    def _poll(self) -> Iterable[int]:
        """The watched descriptors that are ready."""

    def _dispatch(self, registration: object = None) -> None:
        """Runs the callbacks that are due. A loop may hold a `registration` for us in this call."""
        self.dispatches += 1
        first_new_serial = next(self._serials)
        for fd in self._poll():
            if (watch := self._watches.get(fd)) is not None:
                callback, owner = watch
                try:
                    callback()
                except BaseException as error:
                    if self._watches.get(fd) is watch:
                        self.unwatch(fd)
                    self._fail(owner, error)
        if self._wakes_at <= self.now():
            try:
                self._fire_timers(first_new_serial)
            finally:
                self._reschedule()

    def _fire_timers(self, first_new_serial: int) -> None:
        now = self.now()
        while self._timers:
            when, serial, timer = self._timers[0]
            if timer.pending is not None and (when > now or serial > first_new_serial):
                return
            heappop(self._timers)
            if timer.pending is not None:
                _, callback, owner = timer.pending
                try:
                    timer.pending = None
                    self._pending_timers -= 1
                    callback()
                except BaseException as error:
                    self._fail(owner, error)

    def _fail(self, owner: Owner, error: BaseException) -> None:
        owner.fail(error)

    def end(self) -> None:
        """For when the loop has gone: nothing more is called back."""
        self.has_ended = True
        try:
            while self._residents:
                self._residents.pop().end_with_loop()
        finally:
            self._watches.clear()
            for _, _, timer in self._timers:
                timer.pending = None
