"""The watches and timers of one loop. Every callback of ours runs from here.

An error in a callback goes to the callback's owner, and its watch or timer is dropped: so it
can neither be lost nor repeat.
"""

from __future__ import annotations

import math
from abc import abstractmethod
from collections.abc import Iterable
from heapq import heapify, heappop, heappush
from typing import Any, Protocol, TypeAlias

from .interface import Callback, Loop

Timer: TypeAlias = list[Any]  # when, a serial number, the callback (None once spent), its owner


def is_pending(timer: Timer) -> bool:
    return timer[2] is not None


class Owner(Protocol):
    def fail(self, error: BaseException) -> None:
        """Hears what one of its callbacks raised."""


class Resident(Protocol):
    def end_with_loop(self) -> None:
        """The loop has ended, or is being collected, perhaps in another thread."""


class Reactor(Loop):
    # An alarm that nobody needs any more is left to ring, which spares the next call setting
    # one. A loop that would not end meanwhile says no.
    keeps_alarm = True

    def __init__(self) -> None:
        self.has_ended = False
        self.starts = 0  # of children, since the last dispatch
        self.start_queue: Any = None  # of those that wait for a later one
        self._wakes_at = math.inf
        self._serial = self._live_timers = 0
        self._watches: dict[int, tuple[Callback, Owner]] = {}
        self._timers: list[Timer] = []
        self._residents: set[Resident] = set()

    # ---- Descriptors

    @abstractmethod
    def watch(self, fd: int, callback: Callback, owner: Owner, write: bool = False) -> None:
        """Calls back whenever `fd` is ready, which is only a hint. Unwatch before closing it.

        A descriptor has one watch at a time, in either direction.
        """

    @abstractmethod
    def unwatch(self, fd: int) -> None: ...

    def admit(self, resident: Resident) -> bool:
        """Until `discharge`, it stays alive, and hears if the loop ends. Watch something first.

        Returns whether it is the only one.
        """
        self._residents.add(resident)
        return len(self._residents) == 1

    def discharge(self, resident: Resident) -> None:
        self._residents.discard(resident)

    # ---- Timers

    def later(self, delay: float, callback: Callback, owner: Owner) -> Timer:
        """It never fires early, nor in the dispatch that is under way."""
        self._serial += 1
        self._live_timers += 1
        now = self.now()
        heappush(self._timers, timer := [now + delay, self._serial, callback, owner])
        if now + delay < self._wakes_at or self._wakes_at < now:  # The latter may have been lost.
            self._reschedule()
        return timer

    def sooner(self, timer: Timer | None, delay: float, callback: Callback, owner: Owner) -> Timer:
        """As `later`, in place of `timer`, unless that is pending and due first."""
        if timer is not None:
            if timer[2] is not None and timer[0] <= self.now() + delay:
                return timer
            self.cancel(timer)
        return self.later(delay, callback, owner)

    def cancel(self, timer: Timer) -> None:
        if timer[2] is None:
            return
        timer[2] = timer[3] = None
        self._live_timers -= 1
        if not self._live_timers:
            self._timers.clear()
            if not self.keeps_alarm:
                self._reschedule()
        elif len(self._timers) > 2 * self._live_timers + 64:
            self._timers[:] = [each for each in self._timers if each[2] is not None]
            heapify(self._timers)

    def _reschedule(self) -> None:
        self._wakes_at = self._timers[0][0] if self._timers else math.inf
        if not self.has_ended:
            self._wake_at(self._wakes_at)

    # ---- For the loop

    def _wake_at(self, when: float) -> None:
        """Dispatch at that time, in place of any earlier request. It may be infinite."""

    @abstractmethod
    def _poll(self) -> Iterable[int]:
        """The watched descriptors that are ready."""

    def _dispatch(self, registration: object = None) -> None:
        """`registration` is for a loop that needs to have something held for it."""
        self.starts = 0
        watches, newest_timer = self._watches, self._serial
        for fd in self._poll():
            if (watch := watches.get(fd)) is not None:
                try:
                    watch[0]()
                except BaseException as error:
                    if watches.get(fd) is watch:
                        self.unwatch(fd)
                    self._fail(watch[1], error)
        if self._wakes_at <= self.now():
            try:
                self._fire_timers(newest_timer)
            finally:
                self._reschedule()

    def _fire_timers(self, newest: int) -> None:
        timers, now = self._timers, self.now()
        while timers and (timers[0][2] is None or (timers[0][0] <= now and timers[0][1] <= newest)):
            _, _, callback, owner = timer = heappop(timers)
            if callback is not None:
                try:
                    timer[2] = timer[3] = None
                    self._live_timers -= 1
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
            for timer in self._timers:
                timer[2] = timer[3] = None
