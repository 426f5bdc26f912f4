"""What a `ForkServer` holds inside its block: a link that it renews, and the live children."""

from __future__ import annotations

import os
from collections.abc import Awaitable, Callable
from typing import TypeAlias

from ..._engine.deadlines import Countdown
from ..._engine.lifecycle import Lifecycle
from ..._engine.shutdown import until_started
from ..._engine.start import Started, start
from ..._kernel.forked import ServerBusy, ServerLost
from ..._kernel.process import Process
from ..._loops.current import current_loop
from ..._loops.fifo import Fifo
from ..._loops.reactor import Reactor
from ..._loops.scope import Scope, Task, can_await
from ..._model.backoff import Backoff
from ..protocol import wire
from .link import Link
from .request import Request, never_sent

Opener: TypeAlias = Callable[[Link], Awaitable[None]]

# A server that is being killed can take a call before its socket shows that it is gone.
_MOST_RETRIES = 6
_RETRY_PAUSES = Backoff(0.01, 0.25)


class Dispatcher:
    """`opener` connects a new `Link`, or starts a server for it."""

    def __init__(self, loop: Reactor, opener: Opener) -> None:
        self.loop = loop
        self.owner = os.getpid()
        self._opener = opener
        self._scope = Scope(loop)
        self._link: Link | None = None
        self._renewal: Task | None = None
        self._is_closing = False
        # One call at a time waits for the link. The others wait here, and hold no descriptor.
        self._permit = Fifo([True])
        self._watched = -1  # the link's socket, while that call waits for room in it
        self._children: dict[Lifecycle, Link] = {}
        self._doomed: set[Lifecycle] = set()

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

    async def start(
        self,
        request: Request,
        countdown: Countdown | None = None,
        on_launch: Callable[[Process], object] | None = None,
    ) -> Started:
        """Returns when the child is set up, or when the time is up and the child may not be.

        Raises `ChildTimeout` if the time is up before the server has even been asked.
        """
        countdown = countdown or Countdown(None)
        countdown.begin()
        retries = 0
        while True:
            if (link := await self._link_with_room(countdown)) is None:
                raise never_sent(request.command, countdown.seconds or 0.0)
            try:
                child = await start(
                    request.scope,
                    request.command,
                    request.routes,
                    countdown=countdown,
                    launcher=link.launcher_for(request),
                    can_be_faked=request.role == wire.RUN,
                    on_launch=on_launch,
                )
                self._adopt(child.lifecycle, link)
                await until_started(request.scope, child, countdown.left())
                return child
            except ServerBusy:  # Another call took the room, while this one flushed a file.
                continue
            except ServerLost:
                if retries == _MOST_RETRIES:
                    raise
            request.close()
            pause, left = _RETRY_PAUSES.after(retries), countdown.left()
            await request.scope.sleep(pause if left is None else min(pause, left))
            retries += 1

    async def _link_with_room(self, countdown: Countdown) -> Link | None:
        """A link that takes a call without waiting. None if the time is up first."""
        if not await self._permit.acquire(self.loop, countdown.left()):
            return None
        try:
            while not self._is_closing:
                link = self._link
                if link is None or (has_room := link.has_room()) is None:
                    is_on_time = await self._until_renewed(countdown.left())
                elif has_room:
                    return link
                else:
                    is_on_time = await self._until_room(link, countdown.left())
                if not is_on_time:
                    return None
            raise RuntimeError("this ForkServer was closed before the call could start")
        finally:
            self._permit.release(True)

    async def _until_room(self, link: Link, timeout: float | None) -> bool:
        scope, self._watched = self._scope, link.control.number
        self.loop.watch(self._watched, scope.notify, scope, write=True)
        try:
            return await scope.until(
                lambda: self._is_closing or link.has_room() is not False, timeout
            )
        finally:
            self._unwatch()

    def _unwatch(self) -> None:
        self.loop.unwatch(self._watched)
        self._watched = -1

    async def _until_renewed(self, timeout: float | None) -> bool:
        # In a task of its own, or calls with short timeouts would never see a slow start end.
        if self._renewal is None or self._renewal.done:
            self._scope.error = None  # of an earlier renewal, which no call waited for
            self._renewal = self._scope.start(self.open)
        renewal = self._renewal
        return await self._scope.until(lambda: renewal.done or self._is_closing, timeout)

    # ---- The children

    def _adopt(self, child: Lifecycle, link: Link) -> None:
        self._children[child] = link
        child.observe(self._follow)
        if self._is_closing:
            child.stop()

    def is_doomed(self, child: Lifecycle) -> bool:
        """Whether the child's server is dying, though the child itself may not show it yet."""
        return child in self._doomed

    def _follow(self, child: Lifecycle) -> None:
        # A dying server closes its children's channels one by one, so the first tells of them
        # all. A child that never started tells nothing: a server with no free descriptor drops
        # its channel too.
        if child.loss == "fork server" and child.has_started and child not in self._doomed:
            link = self._children.get(child)
            self._doomed.update(each for each, its in self._children.items() if its is link)
        if child.is_over:
            self._children.pop(child, None)
            self._doomed.discard(child)
            self._scope.notify()

    # ---- The end

    async def close(self, cause: BaseException | None) -> None:
        """Stops our children, each with its own grace, and then ends the link."""
        self._is_closing = True
        renewal = self._renewal
        if renewal is not None:
            renewal.cancel()
        self._unwatch()
        self._scope.notify()
        try:
            for child in list(self._children):
                child.stop()
            if can_await(cause):
                await self._scope.until_shielded(
                    lambda: not self._children and (renewal is None or renewal.done)
                )
        except BaseException as error:
            cause = error
            raise
        finally:
            if self._link is not None:
                await self._link.close(cause)
