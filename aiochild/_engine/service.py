"""The engine of `supervise`: a coroutine that starts a child, sees it out, and starts the next."""

from __future__ import annotations

import contextvars
import enum
import os
import time
from collections import deque
from collections.abc import Awaitable, Callable
from dataclasses import dataclass
from functools import partial
from typing import Any, Generic, NamedTuple, TypeVar

from .._io.routes import Routes
from .._loops.reactor import Reactor
from .._loops.scope import Scope, Task, can_await
from .._model import checks
from .._model.backoff import Backoff
from .._model.command import Command
from .._model.errors import ChildError, ChildFailed, ChildTimeout, RestartLimitExceeded
from .._model.outcome import Outcome
from .._model.result import Result, describe, error_of
from . import results
from .deadlines import Countdown
from .execution import Execution
from .lifecycle import Lifecycle
from .readiness import Check, Readiness
from .settings import Settings
from .start import Started, start

Handle = TypeVar("Handle")  # the public `Child`, which this layer does not know

_DYING_TIME = 0.1  # A check can fail on a child's death just before we hear of the death.
LAST_WORDS = 1.0  # With `grace`, the time that the output of a child that we stopped has.


class Orders(NamedTuple):
    command: Command
    routes: Routes
    settings: Settings
    ready: Readiness | None
    ready_timeout: float | None
    restart: str
    on_exit: Callable[[Result[Any]], object] | None


class Budget:
    """How many restarts are allowed, and how long to wait before each."""

    def __init__(self, most: int, within: float, backoff: tuple[float, float]) -> None:
        if not isinstance(backoff, (tuple, list)) or len(backoff) != 2:
            raise TypeError("backoff must be (first delay, longest delay)")
        self.most = checks.integer("max_restarts", most, 0)
        self.within = checks.seconds("within", within)
        first, longest = (checks.seconds("backoff", delay) for delay in backoff)
        if first > longest:
            raise ValueError("backoff's first delay is longer than its longest")
        self._delays = Backoff(first, longest)
        self._recent: deque[float] = deque()

    def spend(self) -> float | None:
        """Returns the delay before one more restart, or None if that is one too many."""
        now = time.monotonic()
        while self._recent and now - self._recent[0] > self.within:
            self._recent.popleft()
        if len(self._recent) >= self.most:
            return None
        self._recent.append(now)
        return self._delays.after(len(self._recent) - 1)


class State(enum.Enum):
    ACTIVE = enum.auto()  # A child is starting, running, ending, or about to be restarted.
    RESTING = enum.auto()  # No child will start unless `restart` is called.
    LEAVING = enum.auto()  # The block is being left, or has been.


@dataclass(eq=False)
class _Restart:
    """A request for a new child. The first start is one too."""

    is_answered: bool = False
    failure: Exception | None = None


@dataclass(eq=False)
class _Callbacks:
    """The tasks that run the user's code for one life.

    Their context holds this, and so does every copy of it, so this must keep no child alive.
    """

    service: object  # a `Supervision`'s token
    # How many are inside `restart` or `wait`. They are waiting for the supervision, so the
    # supervision must not wait for them.
    waiting: int = 0


_callbacks: contextvars.ContextVar[_Callbacks] = contextvars.ContextVar("aiochild.service")


@dataclass(eq=False)
class _Life:
    """One start of the service."""

    callbacks: _Callbacks
    scope: Scope
    execution: Execution
    child: Started
    handle: Any
    seeing_out: Task | None = None

    def is_out_of_the_way(self) -> bool:
        is_seen_out = self.seeing_out is not None and self.seeing_out.done
        return is_seen_out or (self.child.lifecycle.is_over and self.callbacks.waiting > 0)


class Supervision(Generic[Handle]):
    """Call `enter`, and later `leave`. In between, `_supervise` runs in the background."""

    child: Handle  # the latest that has started

    def __init__(
        self,
        loop: Reactor,
        orders: Orders,
        budget: Budget,
        make_handle: Callable[[Scope, Started], Handle],
    ) -> None:
        self.starts = 0
        self._orders = orders
        self._budget = budget
        self._make_handle = make_handle
        self._owner = os.getpid()
        self._token = object()
        self._state = State.ACTIVE
        self._scope = Scope(loop)  # for `_supervise` itself, and those who wait for it
        self._work = self._scope.nested()  # Only `_supervise` waits here, so it hears every error.
        self._lives: list[_Life] = []  # that have yet to be closed
        self._requests: list[_Restart] = []
        self._waiters = 0  # in `wait` or `restart`, who hear of an error before the block does
        self._error: BaseException | None = None  # why the service is down
        self._was_error_heard = False

    # ---- For the block

    async def enter(self) -> None:
        """Returns once the first child is ready. If it raises, nothing is left."""
        await self._scope.loop.raise_if_cancelled()
        if (ready := self._orders.ready) is not None:
            await ready.before_first_start(self._scope, self._orders.ready_timeout)
        self._requests.append(first := _Restart())
        self._task = self._scope.start(self._supervise)
        try:
            await self._answer_to(first)
        except BaseException as error:
            await self.leave(error)
            raise

    async def leave(self, cause: BaseException | None) -> None:
        """Sees the last child out, even if we are cancelled. Raises an error that nobody heard."""
        self._state = State.LEAVING
        if self._owner != os.getpid():
            return
        time_limit = self._orders.command.grace + LAST_WORDS
        for life in self._lives:
            if life.seeing_out is not None:
                self._stop(life)
        self._scope.notify()
        try:
            if can_await(cause):
                await self._scope.until_shielded(
                    lambda: self._task.done and not self._waiters, 2 * time_limit
                )
        finally:
            self._note_crash()
            try:
                await self._scope.aclose(cause)
            finally:
                await self._close(cause)
        if cause is None and not self._was_error_heard:
            self._raise_any_error()

    async def wait(self) -> None:
        """Returns once no restart will follow."""
        if self._may_wait():
            await self._scope.loop.checkpoint()
            await self._until(lambda: self._state is State.RESTING and not self._requests)
            self._raise_any_error()

    async def restart(self) -> None:
        if self._may_wait():
            await self._scope.loop.checkpoint()
            self._requests.append(request := _Restart())
            for life in self._lives:
                if life.child.lifecycle.is_over:
                    life.execution.stop()  # Wait no longer for a daemon that holds its pipe.
            await self._answer_to(request)

    def _caller(self) -> _Callbacks | None:
        """Those of our callbacks that the calling task is one of, if it is."""
        callbacks = _callbacks.get(None)
        return callbacks if callbacks is not None and callbacks.service is self._token else None

    def _may_wait(self) -> bool:
        """False for a callback, such as the last `on_exit`, that calls as the block is left."""
        if self._state is State.LEAVING and self._caller() is None:
            raise RuntimeError("use the service inside its `async with` block")
        return self._state is not State.LEAVING

    async def _answer_to(self, request: _Restart) -> None:
        await self._until(lambda: request.is_answered)
        if request.failure is not None:
            self._was_error_heard = self._was_error_heard or request.failure is self._error
            raise request.failure
        if not request.is_answered and not (self._caller() and self._state is State.LEAVING):
            self._raise_any_error()
            raise RuntimeError("the supervision ended before the restart")

    async def _until(self, test: Callable[[], object]) -> None:
        """Waits until `test` is true, or the supervision has ended."""
        caller = self._caller()
        self._waiters += 1
        if caller is not None:
            caller.waiting += 1
        try:
            self._scope.notify()
            await self._scope.nested().until(
                lambda: test() or self._task.done or (caller and self._state is State.LEAVING)
            )
        finally:
            self._waiters -= 1
            if caller is not None:
                caller.waiting -= 1
            self._note_crash()
            self._scope.notify()

    # ---- Errors

    def _give_up(self, error: BaseException) -> None:
        if self._error is None or self._was_error_heard:
            self._error, self._was_error_heard = error, False

    def _note_crash(self) -> None:
        """`_supervise` ended with what it does not catch, as when other code cancels its task."""
        if self._scope.error is not None:
            self._give_up(self._scope.error)
            self._scope.error = None

    def _raise_any_error(self) -> None:
        if self._error is not None:
            self._was_error_heard = True
            raise self._error

    # ---- One child after another

    async def _supervise(self) -> None:
        """Runs until the block is left, or the user's callback or target raises."""
        was_ever_ready = False
        try:
            while self._state is not State.LEAVING:
                requests, self._requests = self._requests, []
                self._state, self._error = State.ACTIVE, None
                await self._close_finished_lives()
                life, failure = await self._start()
                is_ready = life is not None and life.seeing_out is None
                if failure is not None or (is_ready and self._state is not State.LEAVING):
                    for request in requests:
                        request.is_answered, request.failure = True, failure
                    self._scope.notify()
                else:  # The start was cut short, so the next one answers these too.
                    self._requests += requests
                if failure is not None and not was_ever_ready:
                    break
                if life is not None and is_ready:
                    was_ever_ready = True
                    await self._work.until(partial(self._is_over_or_unwanted, life))
                    await self._see_out(life)
                await self._pause(life, failure)
            await self._work.until(self._are_all_seen_out)
        except Exception as error:
            self._give_up(error)
            await self._close(error)
        except BaseException as error:  # such as a callback's SystemExit
            await self._close(error)
            raise

    def _is_interrupted(self) -> bool:
        return self._state is State.LEAVING or bool(self._requests)

    def _is_over_or_unwanted(self, life: _Life) -> bool:
        return life.child.lifecycle.is_over or self._is_interrupted()

    def _are_all_seen_out(self) -> bool:
        return all(life.seeing_out is None or life.seeing_out.done for life in self._lives)

    async def _start(self) -> tuple[_Life | None, Exception | None]:
        """Starts a child, and returns why it did not get ready, which counts as a death."""
        orders, scope = self._orders, self._work.nested(reports_errors=True)
        countdown, callbacks = Countdown(orders.ready_timeout), _Callbacks(self._token)
        _callbacks.set(callbacks)
        try:
            child = await start(scope, orders.command, orders.routes, countdown=countdown)
        except OSError as error:
            await scope.aclose(error)
            return None, error
        handle = self._make_handle(scope.nested(), child)
        life = _Life(callbacks, scope, Execution(scope, orders.settings), child, handle)
        lifecycle, stdio = child
        self._lives.append(life)
        lifecycle.tells_leader_first = True
        life.execution.add(child)
        life.execution.forward_lines(child)
        for output in stdio.outputs:
            if output.is_piped:
                output.keep_recent()
        check = None
        if orders.ready is not None:
            check = orders.ready.begin(scope, stdio, handle, orders.settings.encoding)

        for output in stdio.outputs:  # until a callback would find the child that spoke in `child`
            output.unwatch()
        lifecycle.observe(self._publish_at_exec)
        await self._work.until(
            lambda: lifecycle.has_settled() or self._state is State.LEAVING, countdown.left()
        )
        if lifecycle.start_error is not None:
            self._lives.remove(life)
            await life.execution.aclose(lifecycle.start_error)
            return None, lifecycle.start_error
        if lifecycle.has_started and (check is None or await self._passes(life, check, countdown)):
            return life, None
        return life, await self._why_not_ready(life, check)

    def _publish_at_exec(self, lifecycle: Lifecycle) -> None:
        """Observes the latest life, and lets its output flow once `child` is its handle."""
        if lifecycle.has_settled():
            lifecycle.forget(self._publish_at_exec)
            life = self._lives[-1]
            if lifecycle.has_started:
                self.child, self.starts = life.handle, self.starts + 1
            for output in life.child.stdio.outputs:
                output.flow()

    async def _passes(self, life: _Life, check: Check, countdown: Countdown) -> bool:
        lifecycle = life.child.lifecycle

        def is_decided() -> bool:
            is_asked_to_restart = life.callbacks.waiting and self._requests
            is_unwanted = self._state is State.LEAVING or is_asked_to_restart
            return bool(check.is_over() or lifecycle.has_ended() or is_unwanted)

        task = life.scope.start(check.run)
        is_on_time = await self._work.until(is_decided, countdown.left())
        task.cancel()
        if not check.is_over() and not lifecycle.has_ended():
            if not is_on_time:
                lifecycle.blame(Outcome("ready_timeout", self._orders.ready_timeout))
            lifecycle.stop("request" if is_on_time else "timeout")
            self._stop(life)
            await self._work.until(lambda: task.done)
            return False
        await self._work.until(lambda: task.done)
        if check.error is not None:
            await self._work.until(lifecycle.has_ended, _DYING_TIME)
        if lifecycle.has_ended() and not check.is_ready:  # Its last output may hold the match.
            life.execution.stop()
            await self._work.until(life.execution.is_done, LAST_WORDS)
        return check.is_ready

    async def _why_not_ready(self, life: _Life, check: Check | None) -> Exception | None:
        """Sees the child out. Returns None if a restart or the end of the block cut it short."""
        lifecycle, error = life.child.lifecycle, None if check is None else check.error
        if check is not None:
            check.close()
        if not lifecycle.has_started and self._state is not State.LEAVING:
            lifecycle.blame(Outcome("ready_timeout", self._orders.ready_timeout))
            lifecycle.stop("timeout")
        # No death explains the check's error, so it is the check's own.
        is_check_at_fault = error is not None and not (
            lifecycle.has_ended() or lifecycle.is_stopping
        )
        if error is not None and is_check_at_fault and not isinstance(error, ChildError):
            self._give_up(error)  # A `ChildError` is from a command that it ran, and is a "no".
        await self._see_out(life)
        if is_check_at_fault:
            return error
        if lifecycle.was_asked_to_stop and self._is_interrupted():
            return None
        result = life.execution.result(has_failed=True)
        if result.timed_out:
            failure: Exception = ChildTimeout(result)
        elif result.returncode is None or result.stopped_by not in (None, "request"):
            failure = error_of(result)
        else:
            failure = ChildFailed(result, f"{result.returncode.describe()} before it was ready")
        failure.__cause__ = check.refusal if check is not None and error is None else error
        return failure

    def _stop(self, life: _Life) -> None:
        life.execution.stop()
        life.execution.abandon_output_after(self._orders.command.grace + LAST_WORDS)

    async def _see_out(self, life: _Life) -> None:
        """Stops the child if it still runs, passes its last output on, and tells `on_exit`."""

        async def finish() -> None:
            await life.execution.wait()
            result = life.execution.result(has_failed=True)
            on_exit = self._orders.on_exit
            if on_exit is not None and isinstance(outcome := on_exit(result), Awaitable):
                await outcome
            if result.stopped_by is None and (error := results.undecoded_end([life.child])):
                raise error

        if life.seeing_out is None:
            life.child.lifecycle.advance()
            if not life.child.lifecycle.is_over or self._state is State.LEAVING:
                self._stop(life)
            elif self._requests:
                life.execution.stop()
            life.seeing_out = self._work.start(finish)
        await self._work.until(life.is_out_of_the_way)

    async def _pause(self, life: _Life | None, failure: Exception | None) -> None:
        """Returns when it is time for the next child, or to leave."""
        if self._is_interrupted():
            return
        policy, delay = self._orders.restart, None
        has_failed = failure is not None or life is None or not life.child.lifecycle.result().ok
        if self._error is None and (policy == "always" or (policy == "on-failure" and has_failed)):
            delay = self._budget.spend()
            if delay is None:
                self._give_up(self._budget_error(failure))
        if delay is None:
            self._state = State.RESTING
            self._scope.notify()
        await self._work.until(self._is_interrupted, delay)

    def _budget_error(self, failure: Exception | None) -> RestartLimitExceeded:
        if isinstance(failure, ChildError):
            result = failure.result
        else:
            result = self._lives[-1].execution.result(has_failed=True)
        budget, last = self._budget, describe(result).removeprefix("was ")
        what = f"used up its {budget.most} restarts within {budget.within:g} s; last it {last}"
        error = RestartLimitExceeded(result, what)
        error.__cause__ = failure
        return error

    async def _close_finished_lives(self) -> None:
        """Until the next start, the caller can still collect from a child that has ended."""
        for life in self._lives:
            if life.seeing_out is not None and life.seeing_out.done:
                await life.execution.aclose()
        self._lives[:-1] = [
            life for life in self._lives[:-1] if not life.child.lifecycle.is_released
        ]

    async def _close(self, cause: BaseException | None) -> None:
        """Leaves nothing. Only the latest child can still be running."""
        try:
            await self._work.aclose(cause)
        except Exception as error:
            self._give_up(error)
        finally:
            for life in reversed(self._lives):
                await life.execution.aclose(cause)
