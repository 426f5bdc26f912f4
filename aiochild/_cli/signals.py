"""Receives our own signals, and passes them on to the command of `run`."""

from __future__ import annotations

import os
import signal
from collections.abc import Collection
from contextlib import suppress

from .._engine.lifecycle import Lifecycle
from .._kernel import fds
from .._loops.scope import Scope

ENDING = {signal.SIGHUP, signal.SIGINT, signal.SIGQUIT, signal.SIGTERM}
SUSPENDING = {signal.SIGTSTP, signal.SIGTTIN, signal.SIGTTOU}
_FOR_THE_TREE = ENDING | SUSPENDING | {signal.SIGCONT}
# Only the command knows what these mean. They would kill children that do not expect them.
_FOR_THE_COMMAND = {signal.SIGUSR1, signal.SIGUSR2, signal.SIGALRM, signal.SIGWINCH}
# Python ignores these at start-up, so we cannot know whether our parent did.
_IGNORED_BY_PYTHON = {signal.SIGPIPE, signal.SIGXFSZ}

_SI_KERNEL = 0x80
_WAIT_FOR_EXEC = 1.0


class Inbox:
    """Takes over some of our signals for good, so that a task can wait for them.

    It blocks and polls them, because a Python handler is not told who sent a signal.
    """

    def __init__(self, scope: Scope, wanted: Collection[int]) -> None:
        self._scope = scope
        self._wanted = wanted
        self.original_mask = signal.pthread_sigmask(signal.SIG_BLOCK, wanted)
        self._pending = fds.pending_signals(wanted)

    async def get(self, timeout: float | None = None) -> signal.struct_siginfo | None:
        """The next signal, or None after `timeout`."""
        await self._scope.until_ready(self._pending.number, timeout=timeout)
        return signal.sigtimedwait(self._wanted, 0)


def ignored() -> set[int]:
    """The signals that our parent left ignored, as `nohup` does SIGHUP."""
    known = signal.valid_signals() - _IGNORED_BY_PYTHON
    return {number for number in known if signal.getsignal(number) is signal.SIG_IGN}


def forwarded() -> set[int]:
    return set(map(int, _FOR_THE_TREE | _FOR_THE_COMMAND)) - ignored()


async def needs_forwarding(info: signal.struct_siginfo, child: Lifecycle, scope: Scope) -> bool:
    """False if the command has had this signal from the terminal. `scope` is the command's."""
    number = info.si_signo
    # Until the exec is confirmed, the engine turns any signal into SIGKILL.
    if not await scope.until(child.has_settled, _WAIT_FOR_EXEC):
        return number in ENDING
    # A terminal signals its whole foreground group, but hangs up on the session's leader alone.
    # A `kill` of our group looks just like a `kill` of our pid, so that is always forwarded.
    from_terminal = info.si_code == _SI_KERNEL and number not in (signal.SIGHUP, signal.SIGALRM)
    return not (from_terminal and group_of(child) == os.getpgrp())


def send(child: Lifecycle, number: int) -> None:
    with suppress(OSError):
        if number in _FOR_THE_TREE:
            child.signal(number)
        else:
            child.signal_leader(number)


def group_of(child: Lifecycle) -> int | None:
    """The command's process group now, which a shell changes, or None once it has ended."""
    try:
        return None if child.has_ended() else os.getpgid(child.pid)
    except ProcessLookupError:
        return None
