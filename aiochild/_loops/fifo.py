"""A pool of resources that tasks get in the order that they asked."""

from __future__ import annotations

from collections import OrderedDict
from collections.abc import Iterable
from typing import Generic, TypeVar

from .reactor import Reactor
from .scope import Scope

T = TypeVar("T")


class Fifo(Generic[T]):
    """A released resource goes straight to the task that has waited longest, so none can push in.

    No resource may be None.
    """

    def __init__(self, resources: Iterable[T] = ()) -> None:
        self.free = list(resources)
        # Each waiting task's scope, and the list in which the task receives its resource.
        self._waiting: OrderedDict[Scope, list[T]] = OrderedDict()

    @property
    def has_waiters(self) -> bool:
        return bool(self._waiting)

    async def acquire(self, loop: Reactor, timeout: float | None = None) -> T | None:
        """Returns a resource, or None after `timeout`. It is a checkpoint only if it must wait."""
        if self.free:
            return self.free.pop()
        scope = Scope(loop)
        received = self._waiting[scope] = []
        try:
            await scope.until(lambda: received, timeout)
            return received.pop() if received else None
        finally:
            self._waiting.pop(scope, None)
            if received:  # The resource came just as the wait was cancelled.
                self.release(received.pop())

    def release(self, resource: T) -> None:
        if self._waiting:
            scope, received = self._waiting.popitem(last=False)
            received.append(resource)
            scope.notify()
        else:
            self.free.append(resource)
