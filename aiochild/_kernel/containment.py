"""What gets stopped with a child of our own. `remote.py` has the keeper's and the server's."""

from __future__ import annotations

import errno
import os
import signal

from . import features, procfs
from .process import Containment
from .reaping import OwnChild
from .tether import Tether


class Single(Containment):
    """The child alone."""

    pins_leader = False  # The child stays unreaped until `is_empty` reaps it.

    def __init__(self, child: OwnChild, tether: Tether | None) -> None:
        self._child = child
        self._tether = tether

    def signal(self, number: int) -> None:
        self._check(self._child.signal(number))

    def signal_leader(self, number: int) -> None:
        self._check(self._child.signal(number))

    def _check(self, error: int) -> None:
        if error and error != errno.ESRCH:
            raise OSError(error, f"{os.strerror(error)} (cannot signal process {self._child.pid})")

    def is_empty(self) -> bool:
        return True

    def members(self) -> list[int]:
        return [] if self._child.has_exited else [self._child.pid]


class Group(Single):
    """The child's process group, reached through its pidfd."""

    _straggler: int | None = None

    def _signal_group(self, number: int) -> int:
        return self._child.signal_group(number)

    def signal(self, number: int) -> None:
        error = self._signal_group(number)
        if error or number == signal.SIGKILL:  # It may not have made its group yet, or left it.
            error = self._child.signal(number)
        self._check(error)

    def is_empty(self) -> bool:
        return self._child.signal_group(0) == errno.ESRCH or self._has_only_zombies()

    def _has_only_zombies(self) -> bool:
        self._straggler = procfs.live_member(self._child.pid, self._straggler)
        if self._straggler is None:
            self._signal_group(signal.SIGKILL)  # in case one slipped past the search
        return self._straggler is None

    def members(self) -> list[int]:
        return procfs.group_members(self._child.pid)


class PinnedGroup(Group):
    """A group on a kernel whose pidfds cannot reach one. Something else must pin its number.

    The tether can: the leader is then reaped, and one call shows the group empty. Without a
    tether the leader stays a zombie until the end, and only /proc can tell it from the others.
    """

    pins_leader = True
    _was_killed = False

    def _holding_tether(self) -> Tether | None:
        tether = self._tether
        return tether if tether and features.has_tether() and tether.keep() else None

    def _signal_group(self, number: int) -> int:
        error = self._child.signal_by_number(number, to_group=True)
        if self._child.is_reaped and number and (tether := self._holding_tether()):
            error = tether.signal(number)
        self._was_killed = self._was_killed or (number == signal.SIGKILL and not error)
        return error

    def is_empty(self) -> bool:
        child = self._child
        if self._holding_tether():
            child.wait()
        elif child.is_reaped:  # The number is not ours, so we can only wait for what we killed.
            if not self._was_killed:
                return True
        elif self._has_only_zombies() or self._straggler == 0:  # 0: there is no /proc to look in
            self._signal_group(signal.SIGKILL)
            child.wait()
        else:
            return False
        return not procfs.outlives_leader(child.pid) or self._has_only_zombies()
