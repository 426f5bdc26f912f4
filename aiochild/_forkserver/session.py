"""What a `ForkServer` holds inside its block: a link that it renews, and the live children."""

from __future__ import annotations

import functools
import os
from collections import OrderedDict
from collections.abc import Awaitable, Callable
from typing import TypeAlias

from .._life import Life, can_await, shut_down
from .._loops import Condition, Flag, Loop, Task, Timer
from .._start import start
from .._stdio import Routes
from .link import Link
from .request import Request, ServerLost

Opener: TypeAlias = Callable[[Link], Awaitable[None]]
TimeLeft: TypeAlias = Callable[[], float | None]

# A server that is being killed can take a call before its socket shows that it is gone.
_RETRY_PAUSES = (0.005, 0.05, 0.5)


class Session:
    _link: Link | None = None
    _renewal: Task | None = None
    _room_watch: Timer | None = None
    _closing = False

    def __init__(self, loop: Loop, opener: Opener) -> None:
        self.loop = loop
        self.owner = os.getpid()
        self._opener = opener
        self._changed = Condition(loop)
        self._line: OrderedDict[Flag, None] = OrderedDict()  # the calls that wait to be sent
        self._lives: set[Life] = set()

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
        self, changed: Condition, request: Request, routes: Routes, time_left: TimeLeft
    ) -> Life | None:
        """Returns when the function begins, or the time is up: None if it was not even sent."""
        for pause in _RETRY_PAUSES:
            try:
                return await self._start_once(changed, request, routes, time_left)
            except ServerLost:
                request.close()
            left = time_left()
            await changed.until_within(lambda: False, pause if left is None else min(pause, left))
        return await self._start_once(changed, request, routes, time_left)

    async def _start_once(
        self, changed: Condition, request: Request, routes: Routes, time_left: TimeLeft
    ) -> Life | None:
        if (link := await self._link_with_room(time_left)) is None:
            return None
        launcher = functools.partial(request.launch, link)
        life = await start(changed, request.command, routes, launcher=launcher)
        self._lives.add(life)
        life.observers.append(self._forget_if_over)
        try:
            await changed.until_within(lambda: life.has_settled, time_left())
            if life.process.failure is not None:
                raise life.process.failure
        except BaseException as error:
            await shut_down([life], error)
            raise
        return life

    def _forget_if_over(self, life: Life) -> None:
        if life.over:
            self._lives.discard(life)
            if self._closing:
                self._changed.notify()

    async def _link_with_room(self, time_left: TimeLeft) -> Link | None:
        """Calls wait here in order, and hold no descriptor meanwhile."""
        if not (self._line or self._closing) and self._link is not None and self._link.has_room():
            return self._link
        turn = Flag(self.loop)
        self._line[turn] = None
        try:
            if len(self._line) > 1 and not await turn.until_within(
                lambda: turn.is_set, time_left()
            ):
                return None
            return await self._at_the_head(time_left)
        finally:
            del self._line[turn]
            if self._line:
                next(iter(self._line)).set()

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
        changed = self._changed
        self._room_watch = watch = self.loop.watch(link.control.number, changed.notify, write=True)
        try:
            return await changed.until_within(
                lambda: self._closing or link.has_room() is not False, timeout
            )
        finally:
            watch.cancel()

    async def _until_renewed(self, timeout: float | None) -> bool:
        # In a task of its own, or calls with short timeouts would never see a slow start end.
        if self._renewal is None or self._renewal.done:
            self._renewal = self.loop.start_task(self.open, self._changed.notify)
        renewal = self._renewal
        if not await self._changed.until_within(lambda: renewal.done or self._closing, timeout):
            return False
        if renewal.error is not None:
            raise renewal.error
        return True

    # ---- The end

    async def close(self, cause: BaseException | None) -> None:
        """Stops our children, each with its own grace, and then ends the link."""
        self._closing = True
        renewal = self._renewal
        for pending in (renewal, self._room_watch):
            if pending is not None:
                pending.cancel()
        self._changed.notify()
        try:
            for life in list(self._lives):
                life.stop()
            if can_await(cause):
                await self._changed.until_shielded(
                    lambda: not self._lives and (renewal is None or renewal.done)
                )
        except BaseException as error:
            cause = error
            raise
        finally:
            if self._link is not None:
                await self._link.close(cause)
