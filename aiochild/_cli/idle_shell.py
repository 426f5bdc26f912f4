"""Tells a signal that was sent to our process group from one that was sent to us alone.

The kernel does not say. But `kill %1` has already reached a command that shares the group,
and `kill PID` has not. So an idle shell sits in the group and reports what it catches.
"""

from __future__ import annotations

import os
from collections.abc import Iterable
from contextlib import suppress

from .._engine.shutdown import shut_down
from .._engine.start import Started, start
from .._io.routes import DEVNULL, Routes
from .._loops.scope import Scope
from .._model.command import shell

# A caught signal interrupts `read`, and its trap runs before the next command does.
_SCRIPT = (
    'for n do trap "echo $n; caught=1" $n; done; '
    'while caught=; do if read line; then echo .; elif [ -z "$caught" ]; then exit; fi; done'
)
_PATIENCE = 1.0


class IdleShell:
    """Until it is started, or if it fails, it has caught nothing."""

    _child: Started | None = None

    def __init__(self, scope: Scope) -> None:
        self._scope = scope
        self._caught: set[int] = set()

    async def start(self, signals: Iterable[int]) -> None:
        numbers = [f"{number:d}" for number in signals]
        command = shell(_SCRIPT, *numbers, contain="process", env={}, grace=0)
        (stdin, self._questions), (self._answers, stdout) = os.pipe(), os.pipe()
        with suppress(OSError):
            self._child = await start(self._scope, command, Routes(stdin, stdout, DEVNULL))
            self._child.stdio.leave_terminal_alone()
        os.close(stdin)
        os.close(stdout)
        await self._catch_up()  # Its traps are then set.

    async def has_caught(self, number: int) -> bool:
        """Since we last asked."""
        await self._catch_up()
        seen = number in self._caught
        self._caught.discard(number)
        return seen

    async def _catch_up(self) -> None:
        if self._child is None:
            return
        answer = b""
        with suppress(BrokenPipeError):
            os.write(self._questions, b"\n")
            while b"." not in answer:
                is_ready = await self._scope.until_ready(self._answers, timeout=_PATIENCE)
                if not is_ready or not (more := os.read(self._answers, 4096)):
                    break
                answer += more
        self._caught.update(map(int, answer.replace(b".", b"").split()))

    async def aclose(self) -> None:
        if (child := self._child) is not None:
            self._child = None
            await shut_down(self._scope, [child])
