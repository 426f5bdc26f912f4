"""Reaping and signalling a child of this very process, and what is stopped with it.

`remote.py` does the same for a child that a keeper or a fork server reaps. Everything here needs
`fds.lock`.
"""

from __future__ import annotations

import errno
import os
from typing import Any

from .._model.status import ExitStatus, Usage, from_wait_status
from . import fds
from .native import ffi, lib
from .process import Containment, read_usage

_EXIT = ffi.typeof("struct ac_exit *")


class OwnChild:
    """Only this class reaps.

    `exit_fd` is the child's pidfd, or on the vfork backend an eventfd that `waiter` writes.
    """

    def __init__(self, pid: int, exit_fd: fds.Fd, waiter: Any) -> None:
        self.pid = pid
        self.exit_fd = exit_fd
        self.pidfd = exit_fd if waiter is None else None
        self._waiter = waiter
        self.has_exited = False
        self.is_reaped = False  # By anyone. From then on the number may be a stranger's.
        self.status: ExitStatus | None = None  # None after the exit, if other code reaped it.
        self.usage: Usage | None = None

    def wait(self) -> bool:
        """Reaps the child if it has exited, and returns whether it has."""
        if self._waiter is not None and not lib.ac_waiter_finished(self._waiter):
            return False
        if not self.is_reaped:
            record = ffi.new(_EXIT)
            result = self._waitid(False, record)
            if result == 0:
                return False
            if result < 0 and result != -errno.ECHILD and not fds.is_ready(self.exit_fd.number):
                return False  # waitid has been filtered since the probe
            self.is_reaped = True
            if result > 0:
                self.status, self.usage = from_wait_status(record.status), read_usage(record)
                self.has_exited = True
        if not self.has_exited:
            status = lib.ac_exit_info(-1 if self.pidfd is None else self.pidfd.number)
            if status == -errno.EAGAIN:
                return False
            self.status = from_wait_status(status) if status >= 0 else None
            self.has_exited = True
        if self._waiter is not None:
            waiter, self._waiter = self._waiter, None
            lib.ac_waiter_join(waiter)
        return True

    def _waitid(self, leave_unreaped: bool, record: Any) -> int:
        if self.pidfd is None:
            pidfd, has_exited = -1, self._waiter is None or lib.ac_waiter_finished(self._waiter)
        else:
            pidfd, has_exited = self.pidfd.number, False
        result: int = lib.ac_wait(pidfd, self.pid, leave_unreaped, record)
        # If that number still runs, it has gone to another child of the host's.
        return -errno.ECHILD if has_exited and result == 0 else result

    def holds_its_number(self) -> bool:
        """Whether the child is unreaped, so that no stranger can have its pid."""
        self.is_reaped = self.is_reaped or self._waitid(True, ffi.new(_EXIT)) == -errno.ECHILD
        return not self.is_reaped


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

    def signal(self, number: int, whom: int) -> None:
        if (error := -lib.ac_family_signal(self._current(), number, whom)) > 0:
            raise OSError(error, f"{os.strerror(error)} (cannot signal process {self._child.pid})")

    def is_empty(self) -> bool:
        return bool(lib.ac_family_is_empty(self._current()))

    def members(self) -> list[int]:
        return _pids(self._current())

    def close(self) -> None:
        lib.ac_family_close(self._family)


def members_of(leader: int, scope: int, *, session: int, keeper: int = 0) -> list[int]:
    """The live members of a family that another process holds.

    `session` is the one that the leader began in. Its number is 0 if it is led from outside our
    PID namespace, or was inherited from the kernel.
    """
    family = ffi.new("struct ac_family *")
    lib.ac_family_open(family, leader, scope, -1, -1)
    family.keeper, family.session = keeper, session
    return _pids(family)


def _pids(family: Any) -> list[int]:
    found = lib.ac_family_list(family)
    return [found.items[index].pid for index in range(found.count)]
