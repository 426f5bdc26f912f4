"""Spreads a burst of starts over several passes of the loop, so that the loop stays responsive.

Without this, gathering a thousand commands would start them all before the loop next looked at a
timer or a socket.
"""

from __future__ import annotations

from functools import partial

from .._kernel.spawn import Burst
from .._loops.fifo import Fifo
from .._loops.reactor import Reactor, Timer
from .._loops.scope import Scope

_STARTS_A_PASS = 3


async def wait_for_permit(scope: Scope) -> None:
    """Returns at once, unless this pass of the loop has started its share of children."""
    loop = scope.loop
    if (permits := loop.locals.get(_Permits)) is None:
        permits = loop.locals[_Permits] = _Permits()
    await permits.take(scope)


class _Permits:
    def __init__(self) -> None:
        self._fifo: Fifo[bool] = Fifo()
        self._issued_at = -1  # the loop's count of dispatches then
        self._timer: Timer | None = None
        self._waiting: dict[Scope, None] = {}  # also those that have a permit, and have yet to run
        self._burst: Burst | None = None

    async def take(self, scope: Scope) -> None:
        loop = scope.loop
        if self._issued_at != loop.dispatches:
            self._issue(loop)
        if self._fifo.free:
            await self._fifo.acquire(loop)
            return
        self._waiting[scope] = None
        try:
            self._burst = self._burst or Burst()
            self._issue_soon(loop)
            await self._fifo.acquire(loop)
        finally:
            del self._waiting[scope]
            if not self._waiting and self._burst is not None:
                self._burst.end()
                self._burst = None
                if self._timer is not None:
                    self._timer.cancel()

    def _issue(self, loop: Reactor) -> None:
        self._issued_at = loop.dispatches
        for _ in range(_STARTS_A_PASS - len(self._fifo.free)):
            self._fifo.release(True)
        if self._fifo.has_waiters:
            self._issue_soon(loop)

    def _issue_soon(self, loop: Reactor) -> None:
        self._timer = loop.sooner(self._timer, 0, partial(self._issue, loop), self)

    def fail(self, error: BaseException) -> None:
        """The timer was cut short. The first call that waits hears of it, and the rest go on."""
        for scope in self._waiting:
            self._issue_soon(scope.loop)
            scope.fail(error)
            return
