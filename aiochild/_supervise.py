"""`supervise`: a child that is restarted when it dies."""

from __future__ import annotations

import inspect
import os
import sys
import time
from collections import deque
from collections.abc import Awaitable, Callable
from dataclasses import replace
from types import TracebackType
from typing import Any, Literal, Self, TypeAlias, Unpack

from . import _checks as check
from ._child import Child
from ._command import Command, CommandLike, CommandOptions, as_command
from ._errors import ChildError, ChildFailed, ChildTimeout, RestartLimitExceeded
from ._life import can_await, shut_down
from ._loops import Condition, current_loop, uninterrupted
from ._result import Result
from ._start import start, until_started
from ._status import ExitStatus
from ._stdio import DEVNULL, INHERIT, Pty, Redirect, Routes, check_routes

Ready: TypeAlias = Callable[[Child], "Awaitable[object] | bool"]

_FIRST_RETRY, _LONGEST_RETRY = 0.005, 0.1
_DYING = 0.1  # A check can fail on a child's death just before we hear of that.


def supervise(
    command: CommandLike,
    *,
    ready: Ready | None = None,
    ready_timeout: float | None = 30,
    restart: Literal["on-failure", "always"] = "on-failure",
    max_restarts: int = 5,
    within: float = 60,
    backoff: tuple[float, float] = (0.1, 30),
    stdin: Redirect = DEVNULL,
    stdout: Redirect = INHERIT,
    stderr: Redirect = INHERIT,
    pty: Pty = False,
    **options: Unpack[CommandOptions],
) -> Service:
    """Keeps a child running for the length of an `async with` block, entered once it is ready."""
    if ready is not None and not callable(ready):
        raise TypeError(f"ready must be a function, not {type(ready).__name__}")
    if restart not in ("on-failure", "always"):
        raise ValueError(f"restart must be 'on-failure' or 'always', not {restart!r}")
    return Service(
        as_command(command, options),
        check_routes(stdin, stdout, stderr, pty),
        ready,
        check.optional_seconds("ready_timeout", ready_timeout),
        _Budget(max_restarts, within, backoff),
        always=restart == "always",
    )


class _Budget:
    """How many restarts are allowed, and how long to wait before each."""

    def __init__(self, most: int, within: float, backoff: tuple[float, float]) -> None:
        if not isinstance(backoff, (tuple, list)) or len(backoff) != 2:
            raise TypeError("backoff must be (first delay, longest delay)")
        self.most = check.integer("max_restarts", most, 0)
        self.within = check.seconds("within", within)
        self._first, self._longest = (check.seconds("backoff", delay) for delay in backoff)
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

    _changed: Condition | None = None
    _left = False
    _resting = False  # It ended for good, unless `restart` is called.
    _error: Exception | None = None  # why, if not a clean exit
    _error_was_raised = False

    def __init__(
        self,
        command: Command,
        routes: Routes,
        ready: Ready | None,
        ready_timeout: float | None,
        budget: _Budget,
        *,
        always: bool,
    ) -> None:
        self._command = command
        self._routes = routes
        self._ready = ready
        self._ready_timeout = ready_timeout
        self._budget = budget
        self._always = always
        self._requests: list[list[Exception | None]] = []  # each gets its outcome

    @uninterrupted
    async def __aenter__(self) -> Self:
        if self._changed is not None:
            raise RuntimeError("a supervise() can be entered only once")
        await (loop := current_loop()).raise_if_cancelled()
        self._changed = changed = Condition(loop)
        self._owner = os.getpid()
        try:
            await self._start(changed)
        except BaseException as error:
            if hasattr(self, "child"):
                await shut_down([self.child._life], error)
            raise
        self._task = loop.start_task(lambda: self._keep_running(changed), changed.notify)
        return self

    async def __aexit__(
        self,
        kind: type[BaseException] | None,
        error: BaseException | None,
        trace: TracebackType | None,
    ) -> None:
        self._left = True
        if self._changed is None or self._owner != os.getpid():
            return
        self._task.cancel()
        try:
            if can_await(error):
                await self._changed.until_shielded(lambda: self._task.done)
        finally:
            await shut_down([self.child._life], error)
        if error is None and not self._error_was_raised:
            self._raise_any_error()

    def _raise_any_error(self) -> None:
        if (error := self._task.error or self._error) is not None:
            self._error_was_raised = True
            raise error

    def _entered(self) -> Condition:
        if self._changed is None or self._left:
            raise RuntimeError("use the service inside its `async with` block")
        return self._changed

    async def wait(self) -> ExitStatus:
        """The last status, once no restart will follow. May raise `RestartLimitExceeded`."""
        changed = self._entered()
        await changed.loop.checkpoint()
        await changed.until(lambda: self._resting or self._task.done)
        self._raise_any_error()
        return await self.child.wait()

    async def restart(self) -> None:
        """Stops the child, and returns when a new one is ready. It spends none of the budget."""
        changed = self._entered()
        await changed.loop.checkpoint()
        outcome: list[Exception | None] = []
        self._requests.append(outcome)
        self._resting = False
        changed.notify()
        await changed.until(lambda: outcome or self._task.done)
        if not outcome:
            self._raise_any_error()
            raise RuntimeError("the supervision ended before the restart")
        if outcome[0] is not None:
            self._error_was_raised = outcome[0] is self._error
            raise outcome[0]

    async def _keep_running(self, changed: Condition) -> None:
        failure: Exception | None = None  # of the latest start
        while True:
            await changed.until(lambda: self._requests or self.child._life.has_ended)
            if not self._requests:
                await self._pause(changed, failure)
            requests, self._requests = self._requests, []
            self._error = failure = None
            try:
                await shut_down([self.child._life])
                await self._start(changed)
            except Exception as error:
                failure = error
                await shut_down([self.child._life])
                if not isinstance(error, (ChildError, OSError)):  # a bug in `ready`
                    self._error, self._error_was_raised = error, False
            for outcome in requests:
                outcome.append(failure)
            changed.notify()

    async def _pause(self, changed: Condition, failure: Exception | None) -> None:
        """After the child has ended by itself: returns when it is time for the next."""
        life, delay = self.child._life, None
        await changed.until(lambda: life.over or self._requests)
        if self._requests:
            return
        if self._error is None and (failure or self._always or life.process.status != 0):
            delay = self._budget.spend()
            if delay is None:
                self._give_up(failure, await self._last_words())
        self._resting = delay is None and not self._requests
        changed.notify()
        await changed.until_within(lambda: self._requests, delay)

    def _give_up(self, failure: Exception | None, result: Result[Any]) -> None:
        if isinstance(failure, ChildError):
            result = failure.result
        last = result._trouble if result.returncode is None else result.returncode.describe()
        budget = f"{self._budget.most} restarts within {self._budget.within:g} s"
        self._error = RestartLimitExceeded(result, f"used up its {budget}; last it {last}")
        self._error.__cause__, self._error_was_raised = failure, False

    async def _start(self, changed: Condition) -> None:
        first = not hasattr(self, "child")
        await changed.loop.raise_if_cancelled()
        began, timeout = time.monotonic(), self._ready_timeout
        life = await start(
            changed, self._command, self._routes.shared(first=first), timeout=timeout
        )
        if not await until_started(life, timeout):
            raise self._too_late(life.bare_result())
        self.child = Child._of(life)
        self.restarts += not first
        if self._ready is not None:
            left = None if timeout is None else max(0, began + timeout - time.monotonic())
            await self._until_ready(changed, self._ready, left)

    def _too_late(self, result: Result[Any]) -> ChildTimeout:
        limit = self._ready_timeout
        trouble = f"was not ready after {limit:g} s"
        return ChildTimeout(replace(result, timed_out=True, _trouble=trouble, _timeout=limit))

    async def _until_ready(self, changed: Condition, ready: Ready, timeout: float | None) -> None:
        child, life = self.child, self.child._life
        refusals: deque[OSError] = deque(maxlen=1)
        probe = changed.loop.start_task(lambda: _probe(ready, child, refusals), changed.notify)
        try:
            await changed.until_within(lambda: probe.done or life.has_ended, timeout)
            answered = probe.done
        finally:
            probe.cancel()
            if can_await(sys.exception()):
                await changed.until_shielded(lambda: probe.done)
        if answered and probe.error is None:
            return
        if (
            answered
            and probe.error
            and not await changed.until_within(lambda: life.has_ended, _DYING)
        ):
            raise probe.error
        died = life.has_ended
        result = await self._last_words()
        cause = probe.error or (refusals[0] if refusals else None)
        if not died:
            raise self._too_late(result) from cause
        raise ChildFailed(result, f"{life.status().describe()} before it was ready") from cause

    async def _last_words(self) -> Result[Any]:
        """Stops the child, and gives its result with what its pipes still hold."""
        life = self.child._life
        life.stop()
        await life.changed.until(lambda: life.over)
        try:
            return await self.child.collect(check=False)
        except ChildError as error:
            return error.result
        except RuntimeError:  # It is closed, or the caller is reading.
            return life.bare_result()


async def _probe(ready: Ready, child: Child, refusals: deque[OSError]) -> None:
    """Returns when `ready` is true. An `OSError`, such as a refused connection, means not yet."""
    changed, pause = child._life.changed, _FIRST_RETRY
    while True:
        try:
            answer = ready(child)
            if await answer if inspect.isawaitable(answer) else answer:
                return
        except OSError as error:
            refusals.append(error)
        await changed.until_within(lambda: False, pause)
        pause = min(pause * 2, _LONGEST_RETRY)
