"""The interface of a started process, whoever reaps it."""

from __future__ import annotations

import os
import select
import signal
import sys
import threading
import time
import weakref
from abc import ABC, abstractmethod
from typing import Any

from .._status import ExitStatus, Usage, from_wait_status
from . import fds

KILL_PATIENCE = 0.9  # how long SIGKILL gets, before a process counts as unkillable


class Process(ABC):
    """A child and what it contains. No method blocks, and only `poll` changes the facts.

    The owner watches `waits_on()`, calls `poll` when one is readable, and after the
    exit asks `is_over` until it is true. Any thread may poll and signal.
    """

    pid = 0
    pidfd: fds.Fd | None = None
    started = False  # It has exec'd, or was killed on the way.
    failure: OSError | None = None  # Why it could not start.
    failed_step = 0  # Where: an `AC_STEP_...`. Only a direct child tells.
    exited = False
    status: ExitStatus | None = None
    usage: Usage | None = None
    trouble: str | None = None  # Why the status or the descendants are lost, as a phrase.
    blind = False  # `is_over` cannot see cheaply whether anything is left.

    def __init__(self) -> None:
        self.owner = os.getpid()
        self.born = time.monotonic()

    @abstractmethod
    def waits_on(self) -> tuple[int, ...]:
        """The descriptors that bring news. After the exit, none means: ask on a timer."""

    @abstractmethod
    def poll(self) -> bool:
        """Updates the facts, and returns whether any changed."""

    @abstractmethod
    def is_over(self) -> bool:
        """After the exit: whether all that it contained has ended, and it is reaped."""

    @abstractmethod
    def close(self) -> None:
        """Closes the descriptors, which nobody may be watching."""

    @abstractmethod
    def _signal(self, number: int) -> None: ...

    def signal(self, number: int) -> None:
        """Signals all that is contained. It is harmless after the end, and in a forked copy."""
        if self.owner == os.getpid():
            with fds.lock:
                self._signal(number)

    def kill(self) -> None:
        try:
            self.signal(signal.SIGKILL)
        except OSError:
            pass  # The caller finds out when it does not end.

    def catch_up(self) -> bool:
        """As `poll`, but it misses no exit that the kernel has already shown."""
        return self.poll()

    def abandon(self) -> None:
        """Kills, reaps and closes a process that never got an owner."""
        self.kill()
        if self.wait_blocking(KILL_PATIENCE):
            self.close()
        else:
            reap_in_background(self)

    def tidy(self) -> None:  # noqa: B027
        """Closes what has left `waits_on`, now that the owner no longer watches it."""

    def end_group(self) -> None:  # noqa: B027
        """Where `blind`: kills whatever may be left, without looking."""

    def _record_exit(self, record: Any) -> None:
        """Takes the facts from a `struct ac_exit`."""
        self.status = from_wait_status(record.status)
        self._record_usage(record)
        self.exited = True

    def _record_usage(self, record: Any) -> None:
        peak = record.max_rss_kib
        self.usage = Usage(
            record.user_us / 1e6, record.system_us / 1e6, peak * 1024 if peak >= 0 else None
        )

    def wait_blocking(self, timeout: float | None) -> bool:
        """For when no loop can do it. Returns whether it is over."""
        deadline = time.monotonic() + (float("inf") if timeout is None else timeout)
        pause = 0.0001
        while True:
            news = self.poll()
            if self.exited and self.is_over():
                return True
            left = deadline - time.monotonic()
            if left <= 0:
                return False
            if not news:  # Readiness is only a hint, and a group has no event at all.
                time.sleep(min(pause, left))
                pause = min(pause * 2, 1.0)
            if numbers := [number for number in self.waits_on() if number >= 0]:
                waiting = select.poll()
                for number in numbers:
                    waiting.register(number, select.POLLIN)
                waiting.poll(min(left, 60) * 1000)


def reap_in_background(process: Process) -> None:
    """Takes over a process that SIGKILL has not ended, or that is meant to run on."""

    def outwait() -> None:
        process.wait_blocking(None)
        process.close()

    if sys.is_finalizing():  # Python 3.11 would wait for ever for the thread to start.
        return
    try:
        threading.Thread(target=outwait, name="aiochild-reaper", daemon=True).start()
    except RuntimeError:
        pass  # No free thread, or the interpreter is ending: init will reap it after us.


class _ThreadTether:
    """Kills when its thread ends, for children whose parent-death signal follows another."""

    def __init__(self) -> None:
        self.processes: weakref.WeakSet[Process] = weakref.WeakSet()

    def __del__(self) -> None:
        for process in list(self.processes):
            process.kill()


_local = threading.local()


def tether_to_thread(process: Process) -> None:
    if not hasattr(_local, "tether"):
        _local.tether = _ThreadTether()
    _local.tether.processes.add(process)
