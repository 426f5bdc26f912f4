"""One of a pool's workers, as the pool holds it."""

from __future__ import annotations

import dataclasses
import time

from ..._engine.execution import Execution
from ..._engine.settings import Settings
from ..._engine.shutdown import shut_down
from ..._engine.start import Started
from ..._io.routes import Routes
from ..._loops.scope import Scope, can_await
from ..._model.command import Command, given_options, with_options
from ..._model.outcome import Outcome
from ..protocol import wire
from .options import name_of
from .pickling import Call
from .request import Request, never_sent, no_reply
from .session import Session

# What a call with a timeout has on top of it, for a worker to start, and to load the function.
PATIENCE = 5.0


class Worker:
    """It starts in the background, so a call that gives up meanwhile does not cost it."""

    is_closed = False

    _child: Started | None = None  # once it has started
    _exit: Execution | None = None  # once it has been told to end
    _is_busy = _is_ending = False

    def __init__(
        self,
        session: Session,
        command: Command,
        routes: Routes,
        max_calls: int | None,
    ) -> None:
        self._session = session
        self._calls_left = max_calls
        self._scope = Scope(session.loop)
        self._request = Request(self._scope, command, routes, wire.SERVE)
        self._starting = self._scope.start(self._start)

    async def _start(self) -> None:
        self._child = await self._session.start(self._request)
        assert self._child is not None
        self._child.lifecycle.stop_on_error()

    async def until_started(self, call: Call | None = None, timeout: float | None = None) -> None:
        if call is None or timeout is None:
            await self._scope.until(self._has_started)
        elif not await self._scope.until(self._has_started, timeout + PATIENCE):
            raise never_sent(self._command_of(call), timeout)

    def _has_started(self) -> bool:
        return self._starting.done

    def is_ready(self) -> bool:
        """For another call."""
        child = self._child
        return (
            child is not None and self.is_running() and child.lifecycle not in self._session.doomed
        )

    def is_running(self) -> bool:
        if self._child is None or self._is_ending:
            return False
        return self._scope.error is None and not self._child.lifecycle.has_ended()

    def can_be_asked(self) -> bool:
        """Even if it has died: a new worker that does so at once is the call's error."""
        return self._child is not None and not self._is_ending

    def is_spent(self) -> bool:
        return self._starting.done and not self.is_ready()

    # ---- A call

    async def ask(self, call: Call, timeout: float | None, may_try_again: bool) -> bytes | None:
        """Returns the call's outcome, or None if the worker ended before the function began."""
        assert self._child is not None
        lifecycle, socket, began = self._child.lifecycle, self._request.socket, time.monotonic()

        def has_news() -> bool:
            return bool(socket.received) or not self.is_running()

        self._is_busy = True
        try:
            socket.send([*call.message, wire.BEGIN if timeout is None else wire.ANNOUNCE])
            await self._scope.until(has_news, None if timeout is None else timeout + PATIENCE)
            if socket.received and not socket.received[-1]:  # The function has begun.
                socket.received.clear()
                began = time.monotonic()
                await self._scope.until(has_news, timeout)
            has_ended = lifecycle.has_ended()
            is_late = not (self._is_ending or has_ended)
            if not socket.received:
                socket.catch_up()
            never_began = has_ended and socket.was_left_unread()
        except BaseException as error:
            await self.close(error)
            raise
        if socket.received and (outcome := socket.received.pop()):
            socket.received.clear()
            self._is_busy = False
            if self._calls_left is not None:
                self._calls_left -= 1
                if not self._calls_left:
                    self.end(gently=True)
            return outcome
        if is_late:
            lifecycle.blame(Outcome("timeout", timeout))
            lifecycle.stop("timeout")
        await self.close(None)
        if may_try_again and never_began:
            return None
        command, duration = self._command_of(call), time.monotonic() - began
        result = dataclasses.replace(lifecycle.result(), command=command, duration=duration)
        raise no_reply(result.check())

    def _command_of(self, call: Call) -> Command:
        return with_options(Command([name_of(call.function)]), given_options(self._request.command))

    # ---- The end

    def end(self, *, gently: bool) -> None:
        """`gently`, one that is idle has its grace to exit as an interpreter does."""
        was_ending, self._is_ending = self._is_ending, True
        self._starting.cancel()
        if self._child is None:
            return
        if self._is_busy or not gently:
            self._child.lifecycle.stop()
        elif not was_ending:
            self._request.close()
            self._exit = Execution(self._scope, Settings({"timeout": self._request.command.grace}))
            self._exit.add(self._child)

    async def close(self, cause: BaseException | None) -> None:
        """Leaves nothing. Without a `cause`, it raises an error that no call has heard of."""
        try:
            self.end(gently=cause is None)
            if can_await(cause):
                await self._scope.until_shielded(self._has_started)
            if self._exit is not None and cause is None:
                await self._exit.wait()
        except BaseException as error:
            cause = error
            raise
        finally:
            self._request.close()
            self.is_closed = True
            if self._exit is not None:
                await self._exit.aclose(cause)
            else:
                await shut_down(self._scope, [] if self._child is None else [self._child], cause)
