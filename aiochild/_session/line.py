"""One line of a session, from its start through the starter to what it leaves behind."""

from __future__ import annotations

import dataclasses
import signal
from collections.abc import Callable
from typing import Any, TypeAlias

from .._engine.deadlines import Countdown
from .._engine.lifecycle import Lifecycle, Phase
from .._engine.start import Started, start
from .._io.output import Output
from .._io.routes import Routes
from .._kernel import fds
from .._kernel.process import Process
from .._kernel.starter import LineLauncher, LineProcess
from .._loops.scope import Scope
from .._model.command import Command
from .._model.outcome import Outcome
from .._model.result import Result, outcome_of, with_outcome
from . import bash
from .place import Place

Observer: TypeAlias = Callable[[Lifecycle], object]

# After the shell's exit, for the last output of what it did not wait for, such as `2> >(grep x)`.
_TIME_TO_SETTLE = 0.05


class Line:
    """What a background job and a line of `run` have in common."""

    started: Started
    # None for the stand-in of a test's `fake()`, which runs outside the session.
    _process: LineProcess | None = None

    def __init__(self, place: Place, invocation: bash.Invocation, observer: Observer) -> None:
        """`observer` is called at the start, and then after each step of the line's lifecycle."""
        self.place = place
        self._observer = observer
        self._invocation = invocation
        self._permit: int | None = None

    async def start(
        self,
        scope: Scope,
        command: Command,
        routes: Routes,
        *,
        countdown: Countdown | None = None,
        confirm: bool = True,
        can_be_faked: bool = True,
    ) -> Started:
        """As the engine's `start`. `command` is what results show, and has the line's options."""
        self._scope = scope
        launcher = LineLauncher(self.place.starter, *self._invocation)
        self._permit = await self.place.permits.acquire(scope.loop)
        try:
            self.started = await start(
                scope,
                command,
                routes,
                countdown=countdown,
                confirm=confirm,
                launcher=launcher,
                can_be_faked=can_be_faked,
                on_launch=self._on_launch,
            )
        except BaseException:
            self._give_permit_back()
            raise
        self.started.lifecycle.terminates_by_stopping = True
        self.started.lifecycle.observe(self._on_step)
        self._observer(self.started.lifecycle)
        return self.started

    def _on_launch(self, process: Process) -> None:
        if isinstance(process, LineProcess):
            self._process = process
            self.place.send_denials_to(process)
            self._take_state_pipe(process.state_pipe)

    def _take_state_pipe(self, pipe: fds.Fd) -> None:
        pipe.close()

    def _give_permit_back(self) -> None:
        permit, self._permit = self._permit, None
        if permit is not None:
            self.place.permits.release(permit)

    def _on_step(self, lifecycle: Lifecycle) -> None:
        self._observer(lifecycle)
        if lifecycle.has_settled():
            self._give_permit_back()
        if lifecycle.phase is Phase.ABANDONED and self._process is not None:
            self.place.kill()

    async def review(self) -> None:
        """Call it once the shell has exited. See `Place.review`."""
        if self._process is not None:
            if self._process.usage is not None:
                self.place.starter.note_peak(self._process.usage.max_rss or 0)
            await self.place.review(suspects_starter=self.was_killed)

    @property
    def was_killed(self) -> bool:
        process = self._process
        return process is not None and (process.was_lost or process.status == -signal.SIGKILL)

    def blame_session(self, result: Result[Any]) -> Result[Any]:
        """Says in the result that the session has passed one of its own limits, if it has."""
        if (breach := self.place.breach) is None or self._process is None:
            return result
        result = dataclasses.replace(result, stopped_by=breach.stops_as)
        if outcome_of(result).is_timeout:
            return result
        return with_outcome(result, breach=breach.breach, limit=breach.limit, of_session=True)

    def close(self) -> None:
        if self._process is not None:
            self.place.stop_sending_denials_to(self._process)


class ForegroundLine(Line):
    """A line of `run`. It is over when its shell exits, and it saves a state."""

    def __init__(self, place: Place, invocation: bash.Invocation, observer: Observer) -> None:
        super().__init__(place, invocation, observer)
        self._saved: Output | None = None
        self._is_settling = False
        self._still_written: list[fds.Fd] = []  # the pipes that its leftovers hold

    def _take_state_pipe(self, pipe: fds.Fd) -> None:
        self._saved = Output(self._scope, pipe)
        self._saved.begin_collecting(bash.MAX_STATE, None, None, None)
        self._saved.on_overflow = self._refuse_state

    def _refuse_state(self) -> None:
        self.started.lifecycle.blame(Outcome("session_state", bash.MAX_STATE))
        self.started.lifecycle.stop("max_output")

    def _on_step(self, lifecycle: Lifecycle) -> None:
        super()._on_step(lifecycle)
        if (process := self._process) is None or self._saved is None:
            return
        if lifecycle.is_stopping:
            process.is_leaving = False
        if lifecycle.is_over:
            self._saved.take_rest()
            if process.remains is not None:
                self._end_output()
        elif lifecycle.has_ended() and not self._is_settling:
            self._is_settling = True
            self._scope.later(_TIME_TO_SETTLE, self._leave)

    def _leave(self) -> None:
        lifecycle = self.started.lifecycle
        if self._process is not None and not (lifecycle.is_over or lifecycle.is_stopping):
            self._process.leave()

    def _end_output(self) -> None:
        """What the leftovers write from now on is not the line's, but must not fail or block."""
        for output in self.started.stdio.outputs:
            if output.has_writer():
                self._still_written.append(output.fd.dup())
                was_cut = output.is_cut
                output.take_rest()
                output.is_cut = was_cut

    def saved_state(self) -> bash.State | None:
        """None if the shell did not get to save a whole one."""
        if self._process is None or self._saved is None or self._process.was_lost:
            return None
        buffer = self._saved.buffer
        return bash.read_state(buffer.peek(0, len(buffer)), self.place.variables)

    @property
    def ran_its_course(self) -> bool:
        """Whether the line ended by itself, within all its bounds and the session's."""
        result = self.blame_session(self.started.lifecycle.result())
        return result.stopped_by is None and not outcome_of(result).is_error

    def let_leftovers_run(self) -> tuple[tuple[int, str], ...]:
        """Hands them to the session, and returns their pids and names. If not, `close` kills."""
        if (process := self._process) is None or process.remains is None:
            return ()
        for fd in (*self._still_written, process.remains):
            self.place.ignore(fd.moved())
        return process.left_running

    def close(self) -> None:
        super().close()
        if self._saved is not None:
            self._saved.release()
        for fd in (*self._still_written, self._process and self._process.remains):
            if fd is not None:
                fd.close()
