"""A started process, whoever reaps it."""

from __future__ import annotations

import enum
import os
import select
import signal
import sys
import threading
import time
from abc import ABC, abstractmethod
from typing import Any

from .._model.backoff import Backoff
from .._model.outcome import Loss, TreeLimit
from .._model.sandbox import Action, Denial
from .._model.status import ExitStatus, Usage
from . import fds, procfs
from .failure import Culprit, explain
from .native import lib
from .plan import Plan, Report

TIME_TO_DIE = 0.9  # how long SIGKILL gets, before a process counts as unkillable
MOST_DENIALS = 100


class State(enum.IntEnum):
    """STARTING → RUNNING → EXITED → EMPTY. One that could not start ends in FAILED instead."""

    STARTING = 0
    RUNNING = 1  # It has exec'd.
    EXITED = 2
    EMPTY = 3  # All that it contained has ended too, and it is reaped.
    FAILED = 4


STARTING, RUNNING, EXITED, EMPTY, FAILED = State


class Containment(ABC):
    """All that gets stopped with a child. Its methods need `fds.lock`."""

    @abstractmethod
    def signal(self, number: int, whom: int) -> None:
        """`whom` is an `AC_REQUEST_SIGNAL`. Raises `OSError` if we are not allowed to."""

    @abstractmethod
    def is_empty(self) -> bool:
        """Ask once the child has exited."""

    @abstractmethod
    def members(self) -> list[int]:
        """The pids of those that are alive, as far as /proc shows."""


class Process(ABC):
    """A child and what it contains. No method blocks, and only `poll` changes the facts.

    The owner watches `waits_on()`, and calls `poll` when one is readable. Any thread may
    poll and signal.
    """

    poll_after = 0.0  # If set, it needs one `poll` after this many seconds, news or no news.
    # True if the child's keeper turns signals into SIGKILL until the exec. The keeper learns of
    # the exec before we do.
    parent_guards_start = False
    pipes: list[fds.Fd | None]  # our ends, by the child's number, for the owner to take
    containment: Containment
    breach: TreeLimit | None = None  # for which its keeper killed the tree
    culprit: Culprit | None = None  # what was at fault, after a `failure`
    denials: tuple[Denial, ...] = ()  # what its sandbox refused it, oldest first
    is_clearing_up = False  # The tree has ended, and its keeper is removing the files that it left.
    _seen = Usage(0.0, 0.0, None)  # the most that it is known to have used, before the end

    def __init__(self, pid: int, pidfd: fds.Fd | None) -> None:
        self.owner = os.getpid()  # of the process that started it
        self.state = STARTING
        self.pid = pid
        self.pidfd = pidfd
        self.status: ExitStatus | None = None
        self.usage: Usage | None = None
        self.loss: Loss | None = None
        self.failure: OSError | None = None  # why it could not start

    @abstractmethod
    def waits_on(self) -> tuple[int, ...]:
        """The descriptors that bring news. None at all means: poll on a timer."""

    @abstractmethod
    def poll(self) -> bool:
        """Updates the facts, and returns whether any changed."""

    @abstractmethod
    def close(self) -> None:
        """Closes the descriptors, which nobody may be watching."""

    def tidy(self) -> None:  # noqa: B027
        """Closes what has left `waits_on`, now that the owner no longer watches it."""

    def untie(self) -> None:  # noqa: B027
        """For a child that watches us itself, and has things to see to when we die."""

    def peek_status(self) -> ExitStatus | None:
        """The status of a child that the kernel shows dead, though `poll` has yet to hear so."""
        return None

    @property
    def has_started(self) -> bool:
        """It has exec'd, or was killed on the way."""
        return self.state > STARTING and self.failure is None

    def signal(self, number: int) -> None:
        """Signals all that is contained. It is harmless after the end, and in a forked copy."""
        self._send(number, lib.AC_REQUEST_SIGNAL)

    def signal_leader(self, number: int) -> None:
        """As `signal`, but for the child alone. What it leaves behind stays contained."""
        self._send(number, lib.AC_REQUEST_SIGNAL_LEADER)

    def signal_the_rest(self, number: int) -> None:
        """As `signal`, but for all except the child."""
        self._send(number, lib.AC_REQUEST_SIGNAL_THE_REST)

    def _send(self, number: int, whom: int) -> None:
        if self.owner != os.getpid():
            return
        with fds.lock:
            if self.state is STARTING:
                self.poll()
            if self.state is STARTING and not self.parent_guards_start:
                # Before Linux 5.16, a core dump takes with it all who share the memory.
                number = number and signal.SIGKILL
            if self.state < EMPTY:
                self.containment.signal(number, whom)

    def members(self) -> list[int]:
        """The pids of all that is contained and alive, as far as /proc shows."""
        with fds.lock:
            return self.containment.members() if self.state < EMPTY else []

    def kill(self) -> None:
        try:
            self.signal(signal.SIGKILL)
        except OSError:
            pass  # The caller finds out when it does not end.

    def record_denial(self, action: Action, target: str) -> None:
        """Adds to `denials`, unless that has the same one already, or is full."""
        denial = Denial(action, target)
        if len(self.denials) < MOST_DENIALS and denial not in self.denials:
            self.denials += (denial,)

    def usage_so_far(self) -> Usage | None:
        with fds.lock:
            if self.state >= EMPTY or not procfs.proc_is_ours():
                return self.usage
            # A member takes its figures with it, unless another member reaps it.
            self._seen = at_least(self._read_usage_now(), self._seen)
            return self._seen

    def _read_usage_now(self) -> Usage:
        pids = self.containment.members()
        if self.state is RUNNING and self.pid not in pids:  # It leads no group, or has left it.
            pids = [self.pid, *pids]
        return procfs.usage(pids, self.usage)

    def _fail(self, report: Report, plan: Plan) -> None:
        self.failure, self.culprit = explain(report, plan)

    def abandon(self) -> None:
        """Kills, reaps and closes a process that never got an owner."""
        for pipe in self.pipes:
            if pipe is not None:
                pipe.close()
        self.kill()
        if self.wait_blocking(TIME_TO_DIE):
            self.close()
        else:
            self.reap_in_background()

    def wait_blocking(self, timeout: float | None) -> bool:
        """For when no loop can do it. Returns whether nothing is left."""
        deadline = time.monotonic() + (float("inf") if timeout is None else timeout)
        pauses = Backoff(0.0001, 1.0)
        while True:
            news = self.poll()
            if self.state >= EMPTY:
                return True
            left = deadline - time.monotonic()
            if left <= 0:
                return False
            if not news:  # Readiness is only a hint, and a group has no event at all.
                time.sleep(min(pauses.next(), left))
            if numbers := [number for number in self.waits_on() if number >= 0]:
                waiting = select.poll()
                for number in numbers:
                    waiting.register(number, select.POLLIN)
                waiting.poll(min(left, 60) * 1000)

    def reap_in_background(self) -> None:
        """For a process that SIGKILL has not ended, or that is meant to run on."""

        def reap() -> None:
            self.wait_blocking(None)
            self.close()

        if sys.is_finalizing():  # Python 3.11 would wait for ever for the thread to start.
            return
        try:
            threading.Thread(target=reap, name="aiochild-reaper", daemon=True).start()
        except RuntimeError:
            pass  # No free thread, or the interpreter is ending: init will reap it after us.


def read_usage(record: Any) -> Usage:
    """From a `struct ac_exit`."""
    peak = record.max_rss_kib
    return Usage(
        user_time=record.user_us / 1e6,
        system_time=record.system_us / 1e6,
        max_rss=peak * 1024 if peak >= 0 else None,
        peak_memory=record.peak_memory or None,
        disk_written=record.disk_written if record.peak_memory else None,
    )


def at_least(one: Usage, other: Usage) -> Usage:
    """The larger of each figure."""
    return Usage(
        max(one.user_time, other.user_time),
        max(one.system_time, other.system_time),
        _larger(one.max_rss, other.max_rss),
        _larger(one.peak_memory, other.peak_memory),
        _larger(one.disk_written, other.disk_written),
    )


def _larger(one: int | None, other: int | None) -> int | None:
    return other if one is None else max(one, other or 0)
