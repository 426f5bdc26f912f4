"""`aiochild run`: one command, on our own terminal and streams."""

from __future__ import annotations

import math
import signal
from argparse import Namespace
from functools import partial
from typing import Any

from .._engine.execution import Execution
from .._engine.lifecycle import Lifecycle, Phase
from .._engine.settings import Settings
from .._io.host_terminal import HostTerminal
from .._loops.blocking import BlockingLoop
from .._loops.scope import Scope
from .._model.command import Command
from .._model.result import Result
from . import signals, summary
from .activity import Activity
from .exits import (
    KILLED,
    LEFTOVERS_STOPPED,
    TIMED_OUT,
    Failure,
    as_exit_code,
    features_or_fail,
    leave,
)
from .launch import as_script, extra_descriptors, launch, start_failure
from .options import command_options, deadlines, judge
from .output import STDOUT, complain, is_pipe
from .signals import ENDING, Inbox
from .summary import LIMIT_FLAGS, ReportFile, describe
from .suspension import Suspension
from .units import show_signal

_TIME_TO_FLUSH = 0.25  # for copied output, before we die of a signal


def main(flags: Namespace) -> int:
    features_or_fail()
    report = None if flags.report is None else ReportFile(flags.report, flags.argv)
    loop = BlockingLoop()
    run = Run(loop, flags)
    try:
        status = loop.run(run.until_done())
    except (Failure, OSError) as error:
        if report is not None:
            report.write(run.result, Failure.of(error))
        raise
    if report is not None:
        report.write(run.result, status)
    return status


class Run:
    """One command, from its start to our exit status."""

    result: Result[Any] | None = None

    _phase: Phase | None = None  # whose signal has been announced
    _write_error: OSError | None = None
    _got_stop_signal = False  # It stays False for a command that is killed while stuck in its exec.

    def __init__(self, loop: BlockingLoop, flags: Namespace) -> None:
        self._loop = loop
        self._flags = flags
        self._inbox = Inbox(Scope(loop), signals.forwarded())
        # With a terminal the command stays in our group, as part of the shell's job.
        self._terminal = HostTerminal.find()

    async def until_done(self) -> int:
        """Returns the status to leave with."""
        argv = self._flags.argv
        failure = await self._execute(argv)
        if failure is not None and (script := as_script(argv, failure[0])):
            failure = await self._execute(script)
        if failure is not None:
            raise start_failure(*failure)
        result = self.result
        assert result is not None
        if self._terminal is not None:
            was_cut_off = result.timed_out or result.returncode is None or result.returncode < 0
            # In a pipeline, the modes may be the doing of a pager that reads our output.
            self._terminal.restore(modes=was_cut_off and not is_pipe(STDOUT))
        self._print_outcome(result)
        return self._status(result)

    async def _execute(self, argv: list[str]) -> tuple[OSError, bool] | None:
        """Sets `result`, or returns why it could not start and whether the program is at fault."""
        flags, scope = self._flags, Scope(self._loop)
        command = Command(argv, contain="tree", pass_fds=extra_descriptors())
        command = command.replace(**command_options(flags))
        execution = Execution(scope, Settings(deadlines(flags)))
        activity = Activity(scope, flags.idle_timeout)
        started = await launch(
            scope,
            command,
            activity.routes,
            self._inbox.original_mask,
            flags.signal,
            share_group=self._terminal is not None,
        )
        child, stdio = started
        stdio.leave_terminal_alone()
        child.observe(self._on_step)
        execution.add(started)
        execution.collect(started)
        if flags.idle_timeout < math.inf:
            execution.deadlines.listen_to(activity)
        forwarding = scope.start(partial(self._forward_signals, scope, child, activity))
        try:
            await self._wait(execution, child)
        finally:
            forwarding.cancel()
            await execution.aclose()
            activity.close()
        if child.start_error is not None:
            return child.start_error, child.culprit == "program"
        self.result = judge(flags, execution.result())
        return None

    async def _wait(self, execution: Execution, child: Lifecycle) -> None:
        """Waits for the command's end, even if copying its output fails on the way."""
        while True:
            try:
                return await execution.wait()
            except OSError as error:
                if child.start_error is not None:
                    return
                # The command finds its pipe closed, as it would have without us, and may go on.
                if not isinstance(error, BrokenPipeError):
                    self._write_error = error

    def _on_step(self, child: Lifecycle) -> None:
        """Is called just before each signal of the stop sequence, and at other steps."""
        if child.phase in (Phase.STOPPING, Phase.KILLING) and child.phase is not self._phase:
            self._phase = child.phase
            self._got_stop_signal |= child.has_settled() and not child.has_ended()
            is_polite = child.phase is Phase.STOPPING
            self._announce(child.command.stop_signal if is_polite else signal.SIGKILL, child)

    def _announce(self, number: int, child: Lifecycle) -> None:
        if self._flags.verbose:
            whom = "what is left of command" if child.has_ended() else "command"
            program = self._flags.argv[0]
            complain(f"sending signal {show_signal(number)} to {whom} {program!r}", wait=False)

    async def _forward_signals(self, scope: Scope, child: Lifecycle, activity: Activity) -> None:
        suspension = Suspension(child, self._terminal)
        while True:
            if (info := await self._inbox.get(suspension.interval)) is None:
                if suspension.follow():
                    activity.note()
            elif not child.is_over:
                suspension.note(info.si_signo)
                if await signals.needs_forwarding(info, child, scope):
                    if info.si_signo in ENDING:
                        self._announce(info.si_signo, child)
                    signals.send(child, info.si_signo)
            elif info.si_signo in ENDING:
                # The command is gone, so the signal is for us. We may be stuck on a full stdout.
                await scope.sleep(_TIME_TO_FLUSH)
                leave(-info.si_signo)

    def _print_outcome(self, result: Result[Any]) -> None:
        if result.timed_out and result.truncated:
            complain("the time was up, so output that nobody had read was dropped", wait=False)
        can_wait = not result.timed_out  # A stuck reader of stderr must not stretch the timeout.
        for denial in summary.denials(result):
            complain(denial, wait=can_wait)
        if self._flags.stats:
            complain(summary.statistics(result), wait=can_wait)
        elif result.stopped_by in LIMIT_FLAGS or summary.has_lost_work(result):
            complain(f"{self._flags.argv[0]!r} {describe(result)}")

    def _status(self, result: Result[Any]) -> int:
        """Our exit code, or minus the signal that we are to die of."""
        status = result.returncode
        if result.stopped_by in LIMIT_FLAGS:
            return KILLED
        if result.timed_out:
            if self._got_stop_signal and status in (-signal.SIGKILL, None):
                return KILLED
            if self._flags.preserve_status and self._got_stop_signal and status is not None:
                return as_exit_code(status)
            return TIMED_OUT
        if self._write_error is not None:
            raise Failure(f"cannot pass the output on: {self._write_error.strerror}")
        if status is None:
            raise Failure(f"`{result.command}` {describe(result)}")
        return LEFTOVERS_STOPPED if summary.has_lost_work(result) else status
