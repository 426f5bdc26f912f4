"""Keeps the CPU out of deep sleep while it waits for a child that should be over in a moment.

A CPU that idles for long loses its caches: under KVM, after 200 µs. Python then runs several
times as slowly for a while, which costs more than a few empty wake-ups do. That pays only for
the briefest commands, so we tick only if the last child that ran alone was one.
"""

from __future__ import annotations

import os
import threading
import time
import weakref

from .._kernel import fds
from .monitor import Monitor

PERIOD = 180e-6
BRIEF = 1.2e-3

_last_was_brief = False
_ticking: dict[int, weakref.ref[Ticker]] = {}  # by descriptor


class Ticker:
    """For a child that is alone on its loop. It needs `fds.lock` to begin."""

    def __init__(self, monitor: Monitor) -> None:
        self._loop = monitor.loop
        self._until = time.monotonic() + BRIEF
        self._fd: fds.Fd | None = None
        if _last_was_brief:
            try:
                self._fd = fds.timer(PERIOD)
                self._number, self._thread = self._fd.number, threading.get_ident()
                self._loop.watch(self._number, self._tick, monitor)
                _ticking[self._number] = weakref.ref(self)
            except OSError:  # The child does as well without.
                self.end()

    def _tick(self) -> None:
        if time.monotonic() > self._until:
            self.end()
            return
        try:
            os.read(self._number, 8)  # This sets it going again.
        except BlockingIOError:
            pass

    def end(self) -> None:
        """It can be called again. The last call, when the child is over, gives the verdict."""
        global _last_was_brief
        _last_was_brief = time.monotonic() <= self._until
        fd, self._fd = self._fd, None
        if fd is not None:
            _ticking.pop(self._number, None)
            self._loop.unwatch(self._number)
            fd.close()


def _give_way() -> bool:
    """Only a loop's own thread may change what it watches."""
    for entry in list(_ticking.values()):
        if (ticker := entry()) is not None and ticker._thread == threading.get_ident():
            ticker.end()
            return True
    return False


fds.dispensers["ticker"] = _give_way
fds.after_fork.append(_ticking.clear)
