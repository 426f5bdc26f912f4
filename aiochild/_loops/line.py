"""A few things that tasks take turns with, in the order that they asked."""

from __future__ import annotations

from collections import OrderedDict
from collections.abc import Iterable
from typing import Generic, TypeVar

from .monitor import Monitor
from .reactor import Reactor

T = TypeVar("T")


class Line(Generic[T]):
    """What is given back goes straight to the first that waits, so nobody can push in."""

    def __init__(self, loop: Reactor, things: Iterable[T]) -> None:
        self._loop = loop
        self._free = list(things)
        self._waiting: OrderedDict[Monitor, list[T]] = OrderedDict()

    async def take(self, timeout: float | None = None) -> T | None:
        """None after `timeout`. It is no checkpoint unless it has to wait."""
        if self._free:
            return self._free.pop()
        monitor = Monitor(self._loop)
        handed = self._waiting[monitor] = []
        try:
            await monitor.until_within(handed.__len__, timeout)
            return handed.pop() if handed else None
        finally:
            self._waiting.pop(monitor, None)
            if handed:  # just as the wait was cancelled
                self.give_back(handed.pop())

    def give_back(self, thing: T) -> None:
        if self._waiting:
            monitor, handed = self._waiting.popitem(last=False)
            handed.append(thing)
            monitor.notify()
        else:
            self._free.append(thing)
