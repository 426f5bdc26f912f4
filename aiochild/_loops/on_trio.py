"""The loop interface on trio. trio has no callbacks, so each is a small system task."""

from __future__ import annotations

import contextvars
from collections.abc import Awaitable, Callable
from typing import Any

import trio
from trio import lowlevel

from .base import Callback, Loop, Task, Test, Timer, marked, markers

_RETRY = 0.01

markers.append(lowlevel.enable_ki_protection)
for _function in marked:
    lowlevel.enable_ki_protection(_function)  # It marks the code, and wraps nothing.


class _Watch:
    __slots__ = ("_active", "_fd", "_waiting")

    def __init__(self, fd: int) -> None:
        self._fd = fd
        self._active = True
        self._waiting = False

    async def run(self, callback: Callback, write: bool, on_end: Callback | None) -> None:
        wait = lowlevel.wait_writable if write else lowlevel.wait_readable
        while self._active:
            self._waiting = True
            try:
                await wait(self._fd)
            except trio.ClosedResourceError:
                continue
            except trio.Cancelled:
                self._waiting = False
                if self._active and on_end is not None:
                    on_end()
                raise
            except OSError:  # epoll is full. Raising would crash trio, and readiness is a hint.
                self._waiting = False
                with trio.CancelScope(shield=True):
                    await trio.sleep(_RETRY)
            self._waiting = False
            if self._active:
                callback()

    def cancel(self) -> None:
        if self._active:
            self._active = False
            if self._waiting:  # This unregisters at once, which a cancel scope would not.
                lowlevel.notify_closing(self._fd)


async def _fire(
    scope: trio.CancelScope, when: float, callback: Callback, on_end: Callback | None
) -> None:
    with scope:
        try:
            await trio.sleep_until(when)
        except trio.Cancelled:
            if on_end is not None and not scope.cancel_called:
                on_end()
            raise
        if not scope.cancel_called:
            callback()


class _Task(Task):
    def __init__(self) -> None:
        self._scope = trio.CancelScope()

    async def run(self, function: Callable[[], Awaitable[object]], on_done: Callback) -> None:
        try:
            with self._scope:
                await function()
        except BaseException as error:  # It must not escape: that would crash trio.
            self.error = error
        self.done = True
        on_done()

    def cancel(self) -> None:
        self._scope.cancel()


class TrioLoop(Loop):
    __slots__ = ()
    native: lowlevel.TrioToken

    def watch(
        self, fd: int, callback: Callback, *, write: bool = False, on_end: Callback | None = None
    ) -> Timer:
        watch = _Watch(fd)
        lowlevel.spawn_system_task(watch.run, callback, write, on_end, name="aiochild")
        return watch

    def call_later(self, delay: float, callback: Callback, on_end: Callback | None = None) -> Timer:
        scope, when = trio.CancelScope(), trio.current_time() + delay
        lowlevel.spawn_system_task(_fire, scope, when, callback, on_end, name="aiochild")
        return scope

    def call_from_anywhere(self, callback: Callback) -> None:
        try:
            self.native.run_sync_soon(callback)
        except trio.RunFinishedError:
            pass

    def start_task(self, function: Callable[[], Awaitable[object]], on_done: Callback) -> Task:
        task, context = _Task(), contextvars.copy_context()
        lowlevel.spawn_system_task(task.run, function, on_done, name="aiochild", context=context)
        return task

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

    async def shielded(self, wait: Callable[[], Awaitable[object]]) -> None:
        with trio.CancelScope(shield=True):
            await wait()
