"""What kills a child's group when we die or exec, and its process when its thread ends.

native/child/tether.c says how a tether works. Everything here needs `fds.lock`.
"""

from __future__ import annotations

import threading
import weakref

from . import fds
from .native import lib
from .process import Process

_tied: dict[Tether, None] = {}
_kept: set[Tether] = set()


class Tether:
    """Its process holds it until the end, so its descriptors need no finalizer."""

    __slots__ = ("_ends",)

    def __init__(self, *ends: int) -> None:
        self._ends = ends
        _tied[self] = None

    def keep(self) -> bool:
        """From now on it does not give way. Returns False if it already has."""
        if self._ends:
            _kept.add(self)
        return bool(self._ends)

    def signal(self, number: int) -> int:
        """Returns an errno, or 0."""
        error: int = -lib.ac_tether_signal(*self._ends, number)
        return error

    def untie(self) -> None:
        if self._ends:
            lib.ac_tether_disarm(*self._ends)
            self.pull()

    def pull(self) -> None:
        """Closes it. That kills whatever is still tied, unless this is a forked copy."""
        ends, self._ends = self._ends, ()
        if ends:
            del _tied[self]
            _kept.discard(self)
            lib.ac_tether_pull(*ends)


def _forget() -> None:
    for tether in list(_tied):
        tether.pull()


def give_one_up() -> bool:
    """The oldest go last: they are the likeliest to belong to what runs for long."""
    for tether in reversed(_tied):
        if tether not in _kept:
            tether.untie()
            return True
    return False


fds.after_fork.append(_forget)
fds.dispensers["tethers"] = give_one_up


class _ThreadTether:
    def __init__(self) -> None:
        self.processes: weakref.WeakSet[Process] = weakref.WeakSet()

    def __del__(self) -> None:
        for process in list(self.processes):
            process.kill()


_local = threading.local()


def tie_to_thread(process: Process) -> None:
    """For a child whose parent-death signal follows some other thread or process."""
    if not hasattr(_local, "tether"):
        _local.tether = _ThreadTether()
    _local.tether.processes.add(process)
