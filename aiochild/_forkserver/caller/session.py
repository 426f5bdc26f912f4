"""What a `ForkServer` holds inside its block: a link that it renews, and the live children."""

from __future__ import annotations

import os
from collections.abc import Awaitable, Callable
from typing import TypeAlias

from ..._engine.lifecycle import Lifecycle
from ..._engine.shutdown import until_started
from ..._engine.start import Started, start
from ..._kernel.forked import ServerLost
from ..._loops.current import current_loop
from ..._loops.fifo import Fifo
from ..._loops.reactor import Reactor
from ..._loops.scope import Scope, Task, can_await
from .link import Link
from .request import Request

Opener: TypeAlias = Callable[[Link], Awaitable[None]]
TimeLeft: TypeAlias = Callable[[], float | None]

# A server that is being killed can take a call before its socket shows that it is gone.
_RETRY_PAUSES = (0.005, 0.05, 0.5)


class Session:
    _link: Link | None = None
    _renewal: Task | None = None
    _watched = -1
    _closing = False

    def __init__(self, loop: Reactor, opener: Opener) -> None:
        self.loop = loop
        self.owner = os.getpid()
        self._opener = opener
        self._scope = Scope(loop)
        self._sending = Fifo([True])  # Calls wait here, and hold no descriptor meanwhile.
        self._lifecycles: dict[Lifecycle, Link] = {}
        self.doomed: set[Lifecycle] = set()  # Their server is dying, though they may not show it.

    def check_caller(self) -> None:
        if self.owner != os.getpid():
            raise RuntimeError("this ForkServer belongs to the process that forked this one")
        if current_loop().native is not self.loop.native:
            raise RuntimeError("this ForkServer belongs to another event loop")

    async def open(self) -> Link:
        """Replaces the link. If that fails or is cut short, nothing is left."""
        old, self._link = self._link, None
        if old is not None:
            await old.close()
        link = Link(self.loop)
        try:
            await self._opener(link)
        except BaseException as error:
            await link.close(error)
            raise
        self._link = link
        return link

    # ---- Starting a child

    async def start(self, request: Request, time_left: TimeLeft = lambda: None) -> Started | None:
        """Returns when the child is set up, or the time is up: None if it was not even sent."""
        for pause in _RETRY_PAUSES:
            try:
                return await self._start_once(request, time_left)
            except ServerLost:
                request.close()
            left = time_left()
            await request.scope.sleep(pause if left is None else min(pause, left))
        return await self._start_once(request, time_left)

    async def _start_once(self, request: Request, time_left: TimeLeft) -> Started | None:
        if not await self._sending.acquire(self.loop, time_left()):
            return None
        try:
            if (link := await self._link_with_room(time_left)) is None:
                return None
            scope, launcher = request.scope, link.launcher_for(request)
            child = await start(scope, request.command, request.routes, launcher=launcher)
        finally:
            self._sending.release(True)
        self._lifecycles[child.lifecycle] = link
        child.lifecycle.observe(self._follow)
        await until_started(scope, child, time_left())
        return child

    def _follow(self, lifecycle: Lifecycle) -> None:
        # A server that dies lets go of its children one by one, so the first tells of them all.
        # One that never started tells nothing: a server with no free descriptor drops it too.
        if lifecycle.loss is not None and lifecycle.has_started and lifecycle not in self.doomed:
            link = self._lifecycles.get(lifecycle)
            self.doomed.update(each for each, its in self._lifecycles.items() if its is link)
        if lifecycle.is_over:
            lifecycle.forget(self._follow)
            self._lifecycles.pop(lifecycle, None)
            self.doomed.discard(lifecycle)
            if self._closing:
                self._scope.notify()

    async def _link_with_room(self, time_left: TimeLeft) -> Link | None:
        while not self._closing:
            link = self._link
            if link is None or (has_room := link.has_room()) is None:
                in_time = await self._until_renewed(time_left())
            elif has_room:
                return link
            else:
                in_time = await self._until_room(link, time_left())
            if not in_time:
                return None
        raise RuntimeError("this ForkServer was closed before the call could start")

    async def _until_room(self, link: Link, timeout: float | None) -> bool:
        scope, self._watched = self._scope, link.control.number
        self.loop.watch(self._watched, scope.notify, scope, write=True)
        try:
            return await scope.until(lambda: self._closing or link.has_room() is not False, timeout)
        finally:
            self._unwatch()

    def _unwatch(self) -> None:
        self.loop.unwatch(self._watched)
        self._watched = -1

    async def _until_renewed(self, timeout: float | None) -> bool:
        # In a task of its own, or calls with short timeouts would never see a slow start end.
        if self._renewal is None or self._renewal.done:
            self._scope.error = None  # of an earlier one, which nobody waited for
            self._renewal = self._scope.start(self.open)
        renewal = self._renewal
        return await self._scope.until(lambda: renewal.done or self._closing, timeout)

    # ---- The end

    async def close(self, cause: BaseException | None) -> None:
        """Stops our children, each with its own grace, and then ends the link."""
        self._closing = True
        renewal = self._renewal
        if renewal is not None:
            renewal.cancel()
        self._unwatch()
        self._scope.notify()
        try:
            for lifecycle in list(self._lifecycles):
                lifecycle.stop()
            if can_await(cause):
                await self._scope.until_shielded(
                    lambda: not self._lifecycles and (renewal is None or renewal.done)
                )
        except BaseException as error:
            cause = error
            raise
        finally:
            if self._link is not None:
                await self._link.close(cause)
