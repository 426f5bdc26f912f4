"""What kills a child's group when we die or exec, and its process when its thread ends.

native/child/tether.c says how a tether works. Everything here needs `fds.lock`.
"""

from __future__ import annotations

import threading
import weakref

from . import fds
from .native import lib
from .process import Process

_dispensable: dict[Tether, None] = {}
fds.after_fork.append(_dispensable.clear)


class Tether:
    __slots__ = ("_read_end", "_write_end")

    def __init__(self, read_end: int, write_end: int) -> None:
        self._read_end, self._write_end = fds.Fd(read_end), fds.Fd(write_end)
        _dispensable[self] = None

    def keep(self) -> bool:
        """From now on it does not give way. Returns False if it already has."""
        _dispensable.pop(self, None)
        return self._read_end.number >= 0

    def signal(self, number: int) -> int:
        """Returns an errno, or 0."""
        error: int = -lib.ac_tether_signal(self._read_end.number, self._write_end.number, number)
        return error

    def untie(self) -> None:
        lib.ac_tether_disarm(self._read_end.number, self._write_end.number)
        self.pull()

    def pull(self) -> None:
        """Closes it, which kills whatever is still tied."""
        _dispensable.pop(self, None)
        self._read_end.close()
        self._write_end.close()


def give_one_up() -> bool:
    """The oldest go last: they are the likeliest to belong to what runs for long."""
    if not _dispensable:
        return False
    next(reversed(_dispensable)).untie()
    return True


fds.dispensers.insert(0, give_one_up)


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
