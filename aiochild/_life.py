"""One child on the loop, from its launch until nothing of it is left.

This holds the one stop sequence. It runs on callbacks alone, so it goes on whether or
not a task is waiting, and no cancellation can interrupt it.

    running --exit--> lingering --linger--> stopping --grace--> killing --> over
"""

from __future__ import annotations

import math
import os
import signal
import time
import warnings
from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING

from . import _turns
from ._command import Command
from ._kernel import fds
from ._kernel.process import KILL_PATIENCE, Process, reap_in_background
from ._loops import Condition, Timer
from ._pipes import Reader
from ._result import Result
from ._status import ExitStatus
from ._stdio import Stdio

if TYPE_CHECKING:
    from ._feed import Feeder

_DROP_PATIENCE = 0.1
_FIRST_PAUSE = 0.001
_LONGEST_PAUSE = 0.05
_ASYNC_GENERATOR = 0x200  # inspect.CO_ASYNC_GENERATOR


class Life:
    """Owns a process and its pipes. `changed` is notified of every step."""

    over = False  # All that was contained has ended and is reaped, or we have given up.
    expired = False  # Once it is over, nobody should wait for the pipes to end.
    stopping = False
    stop_was_asked = False
    unkillable = False
    closed = False
    feeds_another = False  # Its stdout is the next stage's stdin, so we cannot see who holds it.
    cut_off = False  # What it left behind was stopped, and may still have been feeding that stage.
    feeder: Feeder | None = None
    on_loop_end: Callable[[], None] | None = None  # in place of `end_now`; perhaps more than once

    _lingered = False
    _peers: Sequence[Life] = ()
    _ended_at: float | None = None
    _spare_pidfd: fds.Fd | None = None
    _warned = False
    _kill_at = math.inf
    _pause = _FIRST_PAUSE
    _retry: Timer | None = None
    _next_step: Timer | None = None

    def __init__(
        self,
        changed: Condition,
        command: Command,
        contain: str,
        process: Process,
        stdio: Stdio,
        began: float,
    ) -> None:
        self.changed = changed
        self.command = command
        self.contain = contain
        self.process = process
        self.stdio = stdio
        self.began = began
        self.observers: list[Callable[[Life], None]] = []  # called after each step
        self._watches: dict[int, Timer] = {}
        try:
            self._watch(process.waits_on())
        except BaseException:
            self._end_without_loop()
            raise

    @property
    def is_ours(self) -> bool:
        """False in a forked copy of the process."""
        return self.process.owner == os.getpid()

    @property
    def has_settled(self) -> bool:
        """Whether the exec is behind it, one way or the other."""
        return self.process.started or self.over

    @property
    def has_ended(self) -> bool:
        return self.process.exited or self.over

    @property
    def duration(self) -> float:
        return (self._ended_at or time.monotonic()) - self.began

    def spare_pidfd(self) -> fds.Fd | None:
        """A copy that is open until `release`. A loop can watch a descriptor only once."""
        if (pidfd := self.process.pidfd) is None:
            return None
        if self._spare_pidfd is None:
            self._spare_pidfd = pidfd.dup() if pidfd.number >= 0 else pidfd
        return self._spare_pidfd

    # ---- Following the process

    def advance(self, *, was_ready: bool = False) -> None:
        if self.over:
            return
        process = self.process
        news = process.poll()
        if self.stdio.borrowed and (process.started or process.failure):
            self.stdio.settle(started=process.started)
        if process.exited and self._is_over():
            self._finish()
        else:
            # Readable with no news, as while a debugger holds the child: back off, or spin.
            wanted = () if was_ready and not news else process.waits_on()
            self._watch(wanted)
            process.tidy()
            if not wanted and self._retry is None:
                self._retry = self._later(self._pause, self._look_again)
                self._pause = min(self._pause * 2, _LONGEST_PAUSE)
        self._linger()
        self._announce()

    def _announce(self) -> None:
        for observer in self.observers:
            observer(self)
        self.changed.notify()

    def _on_ready(self) -> None:
        _turns.this_thread.spawns = 0
        self.advance(was_ready=True)

    def _look_again(self) -> None:
        self._retry = None
        self.advance()

    def _watch(self, wanted: tuple[int, ...]) -> None:
        watches = self._watches
        for number in list(watches):
            if number not in wanted:
                watches.pop(number).cancel()
        for number in wanted:
            if number not in watches:
                loop = self.changed.loop
                watches[number] = loop.watch(number, self._on_ready, on_end=self._end_without_loop)

    def _later(self, delay: float, callback: Callable[[], None]) -> Timer:
        return self.changed.loop.call_later(delay, callback, self._end_without_loop)

    def _then(self, delay: float | None, step: Callable[[], None] | None = None) -> None:
        """Replaces the next timed step."""
        if self._next_step is not None:
            self._next_step.cancel()
        self._next_step = None if delay is None or step is None else self._later(delay, step)

    def _is_over(self) -> bool:
        pipes_decide = self.process.blind and not (self.stopping or self.feeds_another)
        if pipes_decide and self.command.linger is not None:
            if self._pipes_are_held():
                return False
            self.process.end_group()
        return self.process.is_over()

    def _pipes_are_held(self) -> bool:
        return any(map(Reader.has_writer, self.stdio.readers))

    def _finish(self) -> None:
        self.over = True
        self._ended_at = time.monotonic()
        self._watch(())
        if self._retry is not None:
            self._retry.cancel()
        if self.stopping or not self._pipes_are_held():
            self._then(None)
        if self.feeder is not None:
            self.feeder.cancel()
        if self.closed and not self.unkillable:
            self.process.close()

    # ---- The stop sequence

    def _linger(self) -> None:
        if self._lingered or not self.process.exited:
            return
        if self._peers and not all(peer.has_ended for peer in self._peers):
            return
        self._lingered = True
        if not (self.stopping or self.expired) and (not self.over or self._pipes_are_held()):
            self._then(self.command.linger, self.stop)

    def share_pipes_with(self, peers: Sequence[Life]) -> None:
        """These write to our pipes too, so `linger` begins only when they have all exited."""
        self._peers = peers
        for peer in peers:
            peer.observers.append(lambda _: self._linger())

    def stop(self, grace: float | None = None) -> None:
        """Begins the sequence. A later call can bring the SIGKILL nearer, but not put it off."""
        self.advance()
        if not self.expired:
            self.expired = True
            if self.process.exited:  # Whoever still writes is about to be cut off.
                self.cut_off = self.feeds_another and not self.over
                for reader in self.stdio.readers:
                    reader.cut = reader.has_writer()
        if self.over:
            self._then(None)
            self._announce()
            return
        grace = self.command.grace if grace is None else grace
        if not self.stopping:
            self.stopping = True
            self._pause = _FIRST_PAUSE
            try:
                self.process.signal(self.command.stop_signal)
                self.process.signal(signal.SIGCONT)  # A stopped process cannot run its handler.
            except OSError:
                pass  # It shows when the child does not end.
            self._look_soon()
        if (kill_at := time.monotonic() + grace) <= self._kill_at:
            self._kill_at = kill_at
            self._then(grace, self._kill)

    def _kill(self) -> None:
        self._kill_at = -math.inf
        self._pause = _FIRST_PAUSE
        self.process.kill()
        self._then(KILL_PATIENCE, self._give_up)
        self._look_soon()

    def _look_soon(self) -> None:
        if self._retry is not None:
            self._retry.cancel()
            self._retry = self._later(_FIRST_PAUSE, self._look_again)

    def _give_up(self) -> None:
        self.advance()
        if not self.over:
            self.unkillable = True
            self._finish()
            reap_in_background(self.process)
            self._announce()

    def drop(self) -> bool:
        """SIGKILL and a brief wait, from any thread, without the loop. True if that ended it."""
        self.process.kill()
        return self.over or self.process.wait_blocking(_DROP_PATIENCE)

    def _end_without_loop(self) -> None:
        (self.on_loop_end or self.end_now)()

    def end_now(self) -> None:
        """Kills, reaps and releases it, for when its loop is gone."""
        if not self.is_ours or (self.over and self.expired):
            return
        self.expired = self.stopping = True
        if not self.over:
            self.process.kill()
            self.unkillable = not self.process.wait_blocking(KILL_PATIENCE)
            self._finish()
            if self.unkillable:
                reap_in_background(self.process)
        self.release()
        self._announce()

    # ---- The end

    def release(self) -> None:
        """Closes the pipes, and the process's descriptors as soon as it is over."""
        self.closed = True
        if self.feeder is not None:
            self.feeder.cancel()
        self.stdio.close()
        if self._spare_pidfd is not None:
            self._spare_pidfd.close()
        if self.over:
            self.expired = True
            self._then(None)
            if not self.unkillable:
                self.process.close()

    def warn_if_unkillable(self) -> None:
        if self.unkillable and not self._warned:
            self._warned = True
            who = "a descendant of process" if self.process.exited else "process"
            message = f"SIGKILL did not end {who} {self.process.pid}; it is left to end by itself"
            warnings.warn(message, RuntimeWarning, stacklevel=2)

    @property
    def trouble(self) -> str | None:
        if self.unkillable and not self.process.exited:
            return "could not be killed, so it has no exit status"
        return self.process.trouble

    def status(self) -> ExitStatus:
        """Once it has ended: the status, or `ExitStatusLost`."""
        if self.process.status is None:
            raise self.bare_result()._error()
        return self.process.status

    def bare_result(self) -> Result[bytes]:
        """The result, with nothing captured."""
        process = self.process
        nothing: bytes = None  # type: ignore[assignment]
        return Result(
            self.command,
            process.pid,
            process.status,
            nothing,
            nothing,
            self.duration,
            process.usage,
            _trouble=self.trouble,
        )


async def shut_down(lives: Sequence[Life], cause: BaseException | None = None) -> None:
    """Stops what still runs and releases it, whatever cancellations arrive meanwhile.

    The lives share one `Condition`. `cause` is the exception that is on its way out.
    """
    lives = [life for life in lives if life.is_ours]
    try:
        if running := [life for life in lives if not life.over]:
            try:
                if can_await(cause):
                    await _stop_and_wait(running)
            finally:  # A KeyboardInterrupt or GeneratorExit skips to SIGKILL.
                for life in running:
                    if not life.over and life.drop():
                        life.advance()
    finally:
        for life in lives:
            life.release()
    for life in lives:
        life.warn_if_unkillable()


async def _stop_and_wait(lives: list[Life]) -> None:
    for life in lives:
        life.stop()
    for life in lives:  # After the signal, or a cut input could pass for a whole one.
        if life.feeder is not None:
            life.feeder.cancel()
        if life.stdio.stdin is not None:
            life.stdio.stdin.close()
        for reader in life.stdio.readers:
            reader.discard()
    try:
        await lives[0].changed.until_shielded(lambda: all(life.over for life in lives))
    finally:
        for life in lives:
            life.warn_if_unkillable()


def can_await(cause: BaseException | None) -> bool:
    """A coroutine that is being closed may not await, though an async generator may."""
    if not isinstance(cause, GeneratorExit):
        return True
    trace = cause.__traceback__
    while trace is not None and trace.tb_next is not None:
        trace = trace.tb_next
    return trace is not None and bool(trace.tb_frame.f_code.co_flags & _ASYNC_GENERATOR)
