"""What `supervise` gives: the loop that starts a child, sees it out, and starts the next."""

from __future__ import annotations

import os
import sys
import time
from collections import deque
from collections.abc import Awaitable, Callable
from functools import partial
from types import TracebackType
from typing import Any, NamedTuple, Self

from .._engine import results
from .._engine.execution import drain
from .._engine.lifecycle import Lifecycle
from .._engine.settings import Settings
from .._engine.shutdown import outwait, shut_down
from .._engine.start import start, until_started
from .._io.delivery import LineSink
from .._io.lines import MAX_LINE
from .._io.routes import Routes
from .._io.unread import Recent
from .._loops.current import current_loop
from .._loops.interface import uninterrupted
from .._loops.monitor import Monitor, Task, can_await
from .._model import checks
from .._model.command import Command
from .._model.outcome import Outcome
from .._model.result import ChildError, ChildFailed, ChildTimeout, RestartLimitExceeded, Result
from .._model.status import ExitStatus
from .child import Child
from .readiness import Attempt, Readiness

_DYING = 0.1  # A check can fail on a child's death just before we hear of that.
_UNREAD = 16 * 2**20  # what a pipe that nobody reads may hold
_LAST_WORDS = 1.0  # with `grace`, the time that the output of a child that we stopped has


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
        self._first, self._longest = (checks.seconds("backoff", delay) for delay in backoff)
        if self._first > self._longest:
            raise ValueError("backoff's first delay is longer than its longest")
        self._recent: deque[float] = deque()

    def spend(self) -> float | None:
        """The delay before one more restart, or None if that is one too many."""
        now = time.monotonic()
        while self._recent and now - self._recent[0] > self.within:
            self._recent.popleft()
        if len(self._recent) >= self.most:
            return None
        self._recent.append(now)
        return min(self._longest, self._first * 2.0 ** min(len(self._recent) - 1, 64))


class Service:
    """A supervised child. `child` is the latest one, and `restarts` counts those before it."""

    child: Child
    restarts = 0

    _monitor: Monitor | None = None
    _lifecycle: Lifecycle | None = None  # until it has been seen out
    _result: Result[Any]  # of the last one that was
    _breach: Outcome | None = None  # why we stop this one
    _is_left = _is_seeing_out = False
    _is_resting = False  # It ended for good, unless `restart` is called.
    _error: BaseException | None = None  # why, if not a clean exit
    _error_was_raised = False
    _waiters = 0  # in `wait` or `restart`, who hear of an error before the block does
    _suspect: Exception | None = None  # from the check, until we know if a death explains it

    def __init__(self, orders: Orders, budget: Budget) -> None:
        self._orders = orders
        self._budget = budget
        self._requests: list[list[Exception | None]] = []  # each gets its outcome

    # ---- The block

    @uninterrupted
    async def __aenter__(self) -> Self:
        if self._monitor is not None:
            raise RuntimeError("a supervise() can be entered only once")
        await (loop := current_loop()).raise_if_cancelled()
        self._monitor = monitor = Monitor(loop)
        self._owner, monitor.is_claimed = os.getpid(), True
        try:
            if self._orders.ready is not None:
                await self._orders.ready.before_first_start(monitor, self._orders.ready_timeout)
            if (failure := await self._start(monitor)) is not None:
                raise failure
        except BaseException as error:
            if isinstance(error, Exception) or not hasattr(self, "child"):
                await self._shut_down(error)
            else:
                await self._wind_up(monitor, [], error)
            raise
        self._task = Task(monitor, partial(self._keep_running, monitor))
        return self

    async def __aexit__(
        self,
        kind: type[BaseException] | None,
        error: BaseException | None,
        trace: TracebackType | None,
    ) -> None:
        self._is_left = True
        if (monitor := self._monitor) is None or self._owner != os.getpid():
            return
        if not self._is_seeing_out:
            self._task.cancel()
        if self._suspect is not None and self._lifecycle is not None:
            self._lifecycle.advance()
            if not self._lifecycle.has_ended():
                self._give_up(self._suspect)
        await self._wind_up(monitor, [self._task], error)
        if error is None and not self._error_was_raised:
            self._raise_any_error()

    async def _wind_up(
        self, monitor: Monitor, tasks: list[Task], cause: BaseException | None
    ) -> None:
        """Sees the last child out once `tasks` are done, even if we are cancelled."""

        async def finish() -> None:
            await monitor.until(lambda: all(task.done for task in tasks) and not self._waiters)
            if self._lifecycle is not None:
                await self._see_out(self._lifecycle)

        if self._lifecycle is not None:
            self._lifecycle.advance()
            self._lifecycle.stop(why="request")
        last = [Task(monitor, finish)] if can_await(cause) else []
        try:
            if last:
                patience = 2 * (self._orders.command.grace + _LAST_WORDS)
                await monitor.until_shielded(lambda: last[0].done, patience)
        finally:
            try:
                await outwait(monitor, tasks + last, cause)
            finally:
                self._note_any_error(monitor)
                await self._shut_down(cause)

    async def _shut_down(self, cause: BaseException | None) -> None:
        lifecycles = {self._lifecycle, self.child._lifecycle if hasattr(self, "child") else None}
        await shut_down([each for each in lifecycles if each is not None], cause)

    def _note_any_error(self, monitor: Monitor) -> None:
        if monitor.error is not None:
            self._give_up(monitor.error)
            monitor.error = None

    def _raise_any_error(self) -> None:
        if self._error is not None:
            self._error_was_raised = True
            raise self._error

    def _entered(self) -> Monitor:
        if self._monitor is None or self._is_left:
            raise RuntimeError("use the service inside its `async with` block")
        return self._monitor

    async def _until(self, monitor: Monitor, test: Callable[[], object]) -> None:
        """Or until the supervision ends."""
        self._waiters += 1
        try:
            await monitor.until(lambda: test() or self._task.done)
        finally:
            self._waiters -= 1
            monitor.notify()

    async def wait(self) -> ExitStatus:
        """The last status, once no restart will follow. May raise `RestartLimitExceeded`."""
        monitor = self._entered()
        await monitor.loop.checkpoint()
        await self._until(monitor, lambda: self._is_resting)
        if self._task.done:
            self._note_any_error(monitor)
        self._raise_any_error()
        return await self.child.wait()

    async def restart(self) -> None:
        """Stops the child, and returns when a new one is ready. It spends none of the budget."""
        monitor = self._entered()
        await monitor.loop.checkpoint()
        outcome: list[Exception | None] = []
        self._requests.append(outcome)
        self._is_resting = False
        monitor.notify()
        await self._until(monitor, lambda: outcome)
        if not outcome:
            self._note_any_error(monitor)
            self._raise_any_error()
            raise RuntimeError("the supervision ended before the restart")
        if outcome[0] is not None:
            self._error_was_raised = outcome[0] is self._error
            raise outcome[0]

    # ---- One child after another

    async def _keep_running(self, monitor: Monitor) -> None:
        """An error of the user's callbacks ends it, and then the child is stopped."""
        try:
            await self._restart_for_ever(monitor)
        except Exception as error:
            self._give_up(error)  # now, or leaving the block would replace it with a cancellation
            try:
                await self._shut_down(error)
            finally:
                self._lifecycle = None

    async def _restart_for_ever(self, monitor: Monitor) -> None:
        failure: Exception | None = None  # of the latest start
        while not self._is_left:
            if (lifecycle := self._lifecycle) is not None:
                await monitor.until(partial(self._is_over_or_unwanted, lifecycle), as_owner=True)
                await self._see_out(lifecycle)
            if not self._is_left and not self._requests:
                await self._pause(monitor, failure)
            if self._is_left:
                return
            requests, self._requests = self._requests, []
            self._error = None
            await self._shut_down(None)
            try:
                failure = await self._start(monitor)
            except Exception as error:  # of the user's code
                self._give_up(failure := error)
            self._suspect = None
            if failure is not None:
                await self._shut_down(failure)
                self._lifecycle = None
                if self._is_left:  # That may be why it failed.
                    return
            for outcome in requests:
                outcome.append(failure)
            monitor.notify()

    def _is_over_or_unwanted(self, lifecycle: Lifecycle) -> bool:
        return lifecycle.is_over or bool(self._requests)

    async def _see_out(self, lifecycle: Lifecycle) -> Result[Any]:
        """Stops it if it still runs, passes its last output on, and tells `on_exit`."""
        orders, self._is_seeing_out = self._orders, True
        try:
            lifecycle.advance()
            is_forced = not lifecycle.is_over or self._is_left or bool(self._requests)
            if is_forced:
                lifecycle.stop(why=self._breach.stops_as if self._breach else "request")
            await lifecycle.monitor.until(lambda: lifecycle.is_over, as_owner=True)
            for output in lifecycle.stdio.outputs:
                if output.is_left_to_targets and not output.has_writer():
                    output.cut_off()  # Another child, which has it as stdin, may be slow.
            await drain(lifecycle, orders.command.grace + _LAST_WORDS if is_forced else None)
            breaches = {} if self._breach is None else {lifecycle: self._breach}
            [result] = results.stage_results([lifecycle], breaches, orders.settings, True)
            self._result, self._lifecycle, self._breach = result, None, None
            if orders.on_exit is not None and isinstance(done := orders.on_exit(result), Awaitable):
                await done
            return result
        finally:
            self._is_seeing_out = False

    async def _pause(self, monitor: Monitor, failure: Exception | None) -> None:
        """After the child has ended by itself: returns when it is time for the next."""
        policy, delay = self._orders.restart, None
        has_failed = failure is not None or not self._result.ok
        if self._error is None and (policy == "always" or (policy == "on-failure" and has_failed)):
            delay = self._budget.spend()
            if delay is None:
                self._give_up(self._budget_error(failure))
        self._is_resting = delay is None
        monitor.notify()
        await monitor.until_within(lambda: self._requests, delay, as_owner=True)

    def _give_up(self, error: BaseException) -> None:
        if self._error is None or self._error_was_raised:
            self._error, self._error_was_raised = error, False

    def _budget_error(self, failure: Exception | None) -> RestartLimitExceeded:
        result = failure.result if isinstance(failure, ChildError) else self._result
        status, budget = result.returncode, self._budget
        last = result._outcome.describe(None) if status is None else status.describe()
        what = f"used up its {budget.most} restarts within {budget.within:g} s; last it {last}"
        error = RestartLimitExceeded(result, what)
        error.__cause__ = failure
        return error

    # ---- Starting

    async def _start(self, monitor: Monitor) -> Exception | None:
        """Returns why the child did not get ready, which counts as a death. Raises all else."""
        orders, first = self._orders, not hasattr(self, "child")
        await monitor.loop.raise_if_cancelled()
        began, timeout = time.monotonic(), orders.ready_timeout
        routes = orders.routes.shared(first=first)
        try:
            lifecycle = await start(monitor, orders.command, routes, True, timeout)
        except OSError as error:
            return error
        self._lifecycle = lifecycle
        self._serve_output(lifecycle)
        child = Child._of(lifecycle)
        attempt = orders.ready and orders.ready.begin(child, orders.settings.encoding)
        try:
            has_started = await until_started(lifecycle, timeout)
        except OSError as error:
            if error is not lifecycle.process.failure:
                raise
            return error
        if not has_started:
            self._breach = Outcome("ready_timeout", timeout)
            return ChildTimeout(await self._see_out(lifecycle))
        self.child = child
        self.restarts += not first
        left = None if timeout is None else max(0, began + timeout - time.monotonic())
        return await self._until_ready(lifecycle, attempt, left) if attempt else None

    def _serve_output(self, lifecycle: Lifecycle) -> None:
        settings, monitor, stdio = self._orders.settings, lifecycle.monitor, lifecycle.stdio

        def on_long_line() -> None:
            self._breach = Outcome("line_length", MAX_LINE)
            lifecycle.stop()

        for output in stdio.outputs:
            callback = settings.on_stdout if output is stdio.stdout else settings.on_stderr
            if callback is not None:
                text = settings.encoding, settings.errors, settings.line_ends
                lines = LineSink(monitor, callback, *text)
                lines.on_long_line = on_long_line
                stdio.add_target(output, lines)
            if output.is_piped:
                output.keep_recent(Recent(monitor, _UNREAD))

    async def _until_ready(
        self, lifecycle: Lifecycle, attempt: Attempt, timeout: float | None
    ) -> Exception | None:
        monitor, errors = lifecycle.monitor, list[Exception]()

        async def probe() -> None:
            try:
                await (attempt.probe or monitor.loop.checkpoint)()
            except Exception as error:
                errors.append(error)
                if not isinstance(error, ChildError):  # The check ran a command, which failed.
                    self._suspect = error

        task = Task(monitor, probe)
        try:
            await monitor.until_within(
                lambda: attempt.is_ready or errors or lifecycle.has_ended(), timeout, as_owner=True
            )
        except Exception as error:
            self._give_up(error)  # before the wait below, as in `_keep_running`
            raise
        finally:
            await outwait(monitor, [task], sys.exception())
            attempt.probe = None
        if errors and not await monitor.until_within(lifecycle.has_ended, _DYING, as_owner=True):
            if self._suspect is None:
                return errors[0]
            raise self._suspect
        if (died := lifecycle.has_ended()) and not attempt.is_ready:
            lifecycle.stop()
            await drain(lifecycle, _LAST_WORDS)  # Its last output may hold the match.
        if attempt.is_ready:
            return None
        self._breach = None if died else Outcome("ready_timeout", self._orders.ready_timeout)
        result = await self._see_out(lifecycle)
        if not died:
            failure: Exception = ChildTimeout(result)
        elif (status := result.returncode) is None:
            failure = result._error()
        else:
            failure = ChildFailed(result, f"{status.describe()} before it was ready")
        failure.__cause__ = errors[0] if errors else attempt.refusal
        return failure
