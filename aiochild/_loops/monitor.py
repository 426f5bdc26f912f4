"""Where tasks wait for what callbacks bring about, and hear of what goes wrong in them."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from .interface import Callback, Test, Work
from .reactor import Reactor, is_pending

_ASYNC_GENERATOR = 0x200  # inspect.CO_ASYNC_GENERATOR


class Monitor:
    """Each call has one. It owns the call's callbacks and tasks.

    `notify` runs the waiters' tests itself, so a task wakes once, when its fact is true.
    An error from `fail` is raised once, by the next wait that is not a clean-up. While the
    monitor `is_claimed`, only a wait `as_owner` raises it.
    """

    __slots__ = ("_waiters", "error", "is_claimed", "loop", "on_failure")

    def __init__(self, loop: Reactor) -> None:
        self.loop = loop
        self.error: BaseException | None = None
        self.is_claimed = False
        self.on_failure: Callback | None = None  # for when nobody may be waiting
        self._waiters: dict[Any, Test] = {}

    def notify(self) -> None:
        if self._waiters:
            for token, test in list(self._waiters.items()):
                if (self.error is not None or test()) and self._waiters.pop(token, None):
                    self.loop.wake(token)

    def is_awaited(self) -> bool:
        """A task that has been cancelled waits no more, even before it has run again."""
        return any(map(self.loop.is_asleep, self._waiters))

    def fail(self, error: BaseException) -> None:
        """Of several errors that nobody has heard yet, the first is the cause of the rest."""
        if self.error is None:
            self.error = error
        try:
            if self.on_failure is not None:
                self.on_failure()
        finally:
            self.notify()

    def raise_any_error(self) -> None:
        if self.error is not None:
            try:
                raise self.error
            finally:
                self.error = None

    async def until(self, test: Test, as_owner: bool = False) -> None:
        """Returns at once, with no checkpoint, if `test` is already true."""
        while True:
            is_true = test()
            if self.error is not None and (as_owner or not self.is_claimed):
                self.raise_any_error()
            if is_true:
                return
            await self.loop.park(self._waiters, test)

    async def until_within(self, test: Test, timeout: float | None, as_owner: bool = False) -> bool:
        """As `until`, but returns False after `timeout` seconds."""
        await self._within(lambda either: self.until(either, as_owner), test, timeout)
        return bool(test())

    async def sleep(self, seconds: float) -> None:
        await self._within(self.until, bool, seconds)

    async def until_shielded(self, test: Test, timeout: float | None = None) -> None:
        """For a clean-up. A cancellation is raised only afterwards, and an error is kept."""
        if not test():
            await self._within(self._shielded, test, timeout)

    async def _shielded(self, test: Test) -> None:
        async def wait() -> None:
            while not test():
                await self.loop.park(self._waiters, test)

        await self.loop.shielded(wait)

    async def _within(self, wait: Callable[[Test], Any], test: Test, timeout: float | None) -> None:
        if timeout is None:
            await wait(test)
            return
        timer = self.loop.later(timeout, self.notify, self)
        try:
            await wait(lambda: not is_pending(timer) or test())
        finally:
            self.loop.cancel(timer)

    async def until_ready(
        self, fd: int, *, write: bool = False, timeout: float | None = None
    ) -> bool:
        """For a descriptor that nobody closes meanwhile. Returns False after `timeout`."""
        is_ready = False

        def on_ready() -> None:
            nonlocal is_ready
            is_ready = True
            self.notify()

        self.loop.watch(fd, on_ready, self, write)
        try:
            return await self.until_within(lambda: is_ready, timeout)
        finally:
            self.loop.unwatch(fd)


class Task:
    """Background work. What it raises goes to its monitor, which also hears of its end."""

    done = False

    def __init__(self, monitor: Monitor, work: Work, on_done: Callback | None = None) -> None:
        self._monitor = monitor
        self._on_done = on_done
        self._cancel: Callback | None = monitor.loop.start_task(work, self._finish)

    def cancel(self) -> None:
        cancel, self._cancel = self._cancel, None
        if cancel is not None:
            cancel()

    def _finish(self, error: BaseException | None) -> None:
        self.done, self._cancel = True, None
        on_done, self._on_done = self._on_done, None
        try:
            if on_done is not None:
                on_done()
            if error is None:
                self._monitor.notify()
        except Exception as later_error:
            error = error or later_error
        if error is not None:
            self._monitor.fail(error)


def can_await(cause: BaseException | None) -> bool:
    """A coroutine that is being closed may not await, though an async generator may."""
    if not isinstance(cause, GeneratorExit):
        return True
    trace = cause.__traceback__
    while trace is not None and trace.tb_next is not None:
        trace = trace.tb_next
    return trace is not None and bool(trace.tb_frame.f_code.co_flags & _ASYNC_GENERATOR)
