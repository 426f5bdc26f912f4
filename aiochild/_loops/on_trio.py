"""The loop interface on trio. trio has no callbacks, so one system task serves the reactor."""

from __future__ import annotations

import contextvars
import math
from typing import Any

import trio
from trio import lowlevel

from .guest import Guest
from .interface import Callback, OnDone, Test, Work, marked, markers

_RETRY = 0.01


def _sample() -> None:
    pass


if lowlevel.enable_ki_protection(_sample) is not _sample:  # It must mark the code, not wrap it.
    raise RuntimeError(f"aiochild needs trio 0.28 or later, and this is {trio.__version__}")
markers.append(lowlevel.enable_ki_protection)
for _function in marked:
    lowlevel.enable_ki_protection(_function)


async def _run_task(scope: trio.CancelScope, work: Work, on_done: OnDone) -> None:
    try:
        with scope:
            await work()
    except trio.Cancelled:
        on_done(RuntimeError("trio ended a task that aiochild needed for this call"))
    except BaseException as error:  # It must not escape: that would crash trio.
        on_done(error)
    else:
        on_done(None)


class TrioLoop(Guest):
    native: lowlevel.TrioToken
    keeps_alarm = False
    _fd = -1
    _is_served = False
    _wait: trio.CancelScope | None = None  # while the task is in one
    _waits_on_fd = False

    def __init__(self, native: lowlevel.TrioToken) -> None:
        super().__init__(native)
        self.now = lowlevel.current_clock().current_time

    def _attach(self, fd: int) -> None:
        self._fd = fd
        if self._wait is not None:
            self._wait.cancel()
        self._ensure_served()

    def _detach(self, fd: int) -> None:
        self._fd = -1
        if self._waits_on_fd:  # This unregisters at once, which a cancel scope would not.
            self._waits_on_fd = False
            lowlevel.notify_closing(fd)

    def _wake_at(self, when: float) -> None:
        if self._wait is None:
            if when < math.inf:
                self._ensure_served()
        elif when == math.inf and self._fd < 0:
            self._wait.cancel()
        else:
            self._wait.deadline = when

    def _ensure_served(self) -> None:
        if not self._is_served:
            lowlevel.spawn_system_task(self._serve, name="aiochild")
            self._is_served = True

    async def _serve(self) -> None:
        try:
            while self._fd >= 0 or self._wakes_at < math.inf:
                with trio.CancelScope(deadline=self._wakes_at) as self._wait:
                    await self._until_readable()
                self._wait = None
                self._dispatch()
        except trio.Cancelled:
            self.end()
            raise
        finally:
            self._is_served, self._wait = False, None

    async def _until_readable(self) -> None:
        if self._fd < 0:
            await trio.sleep_forever()
        self._waits_on_fd = True
        try:
            await lowlevel.wait_readable(self._fd)
        except trio.ClosedResourceError:
            pass
        except OSError:  # epoll is full. Raising would crash trio, and readiness is a hint.
            await trio.sleep(_RETRY)
        finally:
            self._waits_on_fd = False

    def call_from_anywhere(self, callback: Callback) -> None:
        try:
            self.native.run_sync_soon(callback)
        except trio.RunFinishedError:
            pass

    def start_task(self, work: Work, on_done: OnDone) -> Callback:
        scope, context = trio.CancelScope(), contextvars.copy_context()
        lowlevel.spawn_system_task(
            _run_task, scope, work, on_done, name="aiochild", context=context
        )
        return scope.cancel

    async def checkpoint(self) -> None:
        await lowlevel.checkpoint()

    async def raise_if_cancelled(self) -> None:
        await lowlevel.checkpoint_if_cancelled()

    @lowlevel.enable_ki_protection
    async def park(self, waiters: dict[Any, Test], test: Test) -> None:
        task = lowlevel.current_task()
        waiters[task] = test

        def abort(raise_cancel: object) -> lowlevel.Abort:
            del waiters[task]
            return lowlevel.Abort.SUCCEEDED

        try:
            await lowlevel.wait_task_rescheduled(abort)
        finally:
            waiters.pop(task, None)

    def wake(self, token: Any) -> None:
        lowlevel.reschedule(token)

    async def shielded(self, wait: Work) -> None:
        with trio.CancelScope(shield=True):
            await wait()
