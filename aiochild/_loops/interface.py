"""What each kind of loop provides. `reactor.py` builds watches and timers on it."""

from __future__ import annotations

import time
from abc import ABC, abstractmethod
from collections.abc import Awaitable, Callable
from typing import Any, TypeAlias, TypeVar

Callback: TypeAlias = Callable[[], object]
Test: TypeAlias = Callable[[], object]
Work: TypeAlias = Callable[[], Awaitable[object]]
OnDone: TypeAlias = Callable[[BaseException | None], object]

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


class Loop(ABC):
    native: Any = None  # the host's loop, or what stands for it
    now: Callable[[], float] = staticmethod(time.monotonic)
    may_block = False  # Nobody else is waiting for this loop.
    awaits_callbacks = True  # A user's would need asyncio or trio.
    _turn_ends = 0.0

    @abstractmethod
    def call_from_anywhere(self, callback: Callback) -> None:
        """Safe in any thread, and does nothing once the loop has ended."""

    @abstractmethod
    def start_task(self, work: Work, on_done: OnDone) -> Callback:
        """Runs `work` in the background, in a copy of the caller's context.

        Returns what cancels it. `on_done` gets what it raised, other than that cancellation.
        """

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

    def is_asleep(self, token: Any) -> bool:
        """For a token that is still among its `waiters`: false if it has been cancelled."""
        return True

    @abstractmethod
    async def shielded(self, wait: Work) -> None:
        """Sees `wait` through, again if interrupted, and only then raises a cancellation."""

    async def share(self) -> None:
        """For busy loops: a checkpoint, but only every few milliseconds."""
        if time.monotonic() > self._turn_ends:
            await self.checkpoint()
            self._turn_ends = time.monotonic() + _TIME_SLICE
