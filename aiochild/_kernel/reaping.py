"""Reaping and signalling a child of this very process. This is the only place that does."""

from __future__ import annotations

import errno
import os
from typing import Any

from .._model.status import ExitStatus, Usage, from_wait_status
from . import fds
from .native import ffi, lib
from .process import read_usage

_EXIT = ffi.typeof("struct ac_exit *")


class OwnChild:
    """`exit_fd` is its pidfd, or on the vfork backend an eventfd that `waiter` writes.

    Every method needs `fds.lock`.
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

    def signal(self, number: int) -> int:
        """Signals the child alone. Returns an errno, or 0."""
        if self.has_exited:
            return 0
        if self.pidfd is not None:
            error: int = -lib.ac_pidfd_signal(self.pidfd.number, number, False)
            if error in (0, errno.ESRCH):
                return error
        try:
            if self.holds_its_number():
                os.kill(self.pid, number)
        except OSError as refusal:
            return refusal.errno or errno.EPERM
        return 0
