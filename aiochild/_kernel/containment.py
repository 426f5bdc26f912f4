"""What gets stopped with a child of our own. `remote.py` has the keeper's and the server's."""

from __future__ import annotations

import errno
import os
from typing import Any

from .native import ffi, lib
from .process import Containment
from .reaping import OwnChild


class Family(Containment):
    """The child alone, its process group, or everything that it started but daemons.

    `scope` is the `AC_CONTAIN_` that says which. native/proc/family.c does the work.
    """

    def __init__(self, child: OwnChild, scope: int) -> None:
        self._child = child
        self._family = ffi.new("struct ac_family *")
        pidfd = -1 if child.pidfd is None else child.pidfd.number
        lib.ac_family_open(self._family, child.pid, scope, pidfd, child.exit_fd.number)

    def _current(self) -> Any:
        """Other code may have reaped the child, or a finalizer closed its descriptor."""
        self._family.is_reaped = not self._child.holds_its_number()
        if self._child.exit_fd.number < 0:
            self._family.pidfd = self._family.anchor = -1
        return self._family

    def signal(self, number: int) -> None:
        self._check(-lib.ac_family_signal(self._current(), number))

    def signal_leader(self, number: int) -> None:
        self._check(self._child.signal(number))

    def _check(self, error: int) -> None:
        if error and error != errno.ESRCH:
            raise OSError(error, f"{os.strerror(error)} (cannot signal process {self._child.pid})")

    def is_empty(self) -> bool:
        return bool(lib.ac_family_is_empty(self._current()))

    def members(self) -> list[int]:
        return _pids(self._current())

    def close(self) -> None:
        lib.ac_family_close(self._family)


def members_of(leader: int, scope: int, *, keeper: int = 0, session: int = 0) -> list[int]:
    """The live members of a family that another process holds. It needs `fds.lock`."""
    family = ffi.new("struct ac_family *")
    lib.ac_family_open(family, leader, scope, -1, -1)
    family.keeper, family.session = keeper, session or leader
    return _pids(family)


def _pids(family: Any) -> list[int]:
    found = lib.ac_family_list(family)
    return [found.items[index].pid for index in range(found.count)]
