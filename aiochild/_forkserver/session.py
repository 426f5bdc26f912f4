"""What a `ForkServer` holds inside its block: a link that it renews, and the live children."""

from __future__ import annotations

import os
from collections import OrderedDict
from collections.abc import Awaitable, Callable
from typing import TypeAlias

from .._engine.lifecycle import Lifecycle
from .._engine.start import start, until_started
from .._io.routes import Routes
from .._loops.monitor import Monitor, Task, can_await
from .._loops.reactor import Reactor
from .link import Link
from .request import Request, ServerLost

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
        self._monitor = Monitor(loop)
        self._line: OrderedDict[Monitor, None] = OrderedDict()  # the calls that wait to be sent
        self._lifecycles: set[Lifecycle] = set()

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

    async def start(
        self, monitor: Monitor, request: Request, routes: Routes, time_left: TimeLeft
    ) -> Lifecycle | None:
        """Returns when the function begins, or the time is up: None if it was not even sent."""
        for pause in _RETRY_PAUSES:
            try:
                return await self._start_once(monitor, request, routes, time_left)
            except ServerLost:
                request.close()
            left = time_left()
            await monitor.sleep(pause if left is None else min(pause, left))
        return await self._start_once(monitor, request, routes, time_left)

    async def _start_once(
        self, monitor: Monitor, request: Request, routes: Routes, time_left: TimeLeft
    ) -> Lifecycle | None:
        if (link := await self._link_with_room(time_left)) is None:
            return None
        request.aim(link, monitor)
        lifecycle = await start(monitor, request.command, routes, launcher=request)
        self._lifecycles.add(lifecycle)
        lifecycle.observe(self._forget_if_over)
        await until_started(lifecycle, time_left())
        return lifecycle

    def _forget_if_over(self, lifecycle: Lifecycle) -> None:
        if lifecycle.is_over:
            self._lifecycles.discard(lifecycle)
            if self._closing:
                self._monitor.notify()

    async def _link_with_room(self, time_left: TimeLeft) -> Link | None:
        """Calls wait here in order, and hold no descriptor meanwhile."""
        if not (self._line or self._closing) and self._link is not None and self._link.has_room():
            return self._link
        turn = Monitor(self.loop)
        self._line[turn] = None
        try:
            if not await turn.until_within(lambda: next(iter(self._line)) is turn, time_left()):
                return None
            return await self._at_the_head(time_left)
        finally:
            del self._line[turn]
            if self._line:
                next(iter(self._line)).notify()

    async def _at_the_head(self, time_left: TimeLeft) -> Link | None:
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
        monitor, self._watched = self._monitor, link.control.number
        self.loop.watch(self._watched, monitor.notify, monitor, write=True)
        try:
            return await monitor.until_within(
                lambda: self._closing or link.has_room() is not False, timeout
            )
        finally:
            self._unwatch()

    def _unwatch(self) -> None:
        self.loop.unwatch(self._watched)
        self._watched = -1

    async def _until_renewed(self, timeout: float | None) -> bool:
        # In a task of its own, or calls with short timeouts would never see a slow start end.
        if self._renewal is None or self._renewal.done:
            self._monitor.error = None  # of an earlier one, which nobody waited for
            self._renewal = Task(self._monitor, self.open)
        renewal = self._renewal
        return await self._monitor.until_within(lambda: renewal.done or self._closing, timeout)

    # ---- The end

    async def close(self, cause: BaseException | None) -> None:
        """Stops our children, each with its own grace, and then ends the link."""
        self._closing = True
        renewal = self._renewal
        if renewal is not None:
            renewal.cancel()
        self._unwatch()
        self._monitor.notify()
        try:
            for lifecycle in list(self._lifecycles):
                lifecycle.stop(why="request")
            if can_await(cause):
                await self._monitor.until_shielded(
                    lambda: not self._lifecycles and (renewal is None or renewal.done)
                )
        except BaseException as error:
            cause = error
            raise
        finally:
            if self._link is not None:
                await self._link.close(cause)
