"""The loop interface on asyncio, uvloop included."""

from __future__ import annotations

import asyncio
import sys
import weakref
from collections.abc import Awaitable, Callable
from contextlib import nullcontext
from typing import Any

from .base import Callback, Loop, Task, Test, Timer

# Loading anyio's backend takes 30 ms, and until it is loaded no cancel scope can exist.
_ANYIO_BACKEND = "anyio._backends._asyncio"
_LONGEST_DELAY = 1e9
_UVLOOP_ROUNDING = 0.002


class _Watch:
    __slots__ = ("_fd", "_remove")

    def __init__(self, remove: Callable[[int], object], fd: int) -> None:
        self._remove = remove
        self._fd = fd

    def cancel(self) -> None:
        fd, self._fd = self._fd, -1
        if fd >= 0:
            self._remove(fd)  # does nothing on a closed loop


class _Witness:
    """A callback that only the loop holds. asyncio has no hook at `close`, but drops these."""

    __slots__ = ("_callback", "_loop", "_on_end")

    def __init__(self, loop: asyncio.AbstractEventLoop, callback: Callback, on_end: Callback):
        self._loop = loop
        self._callback = callback
        self._on_end = on_end

    def __call__(self) -> None:
        self._callback()

    def __del__(self) -> None:
        if self._loop.is_closed():
            self._on_end()


class _Task(Task):
    def __init__(
        self,
        loop: asyncio.AbstractEventLoop,
        function: Callable[[], Awaitable[object]],
        on_done: Callback,
    ) -> None:
        self._on_done = on_done
        self._cancelled = False
        # Not create_task: an eager factory would run it before our caller is ready.
        self._task = asyncio.Task(self._run(function), loop=loop, name="aiochild")
        self._task.add_done_callback(self._finish)

    async def _run(self, function: Callable[[], Awaitable[object]]) -> None:
        try:
            await function()
        except BaseException as error:
            if not (self._cancelled and isinstance(error, asyncio.CancelledError)):
                self.error = error

    def _finish(self, task: object) -> None:
        self.done = True
        self._on_done()

    def cancel(self) -> None:
        if not self._cancelled and not self._task.get_loop().is_closed():
            self._cancelled = True
            self._task.cancel()


class AsyncioLoop(Loop):
    __slots__ = ()
    native: asyncio.AbstractEventLoop

    def watch(
        self, fd: int, callback: Callback, *, write: bool = False, on_end: Callback | None = None
    ) -> Timer:
        loop = self.native
        if on_end is not None:
            callback = _Witness(loop, callback, on_end)
        if write:
            loop.add_writer(fd, callback)
            return _Watch(loop.remove_writer, fd)
        loop.add_reader(fd, callback)
        return _Watch(loop.remove_reader, fd)

    def call_later(self, delay: float, callback: Callback, on_end: Callback | None = None) -> Timer:
        loop = self.native
        if on_end is not None:
            callback = _Witness(loop, callback, on_end)
        if delay and not isinstance(loop, asyncio.BaseEventLoop):
            delay += _UVLOOP_ROUNDING
        timer = loop.call_later(min(delay, _LONGEST_DELAY), callback)
        return timer if on_end is None else _WeakTimer(timer)

    def call_from_anywhere(self, callback: Callback) -> None:
        try:
            self.native.call_soon_threadsafe(callback)
        except RuntimeError:
            pass

    def start_task(self, function: Callable[[], Awaitable[object]], on_done: Callback) -> Task:
        return _Task(self.native, function, on_done)

    async def checkpoint(self) -> None:
        await asyncio.sleep(0)

    async def raise_if_cancelled(self) -> None:
        if _ANYIO_BACKEND in sys.modules:
            await sys.modules["anyio.lowlevel"].checkpoint_if_cancelled()

    async def park(self, waiters: dict[Any, Test], test: Test) -> None:
        future = self.native.create_future()
        waiters[future] = test
        try:
            await future
        finally:
            waiters.pop(future, None)

    def wake(self, token: Any) -> None:
        if not token.done() and not self.native.is_closed():
            token.set_result(None)

    async def shielded(self, wait: Callable[[], Awaitable[object]]) -> None:
        # anyio cancels again on every turn of the loop, unless it sees a shield.
        anyio = sys.modules["anyio"] if _ANYIO_BACKEND in sys.modules else None
        interruption = None
        with nullcontext() if anyio is None else anyio.CancelScope(shield=True):
            while True:
                try:
                    await wait()
                    break
                except asyncio.CancelledError as error:
                    interruption = error
        if interruption is not None:
            try:
                raise interruption
            finally:
                interruption = None


class _WeakTimer:
    """Leaves the loop as the only holder of a timer, and so of its witness."""

    __slots__ = ("_timer",)

    def __init__(self, timer: asyncio.Handle) -> None:
        self._timer = weakref.ref(timer)

    def cancel(self) -> None:
        if (timer := self._timer()) is not None:
            timer.cancel()
