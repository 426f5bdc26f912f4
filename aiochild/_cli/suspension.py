"""Ctrl-Z: the shell watches us, so we stop when the command does, and not before.

A pager first puts the terminal in order, a program may ignore the key, and one that reads
raw keys stops itself. Only its parent, the keeper, is told of a stop, so we look in /proc.
"""

from __future__ import annotations

import os
import signal

from .._engine.lifecycle import Lifecycle
from .._io.host_terminal import HostTerminal
from .._kernel import procfs
from .signals import STOPPING, group_of, send

_INTERVAL = 0.1


class Suspension:
    _asked: int | None = None  # the stop signal that we were sent ourselves

    def __init__(self, child: Lifecycle, terminal: HostTerminal | None) -> None:
        self._child = child
        self._terminal = terminal

    @property
    def interval(self) -> float | None:
        """How soon `follow` is due again."""
        return _INTERVAL if self._terminal or self._asked else None

    def note(self, number: int) -> None:
        if number in STOPPING:
            self._asked = number
        elif number == signal.SIGCONT:
            self._asked = None

    def follow(self) -> bool:
        """If the command has stopped, this may block until our job is continued, and says so."""
        if (cause := self._stopped_by()) is None:
            return False
        asked, self._asked = self._asked, None
        if os.getpgrp() == os.getsid(0):
            # No shell could continue this group, so the kernel would have dropped the signal,
            # had the keeper not looked like a shell to it.
            if asked or cause == signal.SIGTSTP:
                send(self._child, signal.SIGCONT)
        elif asked or self._is_foreground_job():
            self._stop(asked or signal.SIGTSTP)
            return True
        return False

    def _stopped_by(self) -> int | None:
        """None if it is not stopped; 0 where the kernel does not name the signal."""
        return None if self._child.has_ended() else procfs.stopped_by(self._child.pid)

    def _is_foreground_job(self) -> bool:
        """Under a script, nobody would continue us, and the timeout would never come."""
        try:
            is_job = os.getpgid(os.getppid()) != os.getpgrp()
        except ProcessLookupError:
            return False
        terminal, groups = self._terminal, (os.getpgrp(), group_of(self._child))
        return is_job and terminal is not None and terminal.foreground() in groups

    def _stop(self, number: int) -> None:
        terminal, group = self._terminal, group_of(self._child)
        held_terminal = terminal is not None and terminal.foreground() == group
        # It is blocked, so it waits; a SIGCONT that comes before we unblock it cancels it.
        signal.raise_signal(number)
        if self._stopped_by() is None:
            signal.sigtimedwait([number], 0)
            return
        mask = signal.pthread_sigmask(signal.SIG_UNBLOCK, [number])  # Here we stop.
        signal.pthread_sigmask(signal.SIG_SETMASK, mask)
        if terminal and group and held_terminal and terminal.is_ours():
            terminal.give_to(group)  # A suspended shell expects to wake with it.
