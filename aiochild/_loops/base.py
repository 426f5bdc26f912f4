"""The interface of a loop, and the two tools built on it."""

from __future__ import annotations

import time
from abc import ABC, abstractmethod
from collections.abc import Awaitable, Callable
from typing import Any, Protocol, TypeAlias, TypeVar

Callback: TypeAlias = Callable[[], object]
Test: TypeAlias = Callable[[], object]

_Function = TypeVar("_Function", bound=Callable[..., Any])

_TIME_SLICE = 0.002

# The functions that `uninterrupted` has marked, and the loops that want to hear of them.
marked: list[Callable[..., Any]] = []
markers: list[Callable[[Any], object]] = []


def uninterrupted(function: _Function) -> _Function:
    """Ctrl-C reaches this coroutine only at an await. asyncio.run does that for every task."""
    marked.append(function)
    for mark in markers:
        mark(function)
    return function


class Timer(Protocol):
    def cancel(self) -> object: ...


class Loop(ABC):
    """A thin, stateless view of the running loop. Callbacks must not raise or block.

    `on_end` is called, from anywhere, if the loop ends with that callback pending.
    """

    __slots__ = ("_turn_ends", "native")

    def __init__(self, native: Any) -> None:
        self.native = native
        self._turn_ends = 0.0

    @abstractmethod
    def watch(
        self, fd: int, callback: Callback, *, write: bool = False, on_end: Callback | None = None
    ) -> Timer:
        """Calls back whenever `fd` is ready. Cancel the watch before closing `fd`.

        A descriptor has one watch at a time, in either direction.
        """

    @abstractmethod
    def call_later(self, delay: float, callback: Callback, on_end: Callback | None = None) -> Timer:
        """Never fires early."""

    @abstractmethod
    def call_from_anywhere(self, callback: Callback) -> None:
        """Safe in any thread, and does nothing once the loop has ended."""

    @abstractmethod
    def start_task(self, function: Callable[[], Awaitable[object]], on_done: Callback) -> Task:
        """Runs `function` in the background, in a copy of the caller's context."""

    @abstractmethod
    async def checkpoint(self) -> None:
        """Lets other tasks run, and a cancellation in."""

    @abstractmethod
    async def raise_if_cancelled(self) -> None:
        """Lets a pending cancellation in, and otherwise costs next to nothing."""

    @abstractmethod
    async def park(self, waiters: dict[Any, Test], test: Test) -> None:
        """Sleeps until `wake`. Meanwhile `waiters` maps a token of this sleep to `test`."""

    @abstractmethod
    def wake(self, token: Any) -> None: ...

    @abstractmethod
    async def shielded(self, wait: Callable[[], Awaitable[object]]) -> None:
        """Sees `wait` through, again if interrupted, and only then raises a cancellation."""

    async def share(self) -> None:
        """For busy loops: a checkpoint, but only every few milliseconds."""
        if time.monotonic() > self._turn_ends:
            await self.checkpoint()
            self._turn_ends = time.monotonic() + _TIME_SLICE

    async def until_ready(self, fd: int, *, write: bool = False) -> None:
        """For a descriptor that nobody closes meanwhile."""
        ready = Flag(self)
        watch = self.watch(fd, ready.set, write=write)
        try:
            await ready.wait()
        finally:
            watch.cancel()


class Task(ABC):
    """Background work. `error` is what it raised, other than the cancellation we asked for."""

    done = False
    error: BaseException | None = None

    @abstractmethod
    def cancel(self) -> None: ...


class Condition:
    """Lets tasks wait for a fact that callbacks bring about.

    `notify` runs the waiters' tests itself, so a task wakes once, when its fact is true.
    """

    __slots__ = ("_waiters", "loop")

    def __init__(self, loop: Loop) -> None:
        self.loop = loop
        self._waiters: dict[Any, Test] = {}

    def notify(self) -> None:
        if self._waiters:
            for token, test in list(self._waiters.items()):
                if test() and self._waiters.pop(token, None) is not None:
                    self.loop.wake(token)

    async def until(self, test: Test) -> None:
        """Returns at once, with no checkpoint, if `test` is already true."""
        while not test():
            await self.loop.park(self._waiters, test)

    async def until_within(self, test: Test, timeout: float | None) -> bool:
        """As `until`, but returns False after `timeout` seconds."""
        if timeout is None:
            await self.until(test)
            return True
        expired = False

        def expire() -> None:
            nonlocal expired
            expired = True
            self.notify()

        timer = self.loop.call_later(timeout, expire)
        try:
            await self.until(lambda: expired or test())
        finally:
            timer.cancel()
        return bool(test())

    async def until_shielded(self, test: Test) -> None:
        """As `until`, but a cancellation is raised only afterwards."""
        if not test():
            await self.loop.shielded(lambda: self.until(test))


class Flag(Condition):
    __slots__ = ("is_set",)

    def __init__(self, loop: Loop) -> None:
        super().__init__(loop)
        self.is_set = False

    def set(self) -> None:
        self.is_set = True
        self.notify()

    async def wait(self) -> None:
        await self.until(lambda: self.is_set)
