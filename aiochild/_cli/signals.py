"""Passes our signals on to the command, each of them once."""

from __future__ import annotations

import asyncio
import os
import signal
import threading
from contextlib import suppress

from .._engine.lifecycle import Lifecycle
from .._kernel import pidfds
from .exits import ENDING
from .inheritance import ignored_signals
from .witness import Witness

STOPPING = {signal.SIGTSTP, signal.SIGTTIN, signal.SIGTTOU}
_FOR_THE_TREE = ENDING | STOPPING | {signal.SIGCONT}
# These mean what the command says they mean, and would kill its unsuspecting children.
_FOR_THE_COMMAND = {signal.SIGUSR1, signal.SIGUSR2, signal.SIGALRM, signal.SIGWINCH}

_SI_KERNEL = 0x80
_START_PATIENCE = 1.0


def forwarded() -> set[int]:
    """What was ignored, as under nohup, stays so."""
    return set(map(int, _FOR_THE_TREE | _FOR_THE_COMMAND)) - ignored_signals()


class Inbox:
    """Takes the signals for good. It takes a thread, as a handler is not told the sender.

    Make it before any other thread, so that they all inherit the mask.
    """

    def __init__(self) -> None:
        wanted = forwarded()
        self.original_mask = signal.pthread_sigmask(signal.SIG_BLOCK, wanted)
        self._queue: asyncio.Queue[signal.struct_siginfo] = asyncio.Queue()
        arguments = (asyncio.get_running_loop(), wanted)
        threading.Thread(target=self._receive, args=arguments, daemon=True).start()

    def _receive(self, loop: asyncio.AbstractEventLoop, wanted: set[int]) -> None:
        with suppress(RuntimeError):  # The loop has closed.
            while True:
                loop.call_soon_threadsafe(self._queue.put_nowait, signal.sigwaitinfo(wanted))

    async def get(self, timeout: float | None = None) -> signal.struct_siginfo | None:
        with suppress(TimeoutError):
            async with asyncio.timeout(timeout):
                return await self._queue.get()
        return None


async def forward(info: signal.struct_siginfo, lifecycle: Lifecycle, witness: Witness) -> None:
    number = info.si_signo
    # Before the exec is confirmed, the engine turns any signal into SIGKILL.
    has_settled = await lifecycle.monitor.until_within(lifecycle.has_settled, _START_PATIENCE)
    if not has_settled and number not in ENDING:
        return
    # A terminal signals its whole foreground group, but hangs up on the session's leader alone.
    from_terminal = info.si_code == _SI_KERNEL and number not in (signal.SIGHUP, signal.SIGALRM)
    if (await witness.saw(number) or from_terminal) and group_of(lifecycle) == os.getpgrp():
        return
    send(lifecycle, number, to_tree=number in _FOR_THE_TREE)


def send(lifecycle: Lifecycle, number: int, *, to_tree: bool) -> None:
    with suppress(OSError):
        if to_tree or (pidfd := lifecycle.process.pidfd) is None:
            lifecycle.process.signal(number)
        else:
            pidfds.send_signal(pidfd, number)


def group_of(lifecycle: Lifecycle) -> int | None:
    try:
        return None if lifecycle.has_ended() else os.getpgid(lifecycle.process.pid)
    except ProcessLookupError:
        return None
