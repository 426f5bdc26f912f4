"""Passes our signals on to the command, each of them once."""

from __future__ import annotations

import os
import signal
from contextlib import suppress

from .._engine.lifecycle import Lifecycle
from .._loops.scope import Scope
from .exits import ENDING
from .idle_shell import IdleShell
from .inheritance import ignored_signals

STOPPING = {signal.SIGTSTP, signal.SIGTTIN, signal.SIGTTOU}
_FOR_THE_TREE = ENDING | STOPPING | {signal.SIGCONT}
# These mean what the command says they mean, and would kill its unsuspecting children.
_FOR_THE_COMMAND = {signal.SIGUSR1, signal.SIGUSR2, signal.SIGALRM, signal.SIGWINCH}

_SI_KERNEL = 0x80
_START_PATIENCE = 1.0


def forwarded() -> set[int]:
    """What was ignored, as under nohup, stays so."""
    return set(map(int, _FOR_THE_TREE | _FOR_THE_COMMAND)) - ignored_signals()


async def is_due(
    info: signal.struct_siginfo, child: Lifecycle, scope: Scope, idle_shell: IdleShell
) -> bool:
    """Whether the command has yet to get this signal. `scope` is the command's."""
    number = info.si_signo
    # Before the exec is confirmed, the engine turns any signal into SIGKILL.
    if not await scope.until(child.has_settled, _START_PATIENCE):
        return number in ENDING
    # A terminal signals its whole foreground group, but hangs up on the session's leader alone.
    from_terminal = info.si_code == _SI_KERNEL and number not in (signal.SIGHUP, signal.SIGALRM)
    to_our_group = await idle_shell.has_caught(number) or from_terminal
    return not (to_our_group and group_of(child) == os.getpgrp())


def send(child: Lifecycle, number: int) -> None:
    with suppress(OSError):
        if number in _FOR_THE_TREE:
            child.signal(number)
        else:
            child.signal_leader(number)


def group_of(child: Lifecycle) -> int | None:
    try:
        return None if child.has_ended() else os.getpgid(child.pid)
    except ProcessLookupError:
        return None
