"""The loop interface on trio. trio has no callbacks, so one system task serves the reactor.

trio is no dependency of ours, so the reactor takes it from the host, which has loaded it.
"""

from __future__ import annotations

import contextvars
import math
from typing import TYPE_CHECKING, Any

from .hosted import HostedReactor
from .interface import Callback, OnDone, Test, Work, uninterrupted, unprotected

if TYPE_CHECKING:
    import trio

_RETRY = 0.01


def _protect_from_ctrl_c() -> None:
    while unprotected:
        import trio

        function = unprotected.pop()
        if trio.lowlevel.enable_ki_protection(function) is not function:  # It must not wrap it.
            unprotected.append(function)
            raise RuntimeError(f"aiochild needs trio 0.28 or later, and this is {trio.__version__}")


async def _run_task(scope: trio.CancelScope, work: Work, on_done: OnDone) -> None:
    import trio

    try:
        with scope:
            await work()
    except trio.Cancelled:
        on_done(RuntimeError("trio ended a task that aiochild needed for this call"))
    except BaseException as error:  # It must not escape: that would crash trio.
        on_done(error)
    else:
        on_done(None)


class TrioLoop(HostedReactor):
    native: trio.lowlevel.TrioToken
    _fd = -1
    _is_served = False
    _wait: trio.CancelScope | None = None  # while the task is in one
    _waits_on_fd = False

    def __init__(self, native: trio.lowlevel.TrioToken) -> None:
        import trio

        super().__init__(native)
        _protect_from_ctrl_c()
        self._trio, self._lowlevel = trio, trio.lowlevel
        self.now = self._lowlevel.current_clock().current_time

    def _attach(self, fd: int) -> None:
        self._fd = fd
        if self._wait is not None:
            self._wait.cancel()
        self._ensure_served()

    def _detach(self, fd: int) -> None:
        self._fd = -1
        if self._waits_on_fd:  # This unregisters at once, which a cancel scope would not.
            self._waits_on_fd = False
            self._lowlevel.notify_closing(fd)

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
            self._lowlevel.spawn_system_task(self._serve, name="aiochild")
            self._is_served = True

    async def _serve(self) -> None:
        try:
            while self._fd >= 0 or self._wakes_at < math.inf:
                with self._trio.CancelScope(deadline=self._wakes_at) as self._wait:
                    await self._until_readable()
                self._wait = None
                self._dispatch()
        except self._trio.Cancelled:
            self.end()
            raise
        finally:
            self._is_served, self._wait = False, None

    async def _until_readable(self) -> None:
        if self._fd < 0:
            await self._trio.sleep_forever()
        self._waits_on_fd = True
        try:
            await self._lowlevel.wait_readable(self._fd)
        except self._trio.ClosedResourceError:
            pass
        except OSError:  # epoll is full. Raising would crash trio, and readiness is a hint.
            await self._trio.sleep(_RETRY)
        finally:
            self._waits_on_fd = False

    def call_from_anywhere(self, callback: Callback) -> None:
        try:
            self.native.run_sync_soon(callback)
        except self._trio.RunFinishedError:
            pass

    def start_task(self, work: Work, on_done: OnDone) -> Callback:
        scope, context = self._trio.CancelScope(), contextvars.copy_context()
        self._lowlevel.spawn_system_task(
            _run_task, scope, work, on_done, name="aiochild", context=context
        )
        return scope.cancel

    async def checkpoint(self) -> None:
        await self._lowlevel.checkpoint()

    async def raise_if_cancelled(self) -> None:
        _protect_from_ctrl_c()  # The fork server's module may have loaded since `__init__`.
        await self._lowlevel.checkpoint_if_cancelled()

    @uninterrupted
    async def park(self, waiters: dict[Any, Test], test: Test) -> None:
        task = self._lowlevel.current_task()
        waiters[task] = test

        def abort(raise_cancel: object) -> Any:
            del waiters[task]
            return self._lowlevel.Abort.SUCCEEDED

        try:
            await self._lowlevel.wait_task_rescheduled(abort)
        finally:
            waiters.pop(task, None)

    def wake(self, token: Any) -> None:
        self._lowlevel.reschedule(token)

    async def shielded(self, wait: Work) -> None:
        with self._trio.CancelScope(shield=True):
            await wait()
