"""Works through any number of items lazily, a few at a time."""

from __future__ import annotations

import os
from abc import abstractmethod
from collections.abc import AsyncIterable, AsyncIterator, Awaitable, Callable, Iterable
from functools import partial
from types import TracebackType
from typing import Any, Self, TypeVar

from .._loops.current import current_loop
from .._loops.monitor import Monitor, Task
from .._loops.reactor import Reactor
from .._model import checks
from .shutdown import outwait

T = TypeVar("T")


def check_items(name: str, value: object) -> None:
    if isinstance(value, (str, bytes)) or not isinstance(value, (Iterable, AsyncIterable)):
        raise TypeError(f"{name} must be an iterable of {name}, not {type(value).__name__}")


def check_limit(name: str, value: object) -> int:
    """None means one for each usable CPU."""
    return len(os.sched_getaffinity(0)) if value is None else checks.integer(name, value, 1)


class Schedule(AsyncIterator[T]):
    """A context manager that yields each item's answer as it comes, or with `ordered` in order."""

    _call: str  # as errors name it
    _monitor: Monitor | None = None
    _source_error: Exception | None = None
    _is_open = True  # to more items
    _is_left = False

    def __init__(
        self,
        items: Iterable[Any] | AsyncIterable[Any],
        limit: int,
        ordered: bool,
        loop: Reactor | None = None,
    ) -> None:
        """Without `loop`, it runs on that of the task that enters it."""
        self._loop = loop
        self._items = items
        self._limit = limit
        # Answers that nobody has taken hold the next items back, which bounds the memory.
        self._window = limit * (4 if ordered else 2)
        self._ordered = ordered
        self._running: dict[int, Task] = {}
        self._finished: dict[int, T | None] = {}
        self._started = self._taken = 0

    @abstractmethod
    def _prepare(
        self, monitor: Monitor, index: int, item: Any
    ) -> Callable[[], Awaitable[T | None]]:
        """The work for one item, whose answer is None if there is nothing to report.

        It is called at once, since the iterable may reuse its objects.
        """

    async def __aenter__(self) -> Self:
        if self._monitor is not None:
            raise RuntimeError(f"a {self._call}() can be entered only once")
        await (loop := self._loop or current_loop()).checkpoint()
        self._monitor = monitor = Monitor(loop)
        monitor.is_claimed = True
        self._owner = os.getpid()
        self._driver = Task(monitor, partial(self._drive, monitor))
        return self

    async def __aexit__(
        self,
        kind: type[BaseException] | None,
        error: BaseException | None,
        trace: TracebackType | None,
    ) -> None:
        self._is_left, self._is_open = True, False
        if self._monitor is not None and self._owner == os.getpid():
            await outwait(self._monitor, [self._driver, *self._running.values()], error)

    async def __anext__(self) -> T:
        if (monitor := self._monitor) is None or self._is_left:
            raise RuntimeError(f"iterate inside the block: `async with {self._call}(...) as each:`")
        await monitor.loop.share()
        while True:
            await monitor.until(self._has_news, as_owner=True)
            if not self._has_next():
                break
            answer = self._finished.pop(
                self._taken if self._ordered else next(iter(self._finished))
            )
            self._taken += 1
            monitor.notify()
            if answer is not None:
                return answer
        # An error of the iterable comes last, so that the items before it are not lost.
        error, self._source_error = self._source_error, None
        raise error or StopAsyncIteration

    def _start_no_more(self) -> None:
        self._is_open = False
        self._driver.cancel()

    def _has_next(self) -> bool:
        return self._taken in self._finished if self._ordered else bool(self._finished)

    def _has_news(self) -> bool:
        return self._has_next() or (self._driver.done and not self._running)

    def _has_room(self) -> bool:
        return len(self._running) < self._limit and self._started - self._taken < self._window

    async def _drive(self, monitor: Monitor) -> None:
        try:
            if isinstance(self._items, AsyncIterable):
                async for item in self._items:
                    if not await self._begin(monitor, item):
                        return
            else:
                for item in self._items:
                    if not await self._begin(monitor, item):
                        return
        except Exception as error:
            self._source_error = error

    async def _begin(self, monitor: Monitor, item: Any) -> bool:
        """Starts on an item, and returns when there is room for the next, if one is wanted."""
        if self._is_open:  # The iterable may have swallowed the cancellation.
            index, self._started = self._started, self._started + 1
            work = partial(self._work, index, self._prepare(monitor, index, item))
            self._running[index] = Task(monitor, work, partial(self._running.pop, index))
            await monitor.until(self._has_room)
        return self._is_open

    async def _work(self, index: int, work: Callable[[], Awaitable[T | None]]) -> None:
        self._finished[index] = await work()
