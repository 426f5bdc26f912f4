"""Works through any number of items lazily, a few at a time."""

from __future__ import annotations

import os
from abc import abstractmethod
from collections.abc import AsyncIterable, AsyncIterator, Awaitable, Callable, Iterable
from functools import partial
from types import TracebackType
from typing import Any, Self, TypeVar

from .._loops.current import current_loop
from .._loops.interface import uninterrupted
from .._loops.reactor import Reactor
from .._loops.scope import Scope
from .._model import checks

T = TypeVar("T")

MOST_AT_ONCE = 100_000  # Each takes memory before it runs, and no machine has use for more.


def check_items(name: str, value: object) -> None:
    if isinstance(value, (str, bytes)) or not isinstance(value, (Iterable, AsyncIterable)):
        raise TypeError(f"{name} must be an iterable of {name}, not {type(value).__name__}")


def check_limit(name: str, value: object) -> int:
    """None means one for each usable CPU."""
    if value is None:
        return len(os.sched_getaffinity(0))
    return checks.integer(name, value, 1, MOST_AT_ONCE)


class Schedule(AsyncIterator[T]):
    """A context manager that yields each item's answer as it comes, or with `ordered` in order."""

    _call: str  # as errors name it
    _scope: Scope | None = None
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
        self._running = 0
        self._finished: dict[int, T | None] = {}
        self._started = self._taken = 0

    @abstractmethod
    def _prepare(self, loop: Reactor, index: int, item: Any) -> Callable[[], Awaitable[T | None]]:
        """Returns the work for one item, whose answer is None if there is nothing to report.

        This is called as soon as the item comes, since the iterable may reuse its objects.
        """

    @uninterrupted
    async def __aenter__(self) -> Self:
        if self._scope is not None:
            raise RuntimeError(f"a {self._call}() can be entered only once")
        await (loop := self._loop or current_loop()).checkpoint()
        self._scope = scope = Scope(loop)
        self._owner = os.getpid()
        self._driver = scope.start(partial(self._drive, scope))
        return self

    @uninterrupted
    async def __aexit__(
        self,
        kind: type[BaseException] | None,
        error: BaseException | None,
        trace: TracebackType | None,
    ) -> None:
        self._is_left, self._is_open = True, False
        if self._scope is not None and self._owner == os.getpid():
            self._scope.notify()  # Another task may be iterating.
            await self._scope.aclose(error)

    async def __anext__(self) -> T:
        if (scope := self._scope) is None or self._is_left:
            raise RuntimeError(f"iterate inside the block: `async with {self._call}(...) as each:`")
        await scope.loop.share()
        while True:
            await scope.until(self._has_news)
            if not self._has_next():
                break
            answer = self._finished.pop(
                self._taken if self._ordered else next(iter(self._finished))
            )
            self._taken += 1
            scope.notify()
            if answer is not None:
                return answer
        # An error of the iterable comes last, so that the items before it are not lost.
        error, self._source_error = self._source_error, None
        raise StopAsyncIteration if error is None else error

    def _start_no_more(self) -> None:
        self._is_open = False
        self._driver.cancel()

    def _has_next(self) -> bool:
        return self._taken in self._finished if self._ordered else bool(self._finished)

    def _has_news(self) -> bool:
        return self._has_next() or self._is_left or (self._driver.done and not self._running)

    def _has_room(self) -> bool:
        return self._running < self._limit and self._started - self._taken < self._window

    async def _drive(self, scope: Scope) -> None:
        try:
            if isinstance(self._items, AsyncIterable):
                async for item in self._items:
                    if not await self._begin(scope, item):
                        return
            else:
                for item in self._items:
                    if not await self._begin(scope, item):
                        return
        except Exception as error:
            self._source_error = error

    async def _begin(self, scope: Scope, item: Any) -> bool:
        """Starts on an item, and returns when there is room for the next, if one is wanted."""
        if self._is_open:  # The iterable may have swallowed the cancellation.
            index, self._started = self._started, self._started + 1
            scope.start(partial(self._work, index, self._prepare(scope.loop, index, item)))
            self._running += 1
            await scope.nested().until(self._has_room)
            await scope.loop.share()
        return self._is_open

    async def _work(self, index: int, work: Callable[[], Awaitable[T | None]]) -> None:
        self._finished[index] = await work()
        self._running -= 1
