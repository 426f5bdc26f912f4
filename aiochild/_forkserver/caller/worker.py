"""One of a pool's workers, as the pool holds it, and the `Ticket` of the call that it serves.

Callbacks see an uneventful call through: they send it when its turn comes, and pass the worker
on when the answer does. So the caller's task wakes once. Anything else is left to that task.
"""

from __future__ import annotations

import dataclasses
import time
from collections.abc import Callable

from ..._engine.execution import Execution
from ..._engine.lifecycle import Lifecycle
from ..._engine.settings import Settings
from ..._engine.shutdown import outwait, shut_down
from ..._io.routes import Routes
from ..._loops.interface import Callback
from ..._loops.monitor import Monitor, Task
from ..._loops.reactor import Reactor, Timer
from ..._model.command import Command
from ..._model.outcome import UNEVENTFUL, Outcome
from ..protocol import wire
from .options import name_of
from .pickling import Call
from .request import Request, never_sent, no_reply
from .session import Session

# What a call with a timeout has on top of it, for a worker to start, and to load the function.
PATIENCE = 5.0


class Ticket(Monitor):
    """One call's way through the pool."""

    worker: Worker | None = None  # while it is this call's turn
    is_sent = False  # to that worker
    outcome: bytes | None = None
    needs_its_task = False

    def __init__(self, loop: Reactor, call: Call, timeout: float | None) -> None:
        super().__init__(loop)
        self.call = call
        self.timeout = timeout

    def has_news(self) -> bool:
        return self.needs_its_task

    def on_turn(self, worker: Worker) -> None:
        self.worker = worker
        if worker.is_ready() and self.is_awaited():
            worker.take(self)
        else:
            self.wake()

    def wake(self) -> None:
        self.needs_its_task = True
        self.notify()


class _WorkersMonitor(Monitor):
    on_news: Callback | None = None

    def notify(self) -> None:
        if self._waiters:
            super().notify()
        if self.on_news is not None:
            self.on_news()


class Worker:
    """It starts in the background, so a call that gives up meanwhile does not cost it."""

    is_closed = False

    _lifecycle: Lifecycle | None = None  # once it has started
    _exit: Execution | None = None  # once it has been told to end
    _ticket: Ticket | None = None  # while it is busy
    _timer: Timer | None = None
    _began = 0.0
    _is_ending = False

    def __init__(
        self,
        session: Session,
        command: Command,
        routes: Routes,
        max_calls: int | None,
        on_free: Callable[[Worker], None],
    ) -> None:
        self._session = session
        self._calls_left = max_calls
        self._on_free = on_free
        self._monitor = _WorkersMonitor(session.loop)
        self._request = Request(self._monitor, command, routes, wire.SERVE)
        self._starting = Task(self._monitor, self._start)

    async def _start(self) -> None:
        self._lifecycle = lifecycle = await self._session.start(self._request)
        assert lifecycle is not None
        lifecycle.stop_on_failure()

    async def until_started(self, ticket: Ticket | None = None) -> None:
        if ticket is None or ticket.timeout is None:
            await self._monitor.until(self._has_started)
        elif not await self._monitor.until_within(self._has_started, ticket.timeout + PATIENCE):
            raise never_sent(self._command_of(ticket.call), ticket.timeout)

    def _has_started(self) -> bool:
        return self._starting.done

    def is_ready(self) -> bool:
        """For another call."""
        return self.is_running() and self._lifecycle not in self._session.doomed

    def is_running(self) -> bool:
        if (lifecycle := self._lifecycle) is None or self._is_ending:
            return False
        return self._monitor.error is None and not lifecycle.has_ended()

    def can_be_asked(self) -> bool:
        """Even if it has died: a new worker that does so at once is the call's error."""
        return self._lifecycle is not None and not self._is_ending

    def is_spent(self) -> bool:
        return self._starting.done and not self.is_ready()

    # ---- A call

    def take(self, ticket: Ticket) -> None:
        """What goes wrong is for the ticket to hear, since this may run for another call."""
        self._ticket, self._began = ticket, time.monotonic()
        self._monitor.on_news, ticket.is_sent = self._on_news, True
        try:
            cue = wire.BEGIN
            if ticket.timeout is not None:
                cue = wire.ANNOUNCE
                self._set_timer(ticket.timeout + PATIENCE, ticket)
            self._request.socket.send([*ticket.call.message, cue])
        except Exception as error:
            self._monitor.fail(error)

    def _set_timer(self, delay: float, ticket: Ticket) -> None:
        self._drop_timer()
        self._timer = self._monitor.loop.later(delay, ticket.wake, self._monitor)

    def _drop_timer(self) -> None:
        if self._timer is not None:
            self._monitor.loop.cancel(self._timer)
            self._timer = None

    def _on_news(self) -> None:
        ticket, received = self._ticket, self._request.socket.received
        assert ticket is not None
        if received and received[-1] and self._monitor.error is None:
            self._finish(ticket)
        elif not self.is_running():
            ticket.wake()
        elif received and ticket.timeout is not None:  # The function has begun.
            received.clear()
            self._began = time.monotonic()
            self._set_timer(ticket.timeout, ticket)

    def _finish(self, ticket: Ticket) -> None:
        received = self._request.socket.received
        ticket.outcome = received.pop()
        received.clear()
        self._ticket = self._monitor.on_news = ticket.worker = None
        ticket.wake()
        try:
            self._drop_timer()
            if self._calls_left is not None:
                self._calls_left -= 1
                if not self._calls_left:
                    self.end(gently=True)
        finally:
            self._on_free(self)

    async def abandon(self, cause: BaseException) -> None:
        """An answer that comes meanwhile must not pass this worker on."""
        self._monitor.on_news = None
        await self.close(cause)

    async def settle(self, ticket: Ticket, may_try_again: bool) -> None:
        """For a call that is late, or whose worker has ended or failed. It raises its error.

        It returns if the answer was there after all, or if the function never began.
        """
        lifecycle, socket, timeout = self._lifecycle, self._request.socket, ticket.timeout
        assert lifecycle is not None
        self._monitor.on_news = None
        has_ended = lifecycle.has_ended()
        is_late = not (self._is_ending or has_ended)
        try:
            self._monitor.raise_any_error()
            socket.catch_up()
            never_began = has_ended and socket.was_left_unread()
        except BaseException as error:
            await self.close(error)
            raise
        if socket.received and socket.received[-1]:
            ticket.outcome = socket.received.pop()
        elif is_late:
            lifecycle.stop(why="timeout")
        await self.close(None)
        if ticket.outcome is not None or (may_try_again and never_began):
            return
        result = lifecycle.result(outcome=Outcome("timeout", timeout) if is_late else UNEVENTFUL)
        command, duration = self._command_of(ticket.call), time.monotonic() - self._began
        raise no_reply(dataclasses.replace(result, command=command, duration=duration).check())

    def _command_of(self, call: Call) -> Command:
        return Command([name_of(call.function)])._with(self._request.command._options)

    # ---- The end

    def end(self, *, gently: bool) -> None:
        """`gently`, one that is idle has its grace to exit as an interpreter does."""
        was_ending, self._is_ending = self._is_ending, True
        self._starting.cancel()
        if (lifecycle := self._lifecycle) is None:
            return
        if self._ticket is not None or not gently:
            lifecycle.stop(why="request")
        elif not was_ending:
            self._request.close()
            self._exit = Execution(self._monitor, Settings({"timeout": lifecycle.command.grace}))
            self._exit.add(lifecycle, feed=False, take_output=False)

    async def close(self, cause: BaseException | None) -> None:
        """Leaves nothing. Without a `cause`, it raises an error that no call has heard of."""
        try:
            self._drop_timer()
            self.end(gently=cause is None)
            await outwait(self._monitor, [self._starting], cause)
            if self._exit is not None and cause is None:
                await self._exit.wait()
        except BaseException as error:
            cause = error
            raise
        finally:
            if self._exit is not None:
                self._exit.let_go()
            self._request.close()
            self.is_closed = True
            if self._lifecycle is not None:
                await shut_down([self._lifecycle], cause)
        if cause is None:
            self._monitor.raise_any_error()
