"""One child on the loop, from its launch until nothing of it is left.

This holds the one stop sequence. It runs on callbacks alone, so it goes on whether or
not a task is waiting, and no cancellation can interrupt it.
"""

from __future__ import annotations

import enum
import math
import os
import signal
import time
import warnings
from collections.abc import Callable
from functools import partial
from typing import Any

from .._io.routes import STDOUT
from .._io.stdio import Stdio
from .._kernel import fds, pidfds, procfs
from .._kernel.failure import Culprit
from .._kernel.process import EMPTY, EXITED, KILL_PATIENCE, STARTING, Process
from .._loops.monitor import Monitor
from .._loops.reactor import Timer
from .._loops.ticker import Ticker
from .._model.command import Command
from .._model.outcome import UNEVENTFUL, Outcome, StoppedBy
from .._model.result import Result
from .._model.status import ExitStatus, assemble

_DROP_PATIENCE = 0.1
_FIRST_PAUSE = 0.001
_LONGEST_PAUSE = 0.05


class Phase(enum.IntEnum):
    """Each gives way to the next when its time is up, and to DONE when nothing is left."""

    RUNNING = 0  # until the child exits, or `stop` skips to STOPPING
    LINGERING = 1  # What it left behind has `linger`.
    STOPPING = 2  # All have had `stop_signal`, and have `grace`.
    KILLING = 3  # All have had SIGKILL.
    ABANDONED = 4  # That did not end them, so a thread waits for them.
    DONE = 5


RUNNING, LINGERING, STOPPING, KILLING, ABANDONED, DONE = Phase


class Lifecycle:
    """Owns a process and its pipes. Its monitor is notified of every step."""

    leftovers: tuple[tuple[int, str], ...] = ()
    left_something = False  # What the child left behind was stopped, perhaps in mid-output.

    _is_stop_wanted = _owes_terminal = _has_failed = _has_warned = False

    def __init__(
        self,
        monitor: Monitor,
        command: Command,
        contain: str,
        process: Process,
        stdio: Stdio,
        began: float,
    ) -> None:
        """If this raises, the process is still the caller's to end."""
        self.monitor = monitor
        self.command = command
        self.contain = contain
        self.process = process
        self.stdio = stdio
        self.began = began
        self.phase = RUNNING
        self.is_over = False  # It is DONE or ABANDONED.
        self.is_released = False
        self.stopped_by: StoppedBy | None = None
        self._deadline = math.inf  # of this phase
        self._exited_at = self._ended_at = 0.0
        self._pause = _FIRST_PAUSE
        self._timer: Timer | None = None
        self._watched: tuple[int, ...] = ()
        self._observers: tuple[Callable[[Lifecycle], object], ...] = ()
        self._on_loop_end: Callable[[], object] | None = None
        self._before_stop_signal: Callable[[int], object] | None = None
        self._spare_pidfd: fds.Fd | None = None
        self._ticker: Ticker | None = None
        try:
            self._watch(process.waits_on())
            is_alone = monitor.loop.admit(self)
            if process.first_look:
                self._timer = monitor.loop.later(process.first_look, self.advance, self)
            if is_alone:
                self._ticker = Ticker(monitor)
        except BaseException:
            self._watch(())
            monitor.loop.discharge(self)
            raise

    # ---- Facts

    @property
    def is_ours(self) -> bool:
        """False in a forked copy of the process."""
        return self.process.owner == os.getpid()

    @property
    def pid(self) -> int:
        return self.process.pid

    def start_failure(self) -> tuple[OSError, Culprit | None] | None:
        process = self.process
        return None if process.failure is None else (process.failure, process.culprit)

    def has_settled(self) -> bool:
        """Whether the exec is behind it, one way or the other."""
        return self.process.has_started or self.is_over

    def has_ended(self) -> bool:
        return self.process.state >= EXITED or self.is_over

    def output_patience(self) -> float:
        """Once it is over: how much longer a writer that it did not contain may keep us."""
        linger = self.command.linger
        if self._is_stop_wanted or linger is None:
            return 0 if self._is_stop_wanted else math.inf
        return max(0, self._exited_at + linger - time.monotonic())

    def spare_pidfd(self) -> fds.Fd | None:
        """A copy that is open until `release`."""
        if (pidfd := self.process.pidfd) is None:
            return None
        if self._spare_pidfd is None:
            self._spare_pidfd = pidfd.dup() if pidfd.number >= 0 else pidfd
        return self._spare_pidfd

    def status(self) -> ExitStatus:
        """Once it has ended: the status, or `ExitStatusLost`."""
        if self.process.status is None:
            raise self.result()._error()
        return self.process.status

    def result(
        self,
        stdout: Any = None,
        stderr: Any = None,
        outcome: Outcome = UNEVENTFUL,
        truncated: bool = False,
    ) -> Result[Any]:
        """`outcome` has the bound of the caller's that the child passed, if any."""
        process, stdio = self.process, self.stdio
        loss = "unkillable" if self.phase is ABANDONED and process.state < EXITED else process.loss
        if loss is not None or stdio.routes.stderr == STDOUT:
            outcome = outcome._replace(loss=loss, joined=stdio.routes.stderr == STDOUT)
        stopped_by = self.stopped_by or process.breach
        if process.breach is not None and stopped_by == process.breach:
            limit = getattr(self.command.limits, process.breach)
            outcome = outcome._replace(breach=process.breach, limit=limit)
        elif outcome.breach in ("max_output", "line_length"):  # even if it then got to its end
            stopped_by = "max_output"
        return assemble(
            Result,
            command=self.command,
            pid=process.pid,
            returncode=process.status,
            stdout=stdout,
            stderr=stderr,
            duration=(self._ended_at or time.monotonic()) - self.began,
            usage=process.usage,
            timed_out=outcome.breach is not None and outcome.is_timeout,
            truncated=truncated,
            stopped_by=stopped_by,
            stdout_size=None if stdio.stdout is None else stdio.stdout.size,
            stderr_size=None if stdio.stderr is None else stdio.stderr.size,
            leftovers=self.leftovers,
            _outcome=outcome,
        )

    # ---- Requests

    def observe(self, observer: Callable[[Lifecycle], object]) -> None:
        """It is called after each step, up to the last."""
        if not self.is_over:
            self._observers += (observer,)

    def forget(self, observer: Callable[[Lifecycle], object]) -> None:
        self._observers = tuple(each for each in self._observers if each != observer)

    def before_each_stop_signal(self, callback: Callable[[int], object]) -> None:
        """It gets `stop_signal` and SIGKILL, each just before the sequence sends it."""
        self._before_stop_signal = callback

    def leave_terminal_alone(self) -> None:
        """The caller will put our terminal in order itself."""
        if (terminal := self.stdio.host_terminal) is not None:
            self.stdio.host_terminal = None
            terminal.close()

    def outlive_loop(self, instead: Callable[[], object]) -> None:
        """If the loop ends first, call this in place of `end_now`."""
        self._on_loop_end = instead

    def stop_on_failure(self) -> None:
        """For a child that no call may be waiting for when its target or its input raises."""
        if not self.is_over:
            self.monitor.on_failure = self._on_failure

    def _on_failure(self) -> None:
        self.stop()
        for output in self.stdio.outputs:
            output.mute()

    def signal(self, number: int) -> None:
        """Safe in any thread."""
        if number in (signal.SIGTERM, signal.SIGKILL):
            self._before_killing()
        self.process.signal(number)

    def signal_child_alone(self, number: int) -> None:
        """Without pidfds, all that is contained gets it."""
        if (pidfd := self.process.pidfd) is None:
            self.process.signal(number)
        else:
            pidfds.send_signal(pidfd, number)

    def stop(self, grace: float | None = None, why: StoppedBy | None = None) -> None:
        """Begins the sequence. A later call can bring the SIGKILL nearer, but not put it off."""
        self._is_stop_wanted = True
        if not self.is_over:
            if self.process.state < EXITED:
                self._before_killing()
                self.stopped_by = self.stopped_by or self.process.breach or why
            grace = self.command.grace if grace is None else grace
            if self.phase < STOPPING:
                self._enter(STOPPING, grace)
            elif self.phase is STOPPING:
                self._deadline = min(self._deadline, self.monitor.loop.now() + grace)
            self._await_news(self.process.waits_on())
        self.monitor.notify()

    def _before_killing(self) -> None:
        """A child that we kill cannot put our terminal back in order, so we will."""
        if (terminal := self.stdio.host_terminal) is not None and self.process.state < EXITED:
            with fds.lock:
                members = self.process.containment.members()
            self._owes_terminal = self._owes_terminal or terminal.is_used_by(members)

    # ---- The transitions

    def advance(self, was_ready: bool = False) -> None:
        """Catches up with the kernel and the clock. It can be called at any time."""
        if self.is_over:
            return
        process = self.process
        news = process.poll()
        if self.stdio.borrowed and (process.state > STARTING or process.failure):
            self.stdio.settle_borrowed(started=process.has_started)
        if process.state >= EMPTY:
            self._enter(DONE)
        elif process.state is EXITED and self.phase is RUNNING:
            self._enter(LINGERING, self.command.linger)
        elif self._time_left() <= 0:
            self._enter(Phase(self.phase + 1), self.command.grace)
        if not self.is_over:
            # Readable with no news, as while a debugger holds the child: back off, or spin.
            self._await_news(() if was_ready and not news else process.waits_on())
        self._announce()

    def _enter(self, phase: Phase, duration: float | None = None) -> None:
        """The only place that changes the phase."""
        process, now = self.process, time.monotonic()
        self._exited_at = self._exited_at or (now if process.state >= EXITED else 0)
        self._deadline = math.inf if duration is None else self.monitor.loop.now() + duration
        self.phase, self._pause = phase, _FIRST_PAUSE
        if self._before_stop_signal is not None and phase in (STOPPING, KILLING):
            self._before_stop_signal(
                signal.SIGKILL if phase is KILLING else self.command.stop_signal
            )
        if phase is STOPPING:
            self._is_stop_wanted = True
            if process.state is EXITED:
                self._note_leftovers()
            try:
                process.signal(self.command.stop_signal)
                process.signal(signal.SIGCONT)  # A stopped process cannot run its handler.
            except OSError:
                pass  # It shows when the child does not end.
        elif phase is KILLING:
            self._deadline = now + KILL_PATIENCE
            process.kill()
        elif phase >= ABANDONED:
            self.is_over, self._ended_at = True, now
            self._let_go()

    def _time_left(self) -> float:
        # A test's clock can skip the other waits, but the kernel needs real time to kill.
        now = time.monotonic() if self.phase is KILLING else self.monitor.loop.now()
        return self._deadline - now

    def _note_leftovers(self) -> None:
        self.left_something = True
        with fds.lock:
            pids = self.process.containment.members()
        self.leftovers = tuple((pid, procfs.name(pid)) for pid in pids)
        for output in self.stdio.outputs:  # Whoever still writes is about to be cut off.
            output.cut = output.cut or output.has_writer()

    def _let_go(self) -> None:
        process, stdio, monitor = self.process, self.stdio, self.monitor
        self._watch(())
        if self._ticker is not None:
            self._ticker.end()
        if self._timer is not None:
            monitor.loop.cancel(self._timer)
        monitor.loop.discharge(self)
        monitor.on_failure = self._on_loop_end = self._before_stop_signal = None
        if stdio.feeder is not None:
            stdio.close_stdin()
        if stdio.host_terminal is not None and self._owes_terminal:
            stdio.host_terminal.restore(modes=True)
        if self.phase is ABANDONED:
            process.reap_in_background()
        elif self.is_released:
            self.release()

    # ---- Waiting for news

    def _await_news(self, wanted: tuple[int, ...]) -> None:
        self._watch(wanted)
        self.process.tidy()
        delay = self._time_left()
        if not wanted:
            delay, self._pause = min(delay, self._pause), min(self._pause * 2, _LONGEST_PAUSE)
        if delay < math.inf:
            self._timer = self.monitor.loop.sooner(self._timer, max(delay, 0), self.advance, self)

    def _watch(self, wanted: tuple[int, ...]) -> None:
        loop, watched = self.monitor.loop, self._watched
        self._watched = wanted
        for number in watched:
            if number not in wanted:
                loop.unwatch(number)
        for number in wanted:
            if number not in watched:
                loop.watch(number, partial(self.advance, True), self)

    def _announce(self) -> None:
        observers = self._observers
        if self.is_over:
            self._observers = ()
        for observer in observers:
            observer(self)
        self.monitor.notify()

    def fail(self, error: BaseException) -> None:
        """A step was cut short. It is taken again, once; after that the child is ended."""
        try:
            if self.is_over:
                self.monitor.loop.discharge(self)
            elif self._has_failed:
                self.end_now()
            else:
                self._has_failed = True
                self._await_news(())
        finally:
            self.monitor.fail(error)

    # ---- Without the loop

    def drop(self) -> bool:
        """SIGKILL and a brief wait, from any thread. True if that ended it."""
        self._before_killing()
        self.process.kill()
        return self.is_over or self.process.wait_blocking(_DROP_PATIENCE)

    def end_with_loop(self) -> None:
        (self._on_loop_end or self.end_now)()

    def end_now(self) -> None:
        """Kills, reaps and releases it."""
        if not self.is_ours:
            return
        self._is_stop_wanted = True
        if not self.is_over:
            self._before_killing()
            self.process.kill()
            self._enter(DONE if self.process.wait_blocking(KILL_PATIENCE) else ABANDONED)
        self.release()
        self._announce()

    # ---- The end

    def release(self) -> None:
        """Closes the pipes, and the process's descriptors as soon as it is over."""
        self.is_released = True
        self.stdio.close()
        if self._spare_pidfd is not None:
            self._spare_pidfd.close()
        if self.phase is DONE:
            self.process.close()

    def warn_if_abandoned(self) -> None:
        if self.phase is ABANDONED and not self._has_warned:
            self._has_warned = True
            who = "a descendant of process" if self.process.state >= EXITED else "process"
            message = f"SIGKILL did not end {who} {self.process.pid}; it is left to end by itself"
            warnings.warn(message, RuntimeWarning, stacklevel=2)
