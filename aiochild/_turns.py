"""Spreads a burst of spawns over several turns of the loop, so that it stays responsive.

Without this, gathering a thousand commands would start them all before the loop next
looked at a timer or a socket.
"""

from __future__ import annotations

import threading
from collections import deque

from ._loops import Flag, Loop

_PER_TURN = 3


class _Queue:
    def __init__(self, loop: Loop) -> None:
        self.loop = loop
        self.waiting: deque[Flag] = deque()

    def admit(self) -> None:
        for _ in range(min(_PER_TURN, len(self.waiting))):
            self.waiting.popleft().set()
        if self.waiting:
            self.loop.call_later(0, self.admit)
        elif this_thread.queue is self:
            this_thread.queue, this_thread.spawns = None, 0


class _State(threading.local):
    spawns = 0  # since the loop was last seen to poll
    queue: _Queue | None = None


this_thread = _State()


def must_wait() -> bool:
    this_thread.spawns += 1
    return this_thread.spawns > _PER_TURN or this_thread.queue is not None


async def wait(loop: Loop) -> None:
    queue = this_thread.queue
    if queue is None or queue.loop.native is not loop.native:
        queue = this_thread.queue = _Queue(loop)
        loop.call_later(0, queue.admit)
    queue.waiting.append(turn := Flag(loop))
    await turn.wait()
