"""Tells a signal that was sent to our process group from one that was sent to us alone.

The kernel does not say. But `kill %1` has already reached a command that shares the group,
and `kill PID` has not. So a shell sits in the group and reports what it catches.
"""

from __future__ import annotations

import asyncio
from collections.abc import Iterable
from contextlib import suppress

import anyio

from .._api.child import Child
from .._api.spawn import spawn
from .._io.routes import DEVNULL, PIPE
from .._model.command import shell

# A caught signal interrupts `read`, and its trap runs before the next command does.
_SCRIPT = (
    'for n do trap "echo $n; caught=1" $n; done; '
    'while caught=; do if read line; then echo .; elif [ -z "$caught" ]; then exit; fi; done'
)
_PATIENCE = 1.0


class Witness:
    """Until it is started, or if it fails, it has seen nothing."""

    _child: Child | None = None

    def __init__(self) -> None:
        self._caught: set[int] = set()

    async def start(self, signals: Iterable[int]) -> None:
        command = shell(_SCRIPT, *(f"{number:d}" for number in signals), contain="process", env={})
        with suppress(OSError):
            self._child = await spawn(command, stdin=PIPE, stdout=PIPE, stderr=DEVNULL)
        await self._catch_up()  # Its traps are then set.

    async def saw(self, number: int) -> bool:
        """Whether it has caught this signal since we last asked."""
        await self._catch_up()
        seen = number in self._caught
        self._caught.discard(number)
        return seen

    async def _catch_up(self) -> None:
        if (child := self._child) is None:
            return
        assert child.stdin is not None and child.stdout is not None
        with suppress(TimeoutError, anyio.BrokenResourceError, anyio.IncompleteRead):
            async with asyncio.timeout(_PATIENCE):
                await child.stdin.send(b"\n")
                self._caught.update(map(int, (await child.stdout.receive_until(b".")).split()))

    async def aclose(self) -> None:
        if (child := self._child) is not None:
            self._child = None
            child.kill()
            await child.aclose()
