"""What kills a child and its family when we die or exec, or when the child's thread ends.

Three things do, since none reaches everything:

- The parent-death signal kills the child alone. The child asks for it itself.
- A tether has the kernel kill the child's process group. native/child/tether.c says how. It is
  nearly free, but it takes two descriptors, misses the other groups of the child's session, and
  reaches another user's processes only if we are the machine's real root.
- The watchdog, a helper process, kills whole families. It takes the same few descriptors however
  many children it watches, but it is slow to start. So it is enlisted only for a child that lacks
  a tether which can reach it, or that has run for a while. It ends with the last of those.

Everything here needs `fds.lock`.
"""

from __future__ import annotations

import os
import sys
import threading
import weakref
from collections.abc import Callable

from .._model.command import Command
from . import fds, features
from .native import lib, pack
from .plan import Plan
from .process import Process


class Watchdog:
    """Our side of native/keeper/watchdog.c. `launch` starts a child of this process."""

    def __init__(self, launch: Callable[[Plan], Process]) -> None:
        self._launch = launch
        self._wards: dict[Tether, None] = {}
        self._process: Process | None = None
        self._pipe: fds.Fd | None = None
        self._dismissed: list[Process] = []
        fds.after_fork.append(self._forget)

    @property
    def is_running(self) -> bool:
        return self._process is not None

    def enlist(self, tether: Tether) -> None:
        """If no watchdog can be started now, the next call tries again."""
        is_new = tether not in self._wards
        self._wards[tether] = None
        if not self.is_running or (is_new and not self._tell(tether)):
            self._start()

    def release(self, tether: Tether) -> None:
        if tether in self._wards:
            del self._wards[tether]
            if not self._wards:
                self._dismiss()
            elif self.is_running and not self._tell(tether, is_released=True):
                self._start()

    def reap_dismissed(self) -> None:
        """Waits the moment that a killed watchdog takes to end. Do not hold `fds.lock`."""
        if self._dismissed:
            with fds.lock:
                dismissed, self._dismissed = self._dismissed, []
            for process in dismissed:
                process.abandon()

    def _tell(self, tether: Tether, is_released: bool = False) -> bool:
        """False if the watchdog was killed, or is so far behind that it must be replaced."""
        news = pack("ac_ward", pid=tether.pid, contain=tether.scope, is_released=is_released)
        try:
            return self._pipe is not None and fds.write(self._pipe.number, news) > 0
        except OSError:
            return False

    def _start(self) -> None:
        self._dismiss()
        plan = Plan(Command(["aiochild-keeper"], env={}, die_with_parent=False))
        plan.need_keeper("die_with_parent")
        plan.flags |= lib.AC_KEPT | lib.AC_WATCHDOG
        untold: list[Tether] = []
        try:
            theirs, self._pipe = fds.pipe(False)
            plan.hand(theirs, lib.AC_CHANNEL)
            os.set_blocking(self._pipe.number, False)
            # First, in case we are killed as it starts. The pipe has room for some thousands.
            untold = [tether for tether in list(self._wards) if not self._tell(tether)]
            self._process = self._launch(plan)
        except OSError:
            self._dismiss()
        finally:
            plan.close_handed()
        for tether in untold:
            self._tell(tether)

    def _dismiss(self) -> None:
        """Kills it before closing the pipe, whose end it would take for our death."""
        process, pipe, self._process, self._pipe = self._process, self._pipe, None, None
        if process is not None:
            process.kill()
            self._dismissed.append(process)
        if pipe is not None:
            pipe.close()

    def _forget(self) -> None:
        self._wards.clear()
        self._dismissed.clear()
        self._process = self._pipe = None


_MOST_AT_ONCE = 4  # of the tethers that give way, so that the watchdog can start

_with_pipes: dict[Tether, None] = {}  # oldest first


class Tether:
    """Ties one child to our life. Its process holds it until the end, so it needs no finalizer.

    `ends` are the tether's pipe, or none if descriptors were short.
    """

    def __init__(self, pid: int, scope: int, ends: tuple[int, ...], watchdog: Watchdog) -> None:
        self.pid = pid
        self.scope = scope
        self._ends = ends
        self._watchdog = watchdog
        if ends:
            _with_pipes[self] = None

    def enlist_watchdog(self) -> None:
        self._watchdog.enlist(self)

    def untie(self) -> None:
        """Lets the child outlive us."""
        self._close(disarm=True)
        self._watchdog.release(self)

    def pull(self) -> None:
        """Closes the tether, which kills whatever is still in the child's group."""
        self._close(disarm=False)
        self._watchdog.release(self)

    def _close(self, *, disarm: bool) -> None:
        ends, self._ends = self._ends, ()
        if ends:
            del _with_pipes[self]
            lib.ac_tether_close(*ends, disarm)


def give_one_up() -> bool:
    """Frees a tether's descriptors, and leaves its child to the watchdog. False if there is none.

    The oldest go last: they are the likeliest to belong to what runs for long.
    """
    gave_way = False
    for tether in list(_with_pipes)[: -_MOST_AT_ONCE - 1 : -1]:
        gave_way = True
        tether._close(disarm=True)
        tether.enlist_watchdog()
        if tether._watchdog.is_running:  # Otherwise it may need more room to start.
            break
    return gave_way


def _forget() -> None:
    for tether in list(_with_pipes):
        tether._close(disarm=False)  # The original's copies stay open, so nothing fires.


fds.after_fork.append(_forget)
fds.room_makers.insert(0, give_one_up)  # before the lanes, since the watchdog takes their place


def can_reach(uid: int | None) -> bool:
    """Whether a tether would kill a child that changes to this user, or to none.

    Root in a user namespace may signal other users, but its tethers may not.
    """
    if not features.has_tether():
        return False
    if uid is None or uid == os.geteuid():
        return True
    try:
        with fds.opening(), open("/proc/self/uid_map", "rb") as file:
            return os.geteuid() == 0 and file.read().split() == [b"0", b"0", b"4294967295"]
    except OSError:  # There is no /proc, or this kernel has no user namespaces.
        return os.geteuid() == 0


class _ThreadTether:
    def __init__(self) -> None:
        self.processes: weakref.WeakSet[Process] = weakref.WeakSet()

    def __del__(self, is_finalizing: Callable[[], bool] = sys.is_finalizing) -> None:
        if is_finalizing():  # Modules may be gone, and our exit kills the children anyway.
            return
        for process in list(self.processes):
            process.kill()


_local = threading.local()


def tie_to_thread(process: Process) -> None:
    """For a child whose parent-death signal follows some other thread or process."""
    if not hasattr(_local, "tether"):
        _local.tether = _ThreadTether()
    _local.tether.processes.add(process)
