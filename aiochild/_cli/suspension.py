"""Ctrl-Z under `run`: we suspend ourselves when the command has, and not before.

The user's shell watches only us, and takes the terminal back as soon as we stop. But a pager first
puts the terminal in order, a program may ignore the key, and an editor stops itself with no signal
to us. The kernel tells only the command's parent, the keeper, of a stop, so we look in /proc.
"""

from __future__ import annotations

import os
import signal

from .._engine.lifecycle import Lifecycle
from .._io.host_terminal import HostTerminal
from .._kernel import procfs
from .signals import SUSPENDING, group_of, send

_INTERVAL = 0.1


class Suspension:
    _asked: int | None = None  # the stop signal that we were sent ourselves

    def __init__(self, child: Lifecycle, terminal: HostTerminal | None) -> None:
        self._child = child
        self._terminal = terminal

    @property
    def interval(self) -> float | None:
        """The seconds until `follow` should be called again, or None for no need."""
        return _INTERVAL if self._terminal or self._asked else None

    def note(self, number: int) -> None:
        """Records a signal that we were sent."""
        if number in SUSPENDING:
            self._asked = number
        elif number == signal.SIGCONT:
            self._asked = None

    def follow(self) -> bool:
        """Suspends this process if the command has stopped. Returns True after it is continued."""
        if (cause := self._stopped_by()) is None:
            return False
        asked, self._asked = self._asked, None
        if os.getpgrp() == os.getsid(0):
            # No shell could continue this group. The kernel drops a stop signal for such a
            # group, but the keeper looks like a shell to it, so we undo the stop ourselves.
            if asked or cause == signal.SIGTSTP:
                send(self._child, signal.SIGCONT)
        elif asked or self._is_foreground_job():
            self._stop(asked or signal.SIGTSTP)
            return True
        return False

    def _stopped_by(self) -> int | None:
        """The signal that stopped the command: None if it runs, and 0 if /proc does not say."""
        return None if self._child.has_ended() else procfs.stopped_by(self._child.pid)

    def _is_foreground_job(self) -> bool:
        """False under a script: nobody would continue us, so the timeout would never come."""
        try:
            is_job = os.getpgid(os.getppid()) != os.getpgrp()
        except ProcessLookupError:
            return False
        terminal, groups = self._terminal, (os.getpgrp(), group_of(self._child))
        return is_job and terminal is not None and terminal.foreground() in groups

    def _stop(self, number: int) -> None:
        terminal, group = self._terminal, group_of(self._child)
        held_terminal = terminal is not None and terminal.foreground() == group
        # The signal is blocked, so it stays pending, and a SIGCONT that comes meanwhile cancels it.
        signal.raise_signal(number)
        if self._stopped_by() is None:
            signal.sigtimedwait([number], 0)
            return
        mask = signal.pthread_sigmask(signal.SIG_UNBLOCK, [number])  # Here we stop.
        signal.pthread_sigmask(signal.SIG_SETMASK, mask)
        if terminal and group and held_terminal and terminal.is_ours():
            terminal.give_to(group)  # A command that is a shell expects to wake with the terminal.
