"""A few things that tasks take turns with, in the order that they asked."""

from __future__ import annotations

from collections import OrderedDict
from collections.abc import Callable, Iterable
from typing import Generic, TypeVar

from .monitor import Monitor
from .reactor import Reactor

T = TypeVar("T")


class Line(Generic[T]):
    """What is given back goes straight to the first that waits, so nobody can push in."""

    def __init__(self, loop: Reactor, things: Iterable[T]) -> None:
        self._loop = loop
        self._free = list(things)
        self._waiting: OrderedDict[Callable[[T], object], None] = OrderedDict()

    def join(self, on_turn: Callable[[T], object]) -> T | None:
        """A thing, if one is free. Otherwise `on_turn` gets one later, unless it has left."""
        if self._free:
            return self._free.pop()
        self._waiting[on_turn] = None
        return None

    def leave(self, on_turn: Callable[[T], object]) -> None:
        self._waiting.pop(on_turn, None)

    def give_back(self, thing: T) -> None:
        if self._waiting:
            self._waiting.popitem(last=False)[0](thing)
        else:
            self._free.append(thing)

    async def take(self, timeout: float | None = None) -> T | None:
        """None after `timeout`. It is no checkpoint unless it has to wait."""

        def on_turn(thing: T) -> None:
            handed.append(thing)
            monitor.notify()

        if (thing := self.join(on_turn)) is not None:
            return thing
        monitor = Monitor(self._loop)
        handed: list[T] = []
        try:
            await monitor.until_within(handed.__len__, timeout)
            return handed.pop() if handed else None
        finally:
            self.leave(on_turn)
            if handed:  # just as the wait was cancelled
                self.give_back(handed.pop())
