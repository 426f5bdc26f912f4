"""Our own signals, for a task to wait for."""

from __future__ import annotations

import signal
from collections.abc import Collection

from .._kernel import fds
from .._loops.scope import Scope


class Inbox:
    """Takes the signals for good. It blocks them, as a handler is not told the sender."""

    def __init__(self, scope: Scope, wanted: Collection[int]) -> None:
        self._scope = scope
        self._wanted = wanted
        self.original_mask = signal.pthread_sigmask(signal.SIG_BLOCK, wanted)
        self._pending = fds.pending_signals(wanted)

    async def get(self, timeout: float | None = None) -> signal.struct_siginfo | None:
        await self._scope.until_ready(self._pending.number, timeout=timeout)
        return signal.sigtimedwait(self._wanted, 0)
