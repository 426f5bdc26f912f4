"""For --idle-timeout: lets the engine see the command's output, which passes unchanged."""

from __future__ import annotations

import math
import os
import select
from collections.abc import Callable

from .._io.routes import INHERIT, Route, Routes, as_tee
from .._io.routes import STDOUT as JOINED
from .._loops.reactor import Timer
from .._loops.scope import Scope
from .output import STDERR, STDOUT, has_room, is_closed, streams_are_joined


class Activity:
    """Chooses the command's `routes`, and reports its writes to a terminal.

    A pipe or a file is copied by the engine, which then sees the output itself. A terminal must
    stay the command's own, so this class watches it, as one more output for `Deadlines`.
    """

    on_output: Callable[[], object] | None = None
    routes = Routes(INHERIT, INHERIT, INHERIT)

    _timer: Timer | None = None

    def __init__(self, scope: Scope, idle_timeout: float) -> None:
        self._scope = scope
        self._interval = min(max(idle_timeout / 10, 0.001), 1.0)
        self._terminals: list[int] = []
        self._writes = select.epoll()
        if idle_timeout < math.inf:
            output = self._route(STDOUT)
            # One pipe for both keeps their order.
            errors = JOINED if output and streams_are_joined() else self._route(STDERR)
            self.routes = Routes(INHERIT, output, errors)
        if self._terminals:
            self._poll_terminals()

    def _route(self, fd: int) -> Route:
        if is_closed(fd):
            return INHERIT
        if not os.isatty(fd):
            return as_tee(fd, INHERIT)
        # The kernel wakes a terminal's other writers after each write, which edge-triggered
        # epoll reports though the terminal was writable all along.
        self._writes.register(fd, select.EPOLLOUT | select.EPOLLET)
        self._terminals.append(fd)
        return INHERIT

    def _poll_terminals(self) -> None:
        if not self.is_silent():
            self.note()
        self._timer = self._scope.loop.later(self._interval, self._poll_terminals, self._scope)

    def is_silent(self) -> bool:
        """False after a write, and while a terminal is too full to take one."""
        return not self._writes.poll(0) and all(map(has_room, self._terminals))

    def note(self) -> None:
        if self.on_output is not None:
            self.on_output()

    def close(self) -> None:
        if self._timer is not None:
            self._timer.cancel()
        self._writes.close()
