"""Spreads a burst of spawns over several turns of the loop, so that it stays responsive.

Without this, gathering a thousand commands would start them all before the loop next
looked at a timer or a socket.
"""

from __future__ import annotations

from collections import OrderedDict

from .._kernel.local import Burst
from .._loops.monitor import Monitor
from .._loops.reactor import Reactor, Timer

_PER_TURN = 3


class _Queue:
    _timer: Timer | None = None
    _burst: Burst | None = None
    _members = 0  # those that wait, and those that were admitted and have yet to run

    def __init__(self, loop: Reactor) -> None:
        self._loop = loop
        self.waiting: OrderedDict[Monitor, None] = OrderedDict()

    def join(self, monitor: Monitor) -> None:
        self._members += 1
        self._burst = self._burst or Burst()
        self.waiting[monitor] = None
        self._admit_soon()

    def _admit_soon(self) -> None:
        self._timer = self._loop.sooner(self._timer, 0, self._admit, self)

    def _admit(self) -> None:
        for _ in range(min(_PER_TURN, len(self.waiting))):
            self.waiting.popitem(last=False)[0].notify()
        if self.waiting:
            self._admit_soon()
        else:
            self._loop.start_queue = None

    def leave(self, monitor: Monitor) -> None:
        self.waiting.pop(monitor, None)
        self._members -= 1
        if not self._members and self._burst is not None:
            self._burst.end()
            self._burst = None

    def fail(self, error: BaseException) -> None:
        self._admit_soon()
        if self.waiting:
            next(iter(self.waiting)).fail(error)


def must_wait(loop: Reactor) -> bool:
    loop.starts += 1
    return loop.starts > _PER_TURN or loop.start_queue is not None


async def wait(monitor: Monitor) -> None:
    loop = monitor.loop
    queue = loop.start_queue = loop.start_queue or _Queue(loop)
    try:
        queue.join(monitor)
        await monitor.until(lambda: monitor not in queue.waiting, as_owner=True)
    finally:
        queue.leave(monitor)
