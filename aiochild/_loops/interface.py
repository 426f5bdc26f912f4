"""What each kind of loop provides. `reactor.py` builds watches and timers on it."""

from __future__ import annotations

import time
import types
from abc import ABC, abstractmethod
from collections.abc import Awaitable, Callable, Generator
from contextlib import AbstractContextManager, nullcontext
from typing import Any, TypeAlias, TypeVar

Callback: TypeAlias = Callable[[], object]
Test: TypeAlias = Callable[[], object]
Work: TypeAlias = Callable[[], Awaitable[object]]
OnDone: TypeAlias = Callable[[BaseException | None], object]

_Function = TypeVar("_Function", bound=Callable[..., Any])

_TIME_SLICE = 0.002

# The functions that `uninterrupted` has marked, and that trio has yet to hear of.
unprotected: list[Callable[..., Any]] = []


def uninterrupted(function: _Function) -> _Function:
    """Ctrl-C reaches this coroutine only at an await. asyncio.run does that for every task."""
    unprotected.append(function)
    return function


@types.coroutine
def suspend() -> Generator[None, None, None]:
    """Hands control to asyncio or to the blocking loop."""
    yield


class Loop(ABC):
    native: Any = None  # the host's loop, or what stands for it
    now: Callable[[], float] = staticmethod(time.monotonic)
    awaits_callbacks = (
        True  # False where a user's async function, which needs a library, cannot run
    )
    _slice_ends = 0.0

    @abstractmethod
    def call_from_anywhere(self, callback: Callback) -> None:
        """Safe in any thread, and does nothing once the loop has ended."""

    @abstractmethod
    def start_task(self, work: Work, on_done: OnDone) -> Callback:
        """Runs `work` in the background, in a copy of the caller's context.

        Returns a function that cancels the task. `on_done` gets what the task raised, unless that
        is this cancellation.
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

    @abstractmethod
    async def shielded(self, wait: Work) -> None:
        """Runs `wait` to its end, again if interrupted, and only then raises a cancellation."""

    def interruptible(self) -> AbstractContextManager[None]:
        """Lets Ctrl-C into a function of the user's that an `uninterrupted` coroutine calls."""
        return nullcontext()

    async def share(self) -> None:
        """For busy loops: a checkpoint, but only every few milliseconds."""
        if time.monotonic() > self._slice_ends:
            await self.checkpoint()
            self._slice_ends = time.monotonic() + _TIME_SLICE
