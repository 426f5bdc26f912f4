"""What one call owns on the loop: its tasks, its timers, its first error and its context."""

from __future__ import annotations

import contextvars
import inspect
from collections.abc import Awaitable
from functools import partial
from types import TracebackType
from typing import Any, Self

from .interface import Callback, Test, Work
from .reactor import Reactor, Timer


class Scope:
    """Where a call's tasks wait for what its callbacks bring about.

    A callback changes some state and calls `notify`. That runs the tests of the waiting tasks, so
    each task wakes once, when its test is true.

    What one of the scope's tasks, timers or watches raises goes to `fail`. One rule says who hears
    of it: `until` and `aclose` raise the error of the scope that they are called on, once. A task
    that must not take the caller's error therefore waits on a `nested` scope.
    """

    def __init__(self, loop: Reactor) -> None:
        self.loop = loop
        self.context = contextvars.copy_context()  # the caller's, for what callbacks log
        self.error: BaseException | None = None  # the first that nobody has heard yet
        self.on_error: Callback | None = None  # for when no task may be waiting
        self._waiters: dict[Any, Test] = {}
        self._tasks: set[Task] = set()
        self._timers: list[Timer] = []
        self._report_to: Scope | None = None

    def nested(self, *, reports_errors: bool = False) -> Scope:
        """A scope that shares this one's notifications, but not its tasks, timers or error.

        With `reports_errors` it keeps no error of its own, and passes each to this scope.
        """
        inner = Scope(self.loop)
        inner._waiters = self._waiters
        inner._report_to = self if reports_errors else None
        return inner

    # ---- Events

    def notify(self) -> None:
        """Wakes each waiting task whose test has become true."""
        if self._waiters:
            for token, test in list(self._waiters.items()):
                if test() and self._waiters.pop(token, None):
                    self.loop.wake(token)

    def fail(self, error: BaseException) -> None:
        """Keeps `error` for the next wait, unless an earlier one, its likely cause, is kept."""
        if self._report_to is not None:
            self._report_to.fail(error)
            return
        if self.error is None:
            self.error = error
        try:
            if self.on_error is not None:
                self.on_error()
        finally:
            self.notify()

    def raise_any_error(self) -> None:
        if self.error is not None:
            try:
                raise self.error
            finally:
                self.error = None

    # ---- Background work

    def start(self, work: Work) -> Task:
        """Runs `work` in a task, with a copy of the present context. Its end is notified."""
        return Task(self, work)

    def later(self, delay: float, callback: Callback) -> Timer:
        timer = self.loop.later(delay, callback, self)
        self._timers = [*(each for each in self._timers if each.is_pending), timer]
        return timer

    @property
    def has_tasks(self) -> bool:
        return bool(self._tasks)

    def cancel_tasks(self) -> None:
        for task in list(self._tasks):
            task.cancel()

    def cancel_timers(self) -> None:
        while self._timers:
            self._timers.pop().cancel()

    # ---- Waiting

    async def until(self, test: Test, timeout: float | None = None) -> bool:
        """Returns True once `test` is true, or False after `timeout`. Raises this scope's error.

        It is a checkpoint only if it must wait.
        """
        timer = self._timer_for(timeout)
        try:
            is_on_time = await self._park_until(lambda: self.error is not None or test(), timer)
        finally:
            if timer is not None:
                timer.cancel()
        self.raise_any_error()
        return is_on_time

    async def until_shielded(self, test: Test, timeout: float | None = None) -> None:
        """As `until`, for a clean-up: a cancellation is put off, and the scope's error is kept."""
        if not test():
            timer = self._timer_for(timeout)
            try:
                await self.loop.shielded(partial(self._park_until, test, timer))
            finally:
                if timer is not None:
                    timer.cancel()

    async def sleep(self, seconds: float) -> None:
        await self.until(lambda: False, seconds)

    async def until_ready(
        self, fd: int, *, write: bool = False, timeout: float | None = None
    ) -> bool:
        """As `until`, for a descriptor to be ready. Nobody may close the descriptor meanwhile."""
        is_ready = False

        def on_ready() -> None:
            nonlocal is_ready
            is_ready = True
            self.notify()

        self.loop.watch(fd, on_ready, self, write)
        try:
            return await self.until(lambda: is_ready, timeout)
        finally:
            self.loop.unwatch(fd)

    def _timer_for(self, timeout: float | None) -> Timer | None:
        """A wait's own timer, which `aclose` must not cancel under the waiting task."""
        return None if timeout is None else self.loop.later(timeout, self.notify, self)

    async def _park_until(self, test: Test, timer: Timer | None) -> bool:
        is_over = test if timer is None else lambda: not timer.is_pending or test()
        while not test():
            if timer is not None and not timer.is_pending:
                return False
            await self.loop.park(self._waiters, is_over)
        return True

    # ---- The end

    async def aclose(self, cause: BaseException | None = None) -> None:
        """Cancels the scope's timers and tasks, and waits for the tasks even if we are cancelled.

        `cause` is the exception that is on its way out of the call. It takes the place of an error
        that the scope still keeps. Without a cause, that error is raised.
        """
        self.cancel_timers()
        self.cancel_tasks()
        if self._tasks and can_await(cause):
            await self.until_shielded(lambda: not self._tasks)
        if cause is None:
            self.raise_any_error()
        self.error = None

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(
        self,
        kind: type[BaseException] | None,
        error: BaseException | None,
        trace: TracebackType | None,
    ) -> None:
        await self.aclose(error)


class Task:
    """Background work of a scope, which hears of its end and of what it raises."""

    def __init__(self, scope: Scope, work: Work) -> None:
        self._scope = scope
        self._running: Awaitable[object] | None = None
        self._cancel: Callback | None = scope.loop.start_task(
            partial(self._begin, work), self._finish
        )
        scope._tasks.add(self)

    def _begin(self, work: Work) -> Awaitable[object]:
        self._running = work()
        return self._running

    @property
    def is_current(self) -> bool:
        """Whether the caller runs in this task, and so must not wait for it."""
        return bool(getattr(self._running, "cr_running", False))

    @property
    def done(self) -> bool:
        return self not in self._scope._tasks

    def cancel(self) -> None:
        cancel, self._cancel = self._cancel, None
        if cancel is not None:
            cancel()

    def _finish(self, error: BaseException | None) -> None:
        self._cancel = self._running = None
        self._scope._tasks.discard(self)
        if error is None:
            self._scope.notify()
        else:
            self._scope.fail(error)


def can_await(cause: BaseException | None) -> bool:
    """A coroutine that is being closed may not await, though an async generator may."""
    if not isinstance(cause, GeneratorExit):
        return True
    trace = cause.__traceback__
    while trace is not None and trace.tb_next is not None:
        trace = trace.tb_next
    return trace is not None and bool(trace.tb_frame.f_code.co_flags & inspect.CO_ASYNC_GENERATOR)
