"""The one job that joins children to their input, their output and their deadlines.

`run` is a pipeline of one stage. `collect`, a service and the fork server start their child
themselves, and `add` it.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

from .._io.capture import Capture
from .._io.delivery import LineSink
from .._io.joints import stage_routes
from .._io.lines import MAX_LINE
from .._io.output import Output
from .._io.routes import Routes
from .._kernel.process import EXITED
from .._loops.interface import uninterrupted
from .._loops.monitor import Monitor, can_await
from .._loops.reactor import Timer
from .._model.command import Command
from .._model.outcome import Outcome, StoppedBy
from .._model.result import Result
from . import results, turns
from .deadlines import Deadlines, Watched
from .lifecycle import DONE, Lifecycle
from .settings import Settings
from .shutdown import LAST_CALL, outwait, shut_down
from .start import check_ahead, start

_LINE_PATIENCE = 0.25  # for a callback that is in the middle of a line when its call lets go


class Execution:
    """One call's hold on some children, which share its monitor."""

    is_stopping = False

    _is_relayed = False  # Tasks or targets have a part in it.
    _deadline: Outcome | None = None  # the latest that has passed
    _timer: Timer | None = None  # for the output, once the children are over

    def __init__(self, monitor: Monitor, settings: Settings) -> None:
        self.monitor = monitor
        self.settings = settings
        self.lifecycles: list[Lifecycle] = []
        self.deadlines = Deadlines(monitor, settings.timeout, settings.idle_timeout)
        self._outputs: tuple[Output, ...] = ()
        self._breaches: dict[Lifecycle, Outcome] = {}
        self._was_claimed = monitor.is_claimed

    # ---- Starting

    @uninterrupted
    async def run(
        self,
        commands: Sequence[Command],
        routes: Routes,
        on_start: Callable[[Lifecycle], object] | None = None,
        feed: bool = True,
    ) -> None:
        """Starts the commands as a pipeline, waits, and closes. If stopped first, it does not."""
        monitor = self.monitor
        if turns.must_wait(monitor.loop):
            await turns.wait(monitor)  # This does not count towards the timeout.
            self.deadlines = Deadlines(monitor, self.settings.timeout, self.settings.idle_timeout)
        await monitor.loop.raise_if_cancelled()
        if self.is_stopping:
            return
        try:
            if len(commands) > 1:
                await self._start_stages(commands, routes)
            else:
                confirm, timeout = on_start is not None, self.settings.timeout
                self.add(await start(monitor, commands[0], routes, confirm, timeout), feed=feed)
            if on_start is not None and await self._until_started():
                on_start(self.lifecycles[-1])
            await self.wait()
        except BaseException as error:
            await self.close(error)
            raise
        await self.close(None)

    async def _start_stages(self, commands: Sequence[Command], routes: Routes) -> None:
        """Each stage starts only once the one before has, so a failure stops as few as it can."""
        for command in commands[1:]:
            check_ahead(command)
        for_any_user = any(command.user is not None for command in commands)
        stages = stage_routes(routes, len(commands), for_any_user)
        try:
            for command, stage in zip(commands, stages, strict=False):
                if self.lifecycles and not await self._until_started():
                    self._blame_deadline()
                    return
                self.add(
                    await start(self.monitor, command, stage, True, self.deadlines.time_left())
                )
        finally:
            stages.close()

    async def _until_started(self) -> bool:
        """Whether the latest has started and the call goes on. If not, `wait` has the reason."""
        latest = self.lifecycles[-1]
        await self.monitor.until(lambda: self.is_stopping or latest.has_settled(), as_owner=True)
        return latest.process.has_started and not self.is_stopping

    def add(self, lifecycle: Lifecycle, *, feed: bool = True, take_output: bool = True) -> None:
        """Without `take_output`, the output goes on to where it goes now."""
        settings, stdio = self.settings, lifecycle.stdio
        self.lifecycles.append(lifecycle)
        self._outputs += stdio.outputs
        if len(self.lifecycles) == 1:
            self.monitor.is_claimed = True
            self.deadlines.arm(self._on_deadline)
        for output in stdio.outputs if take_output else ():
            callback = settings.on_stdout if output is stdio.stdout else settings.on_stderr
            lines = None if callback is None else self._lines(lifecycle, output, callback)
            keep = settings.keep or (None if lines is None else "tail")
            if settings.idle_timeout is not None:
                self.deadlines.listen_to(output)
            capture = output.collect(Capture(settings.max_output, keep, settings.encoding), lines)
            limit = capture.settings[0]
            capture.on_overflow = partial(self._on_excess, lifecycle, "max_output", limit)
            if capture.has_overflowed:
                capture.on_overflow()
        if feed and stdio.stdin is not None and stdio.feeder is None and stdio.stdin.is_open:
            source = b"" if settings.input is None else settings.input
            stdio.feed(source, settings.encoding or "utf-8", settings.errors)
            if lifecycle.is_over:
                stdio.close_stdin()
        if stdio.has_tasks:
            self._is_relayed = True
        if self.is_stopping:  # while its user was looked up
            self._blame_deadline()
            lifecycle.stop(why=self._deadline.stops_as if self._deadline else "request")

    def listen_to(self, output: Watched) -> None:
        """`idle_timeout` also counts this output, which does not pass through us."""
        self.deadlines.listen_to(output)

    def _lines(self, lifecycle: Lifecycle, output: Output, callback: Any) -> LineSink:
        settings, self._is_relayed = self.settings, True
        wanted = settings.encoding, settings.errors, settings.line_ends
        if (lines := output.lines) is not None and lines.settings == wanted:
            lines.resume(callback)
        else:
            lines = LineSink(self.monitor, callback, *wanted)
        lines.on_long_line = partial(self._on_excess, lifecycle, "line_length", MAX_LINE)
        return lines

    # ---- Stopping

    def stop(self) -> None:
        if not self.is_stopping:
            self._catch_up()
            self._stop_all("request")

    def _stop_all(self, why: StoppedBy | None) -> None:
        """From the last stage back, so that none takes a cut input for a whole one."""
        self.is_stopping = True
        for lifecycle in reversed(self.lifecycles):
            lifecycle.stop(why=why)

    def _catch_up(self) -> None:
        for lifecycle in self.lifecycles:
            lifecycle.advance()  # The loop may have been busy while the child finished.

    def _on_excess(self, lifecycle: Lifecycle, breach: Any, limit: int | None) -> None:
        if not self._breaches:
            self._breaches[lifecycle] = Outcome(breach, limit)
            self.stop()

    def _on_deadline(self, deadline: Outcome) -> None:
        if self._deadline is None or deadline.breach == "timeout":
            self._deadline = deadline
        if not self.is_stopping:
            self._catch_up()
            late = [each for each in self.lifecycles if each.process.state < EXITED]
            self._breaches.update(dict.fromkeys(late, deadline))
            self._stop_all(deadline.stops_as)
        self.monitor.notify()

    def _blame_deadline(self) -> None:
        """Some work was left undone, so a deadline that has passed is a timeout."""
        if self._deadline is not None and not self._breaches:
            self._breaches[self.lifecycles[-1]] = self._deadline

    # ---- Waiting

    async def wait(self) -> None:
        """Until all is over and passed on. Raises a failure to start, or what user code raised."""
        await self.monitor.until(self._is_done, as_owner=True)
        for lifecycle in self.lifecycles:
            if lifecycle.process.failure is not None:
                raise lifecycle.process.failure

    def _is_done(self) -> bool:
        """It also sets the timer for what only a timer can end."""
        are_over = True
        for lifecycle in self.lifecycles:
            if not lifecycle.is_over:
                are_over = False
            elif lifecycle.process.failure is not None:
                return True
        if not are_over:
            return False
        for output in self._outputs:
            if output.fd.number >= 0:
                if self.is_stopping or any(map(Output.has_writer, self._outputs)):
                    self._in(max(each.output_patience() for each in self.lifecycles), self._cut_off)
                return False
        if self._is_relayed and any(map(Output.is_busy, self._outputs)):
            if self._deadline is not None and self._deadline.breach == "timeout":
                self._in(LAST_CALL, self._give_up_on_output)
            return False
        return True

    def _in(self, delay: float, step: Callable[[], None]) -> None:
        if delay < math.inf:
            self._timer = self.monitor.loop.sooner(self._timer, delay, step, self.monitor)

    def _cut_off(self) -> None:
        for output in self._outputs:
            output.cut_off()
        self.monitor.notify()

    def _give_up_on_output(self) -> None:
        self._blame_deadline()
        for output in self._outputs:
            output.mute()
        self.monitor.notify()

    # ---- The end

    def let_go(self) -> None:
        """Leaves the children and their output as they are."""
        self.deadlines.cancel()
        self.monitor.is_claimed = self._was_claimed
        if self._timer is not None:
            self.monitor.loop.cancel(self._timer)

    async def detach(self, cause: BaseException | None) -> None:
        """As `let_go`, for a call that took the output. The next one goes on from there."""
        self.let_go()
        for output in self._outputs:
            output.pause()
        tasks = [each.lines.task for each in self._outputs if each.lines and each.lines.task]
        try:
            if can_await(cause):
                await self.monitor.until_shielded(
                    lambda: all(t.done for t in tasks), _LINE_PATIENCE
                )
        finally:
            await outwait(self.monitor, tasks, cause)

    async def close(self, cause: BaseException | None) -> None:
        """Stops what still runs, and closes everything."""
        self.let_go()
        is_tidy = cause is None and not self._is_relayed
        for lifecycle in self.lifecycles:
            is_tidy = is_tidy and lifecycle.phase is DONE
        for output in self._outputs:
            if output.capture is not None:
                output.capture.on_overflow = None  # a cycle, which would keep the output alive
        if is_tidy:
            for lifecycle in self.lifecycles:
                lifecycle.release()
        elif not self.lifecycles or self.lifecycles[0].is_ours:
            await self._close_slowly(cause)

    async def _close_slowly(self, cause: BaseException | None) -> None:
        lines = [output.lines for output in self._outputs if output.lines is not None]
        if isinstance(cause, Exception):
            for output in self._outputs:
                output.mute()
        try:
            await shut_down(self.lifecycles, cause)
        except BaseException as error:
            cause = error
            raise
        finally:
            for sink in lines:
                sink.close()
            await outwait(self.monitor, [sink.task for sink in lines if sink.task], cause)
            del cause

    def stage_results(self, has_failed: bool = False) -> list[Result[Any]]:
        return results.stage_results(self.lifecycles, self._breaches, self.settings, has_failed)

    def conclude(self, result: Result[Any]) -> Result[Any]:
        """Raises unless the only blemish is a status that the caller does not mind."""
        if result.ok:
            return result
        if result._outcome.always_raises or (
            self.settings.check and result.stopped_by != "request"
        ):
            result.check()
        return result


async def drain(lifecycle: Lifecycle, timeout: float | None) -> None:
    """Waits until a child is over and its output has reached its targets, or the time is up."""
    execution = Execution(lifecycle.monitor, Settings({"timeout": timeout}))
    try:
        execution.add(lifecycle, feed=False, take_output=False)
        await execution.wait()
    finally:
        execution.let_go()
