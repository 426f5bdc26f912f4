"""The loop interface on asyncio, uvloop included.

asyncio is imported only inside methods, by which time the host has loaded it. So a program that
uses trio or `run_sync` does not pay for it.
"""

from __future__ import annotations

import contextvars
import math
import sys
from contextlib import nullcontext
from typing import TYPE_CHECKING, Any

from .hosted import HostedReactor
from .interface import Callback, OnDone, Test, Work, suspend
from .reactor import Owner

if TYPE_CHECKING:
    import asyncio

# Loading anyio's backend takes 30 ms, and until it is loaded no cancel scope can exist.
_ANYIO_BACKEND = "anyio._backends._asyncio"
_LONGEST_DELAY = 1e9
_UVLOOP_ROUNDING = 0.001


def _anyio() -> Any:
    """anyio's backend, or None until it has loaded: another thread may be in the middle of that."""
    return getattr(sys.modules.get(_ANYIO_BACKEND), "backend_class", None)


class _Registration:
    """Tells the reactor that the loop has closed: asyncio has no hook, but drops its readers."""

    __slots__ = ("_attachment", "_reactor")

    def __init__(self, reactor: AsyncioLoop) -> None:
        self._reactor = reactor
        self._attachment = reactor.attachment

    def __del__(self) -> None:
        if self._attachment == self._reactor.attachment:
            self._reactor.end()


class _Task:
    _was_cancelled = False

    def __init__(self, loop: asyncio.AbstractEventLoop, work: Work, on_done: OnDone) -> None:
        import asyncio

        self._on_done = on_done
        # Not create_task: an eager factory would run it before our caller is ready.
        self._task = asyncio.Task(self._run(work), loop=loop, name="aiochild")
        self._task.add_done_callback(self._after_end)

    async def _run(self, work: Work) -> None:
        import asyncio

        try:
            await work()
        except GeneratorExit:  # The loop was dropped, and nobody is left to hear of it.
            raise
        except BaseException as error:
            if not (isinstance(error, asyncio.CancelledError) and self._task.cancelling()):
                self._on_done(error)
            else:
                raise
        else:
            self._on_done(None)

    def _after_end(self, task: asyncio.Task[None]) -> None:
        """Only here does a cancellation show, since it may come before `_run` has begun."""
        del self._task  # Its cancellation's traceback leads back here, and holds all its frames.
        if task.cancelled():
            what = "other code cancelled a task that aiochild needed for this call"
            self._on_done(None if self._was_cancelled else RuntimeError(what))

    def cancel(self) -> None:
        if not self._task.get_loop().is_closed():
            self._was_cancelled = True
            self._task.cancel()


class AsyncioLoop(HostedReactor):
    native: asyncio.AbstractEventLoop
    _rounding = _UVLOOP_ROUNDING
    _alarm: asyncio.Handle | None = None

    def __init__(self, native: asyncio.AbstractEventLoop) -> None:
        import asyncio

        super().__init__(native)
        self.attachment = 0
        if isinstance(native, asyncio.BaseEventLoop):  # uvloop's clock ticks in milliseconds.
            self.now, self._rounding = native.time, 0.0

    def _attach(self, fd: int) -> None:
        try:  # In an empty context, since the reader serves every call and may outlast this one.
            add_reader = self.native.add_reader
            contextvars.Context().run(add_reader, fd, self._dispatch, _Registration(self))
        except BaseException:
            self.attachment += 1
            raise

    def _detach(self, fd: int) -> None:
        self.attachment += 1
        self.native.remove_reader(fd)  # does nothing on a closed loop

    def _wake_at(self, when: float) -> None:
        if self._alarm is not None:
            self._alarm.cancel()
            self._alarm = None
        if when < math.inf and not self.native.is_closed():
            delay = when - self.now()
            delay = min(delay + self._rounding, _LONGEST_DELAY) if delay > 0 else 0
            self._alarm = self.native.call_later(delay, self._ring, context=contextvars.Context())

    def _ring(self) -> None:
        self._alarm = None
        try:
            self._dispatch()
        finally:
            if self._alarm is None:  # It rang early.
                self._reschedule()

    def _fail(self, owner: Owner, error: BaseException) -> None:
        import asyncio

        if not isinstance(error, (KeyboardInterrupt, SystemExit)):
            owner.fail(error)
            return
        # These are for whoever runs the loop. The call that they cut into cannot go on.
        owner.fail(asyncio.CancelledError())
        raise error

    def call_from_anywhere(self, callback: Callback) -> None:
        try:
            self.native.call_soon_threadsafe(callback)
        except RuntimeError:
            pass

    def start_task(self, work: Work, on_done: OnDone) -> Callback:
        return _Task(self.native, work, on_done).cancel

    async def checkpoint(self) -> None:
        await suspend()

    async def raise_if_cancelled(self) -> None:
        if _ANYIO_BACKEND in sys.modules and (anyio := _anyio()) is not None:
            await anyio.checkpoint_if_cancelled()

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

    async def shielded(self, wait: Work) -> None:
        import asyncio

        # anyio cancels again on every pass of the loop, unless it sees a shield.
        anyio, interruption = _anyio(), None
        with nullcontext() if anyio is None else anyio.create_cancel_scope(shield=True):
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
