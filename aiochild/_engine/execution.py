"""Joins a call's children to their input, their output and their deadlines.

`Execution.run` is the story of one `run`, which is a pipeline of one stage. `collect`, a service
and the fork server start their child themselves, and use the steps that follow `add`.
"""

from __future__ import annotations

import math
from collections.abc import Awaitable, Callable, Sequence
from contextlib import closing
from functools import partial
from operator import attrgetter
from typing import Any, TypeAlias

from .._io.delivery import FunctionSink, awaitable_on
from .._io.lines import MAX_LINE, Cutter
from .._io.output import Output
from .._io.pipeline import stage_routes
from .._io.routes import Routes
from .._loops.interface import uninterrupted
from .._loops.reactor import Timer
from .._loops.scope import Scope, Task, can_await
from .._model.command import Command
from .._model.outcome import Outcome, StoppedBy
from .._model.result import Result, outcome_of
from . import results
from .deadlines import Deadlines
from .lifecycle import Lifecycle
from .settings import Settings
from .shutdown import LAST_CALL, shut_down
from .start import Started, check_ahead, start

OnStart: TypeAlias = Callable[[Started], object]
StartChild: TypeAlias = Callable[..., Awaitable[Started]]

_TIME_FOR_A_LINE = 0.25  # for a callback that is in the middle of one when its call lets go


class StoppedBeforeStart(Exception):
    """`Execution.stop` was called before anything had started, so nothing did."""


class Execution:
    """One call's hold on some children. The call's errors gather in `scope`."""

    def __init__(self, scope: Scope, settings: Settings, start_child: StartChild = start) -> None:
        """`start_child` is `start`, or a function that calls it with a launcher."""
        self.settings = settings
        self._start_child = start_child
        self.stages: list[Started] = []
        self.is_stopping = False
        self._scope = scope
        # For the timers and callbacks, which end with this call even if its children do not.
        self._own = scope.nested(reports_errors=True)
        self.deadlines = Deadlines(self._own, settings.timeout, settings.idle_timeout)
        self._deadline: Outcome | None = None  # the one that has passed
        self._running: set[Lifecycle] = set()  # the stages that are not over
        self._start_error: OSError | None = None
        self._outputs: list[Output] = []
        self._collected: list[Output] = []
        self._announcements: list[Task] = []  # for an async `on_start`
        self._output_timer: Timer | None = None

    @uninterrupted
    async def run(
        self, commands: Sequence[Command], routes: Routes, on_start: OnStart | None = None
    ) -> None:
        """Runs the commands as a pipeline, to their end. `result` then has what came of them."""
        try:
            # Start each stage, and tie its streams to the call. From then on callbacks do the work:
            # a `Lifecycle` follows each process, an `Output` each pipe, and `Deadlines` the clock.
            await self.start(commands, routes, on_start)
            # Sleep until nothing is left of the children, and their output has been passed on.
            # A deadline or an overflow stops the children, which ends this wait in the same way.
            await self.wait()
        except BaseException as error:
            # A cancellation, a failure to start, or an error of the user's code: stop what runs.
            await self.aclose(error)
            raise
        await self.aclose()

    # ---- Starting

    async def start(
        self, commands: Sequence[Command], routes: Routes, on_start: OnStart | None = None
    ) -> None:
        """Each stage starts only once the one before has, so a failure stops as few as it can."""
        for command in commands[1:]:
            check_ahead(command)
        for_any_user = any(command.user is not None for command in commands)
        countdown = self.deadlines.countdown
        with closing(stage_routes(routes, len(commands), for_any_user)) as stages:
            for position, (command, stage) in enumerate(zip(commands, stages, strict=False), 1):
                is_last = position == len(commands)
                confirm = on_start is not None or not is_last
                child = await self._start_child(
                    self._scope, command, stage, countdown=countdown, confirm=confirm
                )
                self.add(child)
                goes_on = confirm and await self._until_started(child.lifecycle)
                if goes_on and on_start is not None:
                    self.announce(child, on_start)
                self.collect(child)
                if not goes_on and not is_last:
                    self._blame_deadline()
                    return

    async def _until_started(self, lifecycle: Lifecycle) -> bool:
        """Whether the child has started and the call goes on. If not, `wait` has the reason."""
        await self._scope.until(lambda: self.is_stopping or lifecycle.has_settled())
        return lifecycle.has_started and not self.is_stopping

    def add(self, child: Started) -> None:
        """Puts a child under this call's deadlines. Its output goes on to where it goes now."""
        self.stages.append(child)
        self._running.add(child.lifecycle)
        self._outputs += child.stdio.outputs
        if len(self.stages) == 1:
            self.deadlines.arm(self._on_deadline)
        if self._output_timer is not None:  # The earlier stages are over, but the call is not.
            self._output_timer.cancel()
        child.lifecycle.observe(self._on_step)
        if self.is_stopping:  # while this stage waited for its start
            self._blame_deadline()
            child.lifecycle.stop(self._reason())

    def announce(self, child: Started, on_start: OnStart) -> None:
        """Calls `on_start`. An async one runs beside the child, and the call waits for it."""
        with self._scope.loop.interruptible():
            outcome = on_start(child)
        if isinstance(outcome, Awaitable):
            awaitable = awaitable_on(self._scope.loop, outcome)
            self._announcements.append(self._own.start(lambda: awaitable))

    def collect(self, child: Started) -> None:
        """Feeds the child its input, and keeps its output for the result."""
        settings, (lifecycle, stdio) = self.settings, child
        for output in stdio.outputs:
            lines = self._line_sink(child, output)
            keep = settings.keep or (None if lines is None else "tail")
            self._collected.append(output)
            self.deadlines.listen_to(output)
            output.begin_collecting(settings.max_output, keep, settings.encoding, lines)
            assert output.capture is not None
            overflow = Outcome("max_output", output.capture.limit)
            output.on_overflow = partial(self._on_excess, lifecycle, overflow)
            if output.capture.has_overflowed:
                output.on_overflow()
        is_free = stdio.feeder is None and not (stdio.has_own_input or settings.leaves_stdin)
        if is_free and stdio.stdin is not None and stdio.stdin.is_open:
            source = b"" if settings.input is None else settings.input
            stdio.feed(source, settings.encoding or "utf-8", settings.errors)
            if lifecycle.is_over:
                stdio.close_stdin()

    def forward_lines(self, child: Started) -> None:
        """Gives the callbacks the child's lines, and leaves the buffers to other readers."""
        for output in child.stdio.outputs:
            if (lines := self._line_sink(child, output)) is not None:
                output.add_targets([lines])

    def _line_sink(self, child: Started, output: Output) -> FunctionSink | None:
        settings = self.settings
        callback = settings.on_stdout if output is child.stdio.stdout else settings.on_stderr
        if callback is None:
            return None
        wanted = settings.encoding, settings.errors, settings.line_ends
        if (lines := output.lines) is not None and lines.cutter.settings == wanted:
            lines.resume(self._own, callback)  # where a cancelled `collect` paused it
        else:
            lines = FunctionSink(self._own, callback, Cutter(*wanted))
        lines.on_long_line = partial(self.on_long_line, child.lifecycle)
        return lines

    # ---- Stopping

    def stop(self) -> None:
        """Stops the children. If none has started yet, `start` raises `StoppedBeforeStart`."""
        if not self.stages:
            self._scope.fail(StoppedBeforeStart())
        elif not self.is_stopping:
            self._catch_up()
            self._stop_all()

    def _reason(self) -> StoppedBy:
        return (self._deadline and self._deadline.stops_as) or "request"

    def _stop_all(self) -> None:
        """From the last stage back, so that none takes a cut input for a whole one."""
        self.is_stopping = True
        for lifecycle, _ in reversed(self.stages):
            lifecycle.stop(self._reason())

    def _catch_up(self) -> None:
        for lifecycle, _ in self.stages:
            lifecycle.advance()  # The loop may have been busy while the child finished.

    def _has_breach(self) -> bool:
        return any(lifecycle.has_breach for lifecycle, _ in self.stages)

    def on_long_line(self, lifecycle: Lifecycle) -> None:
        self._on_excess(lifecycle, Outcome("line_length", MAX_LINE))

    def _on_excess(self, lifecycle: Lifecycle, breach: Outcome) -> None:
        if not self._has_breach():
            lifecycle.blame(breach)
        self.stop()

    def _on_deadline(self, deadline: Outcome) -> None:
        self._catch_up()
        if self._deadline is None or deadline.breach == "timeout":
            self._deadline = deadline
        if not self.is_stopping:
            for lifecycle, _ in self.stages:
                if not lifecycle.has_ended():
                    lifecycle.blame(deadline)
            self._stop_all()
        self._finish_output()

    def _blame_deadline(self) -> None:
        """Some work was left undone, so a deadline that has passed is a timeout."""
        if self._deadline is not None and not self._has_breach():
            self.stages[-1].lifecycle.blame(self._deadline)

    # ---- Waiting

    async def wait(self) -> None:
        """Waits until `is_done`. Raises a failure to start, or what the user's code raised."""
        for lifecycle, _ in self.stages:  # A child may have been over before it was added.
            self._on_step(lifecycle)
        await self._scope.until(self.is_done)
        if self._start_error is not None:
            raise self._start_error

    def is_done(self) -> bool:
        """True once a start has failed, or all is over and all output has been passed on."""
        if self._start_error is not None:
            return True
        return not self._running and not self._has_open_output() and not self._is_busy()

    def _has_open_output(self) -> bool:
        return any(map(attrgetter("is_open"), self._outputs))

    def _is_busy(self) -> bool:
        """Whether the user's code or a target has more to do."""
        is_announcing = not all(map(attrgetter("done"), self._announcements))
        return is_announcing or any(map(Output.is_busy, self._outputs))

    def _on_step(self, lifecycle: Lifecycle) -> None:
        if lifecycle.is_over:
            self._running.discard(lifecycle)
            if self._start_error is None:
                self._start_error = lifecycle.start_error
            self._finish_output()

    def _finish_output(self) -> None:
        """Once the children are over: ends their pipes, now or when a daemon's time is up."""
        if self._running:
            return
        time_left = max(lifecycle.time_for_output() for lifecycle, _ in self.stages)
        for output in self._outputs:
            if output.is_open and (time_left <= 0 or not output.has_writer()):
                output.take_rest()
        if self._output_timer is not None:
            self._output_timer.cancel()
        if time_left < math.inf and self._has_open_output():
            self._output_timer = self._own.later(time_left, self._cut_output)
        if self._deadline is not None and self._deadline.breach == "timeout":
            self.abandon_output_after(LAST_CALL)

    def _cut_output(self) -> None:
        for output in self._outputs:
            output.take_rest()

    def abandon_output_after(self, seconds: float) -> None:
        """Callbacks and targets that are still busy then get no more."""

        def abandon() -> None:
            if self._is_busy():
                self._blame_deadline()
                for output in self._outputs:
                    output.mute()
                for task in self._announcements:
                    task.cancel()
                self._scope.notify()

        self._own.later(seconds, abandon)

    # ---- The end

    async def let_go(self, cause: BaseException | None = None) -> None:
        """Leaves the children as they are. A later call goes on from where this one stops."""
        self._stop_watching()
        tasks = [output.lines.task for output in self._collected if output.lines is not None]
        self._stop_collecting()
        try:
            if can_await(cause):
                await self._own.until_shielded(
                    lambda: all(task.done for task in tasks), _TIME_FOR_A_LINE
                )
        finally:
            await self._own.aclose(cause)

    async def aclose(self, cause: BaseException | None = None) -> None:
        """Stops what still runs, and closes everything, the call's scope too."""
        if not all(lifecycle.is_ours for lifecycle, _ in self.stages):
            return
        self._stop_watching()
        if isinstance(cause, Exception):
            for output in self._outputs:
                output.mute()
        try:
            await shut_down(self._scope, self.stages, cause)
        except BaseException as error:
            cause = error
            raise
        finally:
            self._stop_collecting()
            try:
                self.add_result_to(cause)
                await self._own.aclose(cause)
            finally:
                del cause  # It would make a cycle with its own traceback.
        self._scope.raise_any_error()

    def _stop_watching(self) -> None:
        self._own.cancel_timers()
        for lifecycle, _ in self.stages:
            lifecycle.forget(self._on_step)

    def _stop_collecting(self) -> None:
        while self._collected:
            self._collected.pop().end_reading()

    # ---- The result

    def result(self, *, as_pipeline: bool = False, has_failed: bool = False) -> Result[Any]:
        """`has_failed` says that there is a worse error than any in decoding the output."""
        settings = self.settings
        stages = results.of_stages(self.stages, settings.encoding, settings.errors, has_failed)
        if not as_pipeline and len(stages) == 1:
            return stages[0]
        return results.of_pipeline(stages, [lifecycle.began for lifecycle, _ in self.stages])

    def add_result_to(self, error: BaseException | None) -> None:
        if self.stages:
            results.add_to(error, partial(self.result, has_failed=True))

    def checked(self, result: Result[Any]) -> Result[Any]:
        """Returns the result, or raises its error. An end that the caller asked for is no error."""
        was_asked_for = result.stopped_by == "request" and (
            self.settings.on_start is not None
            or any(lifecycle.was_asked_to_stop for lifecycle, _ in self.stages)
        )
        if outcome_of(result).always_raises or (self.settings.check and not was_asked_for):
            result.check()
        return result


async def drain(scope: Scope, child: Started, timeout: float | None = None) -> None:
    """Waits until a child is over and its output has reached its targets, or the time is up."""
    execution, cause = Execution(scope, Settings({"timeout": timeout})), None
    try:
        execution.add(child)
        await execution.wait()
    except BaseException as error:
        execution.add_result_to(cause := error)
        raise
    finally:
        await execution.let_go(cause)
        del cause
