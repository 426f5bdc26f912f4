"""One child on the loop, from its launch until nothing of it is left.

This holds the one stop sequence. It runs on callbacks alone, so it goes on whether or not a task is
waiting, and no cancellation can interrupt it.
"""

from __future__ import annotations

import enum
import math
import os
import signal
import time
import warnings
from collections.abc import Callable
from contextlib import suppress
from functools import partial
from typing import TYPE_CHECKING, Any

from .._io.routes import STDOUT
from .._io.stdio import Stdio
from .._kernel import fds, procfs
from .._kernel.failure import Culprit
from .._kernel.process import EMPTY, EXITED, STARTING, TIME_TO_DIE, Process
from .._loops.reactor import Timer
from .._loops.scope import Scope
from .._model.backoff import Backoff
from .._model.command import Command, given_options
from .._model.outcome import UNEVENTFUL, Loss, Outcome, StoppedBy
from .._model.result import Result, error_of
from .._model.status import ExitStatus, Usage

if TYPE_CHECKING:
    from .._network.relay import Relay

_DROP_TIME = 0.1  # how long `drop` blocks for SIGKILL to work


class Phase(enum.IntEnum):
    """Each phase gives way to a later one when its time is up, and to DONE when nothing is left."""

    WORKING = 0  # until the child exits, or `stop` is called
    LINGERING = 1  # The child has exited, and what it left behind has `linger`.
    WINDING_DOWN = 2  # A service's leader alone has had `stop_signal`, and has half of `grace`.
    STOPPING = 3  # All have had `stop_signal`, and have `grace`.
    KILLING = 4  # All have had SIGKILL.
    DELIVERING = 5  # No process is left, but a sandbox's relay still holds what one had sent.
    ABANDONED = 6  # SIGKILL did not end them, so a thread waits for them.
    DONE = 7


class Lifecycle:
    """Owns a process and its pipes, and shows neither. Its scope is notified of every step."""

    def __init__(
        self,
        scope: Scope,
        command: Command,
        contain: str,
        process: Process,
        stdio: Stdio,
        began: float,
        relay: Relay | None,
    ) -> None:
        """If this raises, the process is still the caller's to end."""
        self.command = command
        self.contain = contain
        self.began = began
        self.phase = Phase.WORKING
        self.is_released = False
        self.tells_leader_first = False  # for a service, which may wait for its own workers
        # For a session's line. Its bash can sit on a SIGTERM that comes just as it forks.
        self.terminates_by_stopping = False
        self._scope = scope
        self._process = process
        self._stdio = stdio
        self._relay = relay
        self._observers: list[Callable[[Lifecycle], object]] = []
        # What happened. Each is recorded once.
        self._stopped_by: StoppedBy | None = None
        self._outcome = UNEVENTFUL
        self._leftovers: tuple[tuple[int, str], ...] | None = None
        self._was_signalled = False  # by the caller, with `terminate` or `kill`
        self._exited_at = self._ended_at = 0.0
        # What happens next.
        self._is_stop_wanted = False
        self._phase_ends = self._grace_ends = math.inf
        self._pauses = Backoff(0.001, 0.05)
        self._timer: Timer | None = None
        self._watched: tuple[int, ...] = ()
        self._spare_pidfd: fds.Fd | None = None
        self._has_settled_stdio = self._has_failed = self._has_warned = False
        try:
            self._watch(process.waits_on())
            scope.loop.admit(self)
            if process.poll_after:
                self._timer = scope.loop.later(process.poll_after, self.advance, self)
        except BaseException:
            self._watch(())
            scope.loop.discharge(self)
            raise

    # ---- Facts

    @property
    def pid(self) -> int:
        return self._process.pid

    @property
    def is_ours(self) -> bool:
        """False in a forked copy of the host."""
        return self._process.owner == os.getpid()

    @property
    def has_started(self) -> bool:
        """True once the child has exec'd, or was killed on the way."""
        return self._process.has_started

    @property
    def start_error(self) -> OSError | None:
        """Why the child could not start."""
        return self._process.failure

    @property
    def culprit(self) -> Culprit | None:
        """What was at fault, after a `start_error`."""
        return self._process.culprit

    @property
    def is_over(self) -> bool:
        """True once nothing is left of the child, or what is left cannot be killed."""
        return self.phase >= Phase.ABANDONED

    @property
    def loss(self) -> Loss | None:
        is_unkillable = self.phase is Phase.ABANDONED and self._process.state < EXITED
        return "unkillable" if is_unkillable else self._process.loss

    @property
    def was_asked_to_stop(self) -> bool:
        """Whether `stop` ended the child for no fault of the child's."""
        return self._stopped_by == "request"

    @property
    def is_stopping(self) -> bool:
        return self._is_stop_wanted

    @property
    def has_breach(self) -> bool:
        return self._outcome.breach is not None

    @property
    def had_leftovers(self) -> bool:
        """Whether we stopped something that the child left behind, perhaps in mid-output."""
        return self._leftovers is not None

    def has_settled(self) -> bool:
        """Whether the exec has succeeded or failed."""
        return self.has_started or self.is_over

    def has_ended(self) -> bool:
        """Whether the child itself has, whatever it left behind."""
        return self._process.state >= EXITED or self.is_over

    def time_for_output(self) -> float:
        """Once it is over: how much longer a writer that it did not contain may keep us."""
        if self._is_stop_wanted:
            return 0
        linger = math.inf if self.command.linger is None else self.command.linger
        return max(0, self._exited_at + linger - time.monotonic())

    def status(self) -> ExitStatus:
        """Once the child has ended: its status. Raises `ExitStatusLost` if there is none."""
        if self._process.status is None:
            raise error_of(self.result())
        return self._process.status

    def result(self, stdout: Any = None, stderr: Any = None) -> Result[Any]:
        process, stdio = self._process, self._stdio
        outcome = self._outcome._replace(loss=self.loss, joined=stdio.routes.stderr == STDOUT)
        if process.breach is not None and not outcome.is_timeout:
            limit = getattr(self.command.limits, process.breach)
            outcome = outcome._replace(breach=process.breach, limit=limit)
        by_signal: StoppedBy | None = "request" if self._was_signalled else None
        return Result(
            self.command,
            process.pid,
            process.status,
            stdout,
            stderr,
            duration=(self._ended_at or time.monotonic()) - self.began,
            usage=process.usage,
            timed_out=outcome.is_timeout,
            truncated=stdio.is_truncated(),
            stopped_by=process.breach or self._stopped_by or by_signal,
            stdout_size=None if stdio.stdout is None else stdio.stdout.size,
            stderr_size=None if stdio.stderr is None else stdio.stderr.size,
            leftovers=self._leftovers or (),
            denials=process.denials,
            _outcome=outcome,
        )

    # ---- Questions for the kernel, which any thread may ask

    def poll(self) -> ExitStatus | None:
        """The child's status as of now, or None while it runs. May raise `ExitStatusLost`."""
        if not self.has_ended() and self.is_ours:
            if (status := self._process.peek_status()) is not None:
                return status
            self._refresh()
        return self.status() if self.has_ended() else None

    def usage(self) -> Usage | None:
        if self.is_over or not self.is_ours:
            return self._process.usage
        self._refresh()
        return self._process.usage_so_far()

    def _refresh(self) -> None:
        if self._process.poll():
            self._scope.loop.call_from_anywhere(self.advance)

    def spare_pidfd(self) -> fds.Fd | None:
        """A copy of the child's pidfd, which is open until `release`."""
        if (pidfd := self._process.pidfd) is not None and self._spare_pidfd is None:
            self._spare_pidfd = pidfd.dup() if pidfd.number >= 0 else pidfd
        return self._spare_pidfd

    # ---- Requests

    def observe(self, observer: Callable[[Lifecycle], object]) -> None:
        """Calls `observer` after each step, and just before each signal of the stop sequence.

        The latest observer is called first.
        """
        self._observers.append(observer)

    def forget(self, observer: Callable[[Lifecycle], object]) -> None:
        with suppress(ValueError):
            self._observers.remove(observer)

    def stop_on_error(self) -> None:
        """For a child that no task may be waiting for when its target or its input raises."""

        def on_error() -> None:
            self.stop()
            for output in self._stdio.outputs:
                output.mute()

        if not self.is_over:
            self._scope.on_error = on_error

    def signal(self, number: int, *, to_end_it: bool = False) -> None:
        """Signals all that is contained. Any thread may call this.

        `to_end_it` records that the caller has asked for the child's end.
        """
        if to_end_it and self.is_ours:
            self._refresh()
            self._was_signalled = self._was_signalled or not self.has_ended()
            if number == signal.SIGTERM and self.terminates_by_stopping:
                self._scope.loop.call_from_anywhere(self._stop_unless_over)
                return
        if number in (signal.SIGTERM, signal.SIGKILL):
            self._before_killing()
        self._process.signal(number)

    def _stop_unless_over(self) -> None:
        if not self.is_over:
            self.stop()

    def signal_leader(self, number: int) -> None:
        """Signals the child alone."""
        self._process.signal_leader(number)

    def blame(self, breach: Outcome) -> None:
        """Records a bound of the caller's that the child passed, unless it had passed another."""
        if self._outcome.breach is None and self._process.breach is None:
            self._outcome = self._outcome._replace(breach=breach.breach, limit=breach.limit)
            if breach.stops_as == "max_output":  # even if the child then got to its end
                self._stopped_by = "max_output"

    def stop(self, why: StoppedBy = "request", grace: float | None = None) -> None:
        """Begins the stop sequence. A later call can bring SIGKILL nearer, but not put it off."""
        self._is_stop_wanted = True
        if not self.is_over:
            if not self.has_ended():
                self._before_killing()
                self._stopped_by = self._stopped_by or why
            self._begin_grace(self.command.grace if grace is None else grace)
            if self.phase < Phase.WINDING_DOWN:
                if self.has_ended():
                    self._note_leftovers(were_waited_for=why != "request")
                is_warm = self.tells_leader_first and self.has_started and not self.has_ended()
                self._enter(Phase.WINDING_DOWN if is_warm else Phase.STOPPING)
            elif self.phase < Phase.KILLING:
                self._phase_ends = min(self._phase_ends, self._grace_ends)
            self._await_news(self._process.waits_on())
        self._announce()

    def _begin_grace(self, grace: float) -> None:
        self._grace_ends = min(self._grace_ends, self._scope.loop.now() + grace)

    def _before_killing(self) -> None:
        if not self.has_ended():
            self._stdio.before_killing(self._process.members)

    # ---- The transitions

    def advance(self, was_ready: bool = False) -> None:
        """Catches up with the kernel and the clock. It can be called at any time."""
        if self.is_over:
            return
        process = self._process
        has_news = process.poll()
        if not self._has_settled_stdio and (process.state > STARTING or process.failure):
            self._has_settled_stdio = True
            self._stdio.after_exec(succeeded=process.has_started)
        if self._relay is not None:
            self._relay.catch_up()
        if process.state >= EMPTY:
            if self._relay is None or self._relay.wind_down(in_a_hurry=self._is_stop_wanted):
                self._enter(Phase.DONE)
            elif self.phase is not Phase.DELIVERING:
                self._enter(Phase.DELIVERING)
        elif process.state is EXITED and self.phase in (Phase.WORKING, Phase.WINDING_DOWN):
            self._enter(Phase(self.phase + 1))
        elif self._time_left() <= 0 and self.phase is Phase.LINGERING:
            self._is_stop_wanted = True
            self._note_leftovers(were_waited_for=True)
            self._begin_grace(self.command.grace)
            self._enter(Phase.STOPPING)
        elif self._time_left() <= 0:
            self._enter(Phase.ABANDONED if self.phase is Phase.KILLING else Phase(self.phase + 1))
        if self.phase is Phase.DELIVERING:
            self._await_news(())
        elif not self.is_over:
            # Readable with no news, as while a debugger holds the child: back off, or spin.
            self._await_news(() if was_ready and not has_news else process.waits_on())
        self._announce()

    def _enter(self, phase: Phase) -> None:
        """The only place that changes the phase."""
        earlier, self.phase, now = self.phase, phase, self._scope.loop.now()
        self._pauses.reset()
        if not self._exited_at and self._process.state >= EXITED:
            self._exited_at = time.monotonic()
        if phase is Phase.LINGERING:
            self._phase_ends = (
                math.inf if self.command.linger is None else now + self.command.linger
            )
        elif phase is Phase.WINDING_DOWN:
            self._phase_ends = (now + self._grace_ends) / 2
            self._send_stop_signal(self.signal_leader)
        elif phase is Phase.STOPPING:
            self._phase_ends = self._grace_ends
            is_leader_told = earlier is Phase.WINDING_DOWN and not self.has_ended()
            # To many servers a second signal means "quit at once", so the child is spared it.
            self._send_stop_signal(
                self._process.signal_the_rest if is_leader_told else self._process.signal
            )
        elif phase is Phase.KILLING:
            self._phase_ends = time.monotonic() + TIME_TO_DIE
            self._tell_observers()
            self._process.kill()
        elif phase is Phase.DELIVERING:
            self._phase_ends = math.inf  # The relay has its own bounds.
        else:
            self._ended_at = time.monotonic()
            self._let_go()

    def _send_stop_signal(self, send: Callable[[int], None]) -> None:
        self._tell_observers()
        with suppress(OSError):  # It shows when the child does not end.
            send(self.command.stop_signal)
            send(signal.SIGCONT)  # A stopped process cannot run its handler.

    def _time_left(self) -> float:
        if self._process.is_clearing_up:  # Nothing is left to stop, however long that takes.
            return math.inf
        # A test's clock can skip the other waits, but the kernel needs real time to kill.
        now = time.monotonic() if self.phase is Phase.KILLING else self._scope.loop.now()
        return self._phase_ends - now

    def _note_leftovers(self, *, were_waited_for: bool) -> None:
        """Stopping them is lost work, unless the caller asked for it or chose their time."""
        self._leftovers = tuple((pid, procfs.name(pid)) for pid in self._process.members())
        self._stdio.before_stopping_leftovers()
        may_be_any = bool(self._leftovers) or not procfs.proc_is_ours()
        if may_be_any and were_waited_for and "linger" not in given_options(self.command):
            self._outcome = self._outcome._replace(lost_work=True)

    def _let_go(self) -> None:
        if self._relay is not None:
            self._relay.close()
        self._watch(())
        if self._timer is not None:
            self._timer.cancel()
        self._scope.loop.discharge(self)
        self._scope.on_error = None
        self._stdio.after_end()
        if self.phase is Phase.ABANDONED:
            self._process.reap_in_background()
        elif self.is_released:
            self.release()

    # ---- Waiting for news

    def _await_news(self, wanted: tuple[int, ...]) -> None:
        """Has `advance` called when one of these descriptors is ready, or else before long."""
        self._watch(wanted)
        self._process.tidy()
        delay = self._time_left() if wanted else min(self._time_left(), self._pauses.next())
        if delay < math.inf:
            self._timer = self._scope.loop.sooner(self._timer, max(delay, 0), self.advance, self)

    def _watch(self, wanted: tuple[int, ...]) -> None:
        loop, watched = self._scope.loop, self._watched
        self._watched = wanted
        for number in watched:
            if number not in wanted:
                loop.unwatch(number)
        for number in wanted:
            if number not in watched:
                loop.watch(number, partial(self.advance, True), self)

    def _tell_observers(self) -> None:
        for observer in self._observers[::-1]:
            observer(self)

    def _announce(self) -> None:
        self._tell_observers()
        if self.is_over and self.is_released:
            self._observers.clear()
        self._scope.notify()

    def fail(self, error: BaseException) -> None:
        """An error cut a step short. The step is tried once more, and then the child is ended."""
        try:
            if self.is_over:
                self._scope.loop.discharge(self)
            elif self._has_failed:
                self.end_now()
            else:
                self._has_failed = True
                self._await_news(())
        finally:
            self._scope.fail(error)

    # ---- Without the loop

    def drop(self) -> bool:
        """Sends SIGKILL and waits briefly, in any thread. Returns True if nothing is left."""
        self._before_killing()
        self._process.kill()
        return self.is_over or self._process.wait_blocking(_DROP_TIME)

    def end_now(self) -> None:
        """Kills, reaps and releases the child."""
        if not self.is_ours:
            return
        self._is_stop_wanted = True
        if not self.is_over:
            self._before_killing()
            self._process.kill()
            is_gone = self._process.wait_blocking(TIME_TO_DIE)
            self._enter(Phase.DONE if is_gone else Phase.ABANDONED)
        self.release()
        self._announce()

    end_with_loop = end_now

    # ---- The end

    def release(self) -> None:
        """Closes the pipes now, and the process's descriptors as soon as it is over."""
        self.is_released = True
        self._stdio.close()
        if self._spare_pidfd is not None:
            self._spare_pidfd.close()
        if self.phase is Phase.DONE:
            self._process.close()

    def warn_if_abandoned(self) -> None:
        if self.phase is Phase.ABANDONED and not self._has_warned:
            self._has_warned = True
            who = "a descendant of process" if self._process.state >= EXITED else "process"
            message = f"SIGKILL did not end {who} {self.pid}; it is left to end by itself"
            warnings.warn(message, RuntimeWarning, stacklevel=2)
