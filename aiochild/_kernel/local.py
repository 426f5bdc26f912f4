"""A child of this very process. This is the only place that reaps."""

from __future__ import annotations

import errno
import os
import signal
from typing import Any

from .._status import from_wait_status
from . import fds, groups, lanes
from .blocks import Loan
from .failure import explain, read_report
from .native import ffi, lib
from .plan import Plan
from .process import Process

_FOREIGN_REAP = (
    "lost its exit status: other code in this process reaped it "
    "(waitpid(-1), or SIGCHLD is ignored), and this kernel keeps no copy"
)

# Held, so that a collector that takes a whole loop cannot close their descriptors first.
_running: set[LocalProcess] = set()
fds.after_fork.append(_running.clear)


class LocalProcess(Process):
    """`exit_fd` is its pidfd, or on the vfork backend an eventfd that `waiter` writes.

    Where the kernel cannot signal a group through a pidfd, the leader stays unreaped
    until the group has ended. That pins the group's number, and makes us `blind`.
    """

    _reaped = False  # By anyone. From then on the number may be a stranger's.
    _group_ended = False
    _straggler: int | None = None

    def __init__(
        self,
        plan: Plan,
        pid: int,
        exit_fd: fds.Fd,
        waiter: Any,
        loan: Loan,
        report_fd: fds.Fd | None,
        *,
        leads_group: bool,
        pinned: bool,
    ) -> None:
        super().__init__()
        self.pid = pid
        self.pidfd = exit_fd if waiter is None else None
        self.blind = self._pinned = pinned
        self._plan: Plan | None = plan
        self._exit_fd = exit_fd
        self._waiter = waiter
        self._loan = loan
        self._report_fd = report_fd
        self._leads_group = leads_group
        _running.add(self)
        lanes.note_children(len(_running))

    def waits_on(self) -> tuple[int, ...]:
        if self.exited:
            return ()
        if self._plan is None or self._report_fd is None:
            return (self._exit_fd.number,)
        return (self._exit_fd.number, self._report_fd.number)

    def poll(self) -> bool:
        with fds.lock:
            if self.exited or (self._exit_fd.number < 0 and self.owner != os.getpid()):
                return False
            self._wait(leave_unreaped=self._pinned)
            if self.exited:
                self._loan.has_ended(child_is_dead=True)
                _running.discard(self)
                lanes.note_children(len(_running))
            return (self._plan is not None and self._confirm(self._plan)) or self.exited

    def tidy(self) -> None:
        if self._plan is None and self._report_fd is not None:
            self._report_fd.close()

    def _confirm(self, plan: Plan) -> bool:
        """Finds out whether the exec is behind it, and how that went."""
        left_our_memory = self._loan.has_ended()
        report = self._loan.report
        if report is None and self._report_fd is not None and self._report_fd.number >= 0:
            record = ffi.new("struct ac_report *")
            try:
                if os.readv(self._report_fd.number, [ffi.buffer(record)]):
                    report = read_report(record)
                elif self._loan.lane is not None:
                    return False  # The host closed the lane, and the pipe's end with it.
            except BlockingIOError:
                if not self.exited:
                    return False
        elif not left_our_memory:
            return False
        self._plan = None
        if report is None:
            self.started = True
        else:
            self.failure = explain(report, plan)
            self.failed_step = report.step
        return True

    def _wait(self, *, leave_unreaped: bool) -> None:
        if self._waiter is not None and not lib.ac_waiter_finished(self._waiter):
            return
        if not self._reaped:
            record = ffi.new("struct ac_exit *")
            result = self._waitid(leave_unreaped, record)
            if result == 0:
                return
            if result < 0 and result != -errno.ECHILD and not fds.is_readable(self._exit_fd.number):
                return  # waitid has been filtered since the probe
            self._reaped = result < 0 or not leave_unreaped
            if result > 0 and not self.exited:
                self._record_exit(record)
        if not self.exited:
            status = lib.ac_exit_info(-1 if self.pidfd is None else self.pidfd.number)
            if status == -errno.EAGAIN:
                return
            if status >= 0:
                self.status = from_wait_status(status)
            else:
                self.trouble = _FOREIGN_REAP
            self.exited = True
        if self._waiter is not None:
            waiter, self._waiter = self._waiter, None
            lib.ac_waiter_join(waiter)

    def _waitid(self, leave_unreaped: bool, record: Any) -> int:
        if self.pidfd is None:
            pidfd, has_exited = -1, self._waiter is None or lib.ac_waiter_finished(self._waiter)
        else:
            pidfd, has_exited = self.pidfd.number, False
        result: int = lib.ac_wait(pidfd, self.pid, leave_unreaped, record)
        # If that number still runs, it has gone to another child of the host's.
        return -errno.ECHILD if has_exited and result == 0 else result

    def _signal(self, number: int) -> None:
        if self._exit_fd.number < 0 and self._reaped:
            return
        if self._plan is not None:
            self._confirm(self._plan)
        if not self.started:
            # Before Linux 5.16, a core dump takes with it all who share the memory.
            number = number and signal.SIGKILL
        error = self._signal_group(number) if self._leads_group else errno.ESRCH
        # The child may not have made its group yet, or may have left it.
        if error or number == signal.SIGKILL:
            error = self._signal_child(number)
        if error and error != errno.ESRCH:
            raise OSError(error, f"{os.strerror(error)} (cannot signal process {self.pid})")

    def _signal_child(self, number: int) -> int:
        if self.exited:
            return 0
        if self.pidfd is not None:
            error: int = -lib.ac_pidfd_signal(self.pidfd.number, number, False)
            if error in (0, errno.ESRCH):
                return error
        return self._signal_by_number(self.pid, number)

    def _signal_group(self, number: int) -> int:
        if self.pidfd is not None and not self._pinned:
            error: int = -lib.ac_pidfd_signal(self.pidfd.number, number, True)
            if error in (0, errno.ESRCH) or self._reaped:
                return error
        return self._signal_by_number(-self.pid, number)

    def _signal_by_number(self, target: int, number: int) -> int:
        """Only while the child is unreaped, and so still holds that number."""
        if self._reaped or self._waitid(True, ffi.new("struct ac_exit *")) < 0:
            self._reaped = True
            return errno.ESRCH
        try:
            os.kill(target, number)
        except OSError as error:
            return error.errno or errno.EPERM
        return 0

    def is_over(self) -> bool:
        if not self._leads_group or not self.started:
            self.end_group()
            return True
        if self._pinned and self._reaped:
            # Its number is no longer ours, so we can only wait for what we have killed.
            if not self._group_ended or not _group_exists(self.pid):
                return True
        elif self._pinned:
            if not groups.may_have_members(self.pid, self.born):
                self.end_group()
                return self.is_over()
        elif self._signal_group(0) == errno.ESRCH:
            return True
        self._straggler = groups.live_member(self.pid, self._straggler)
        if self._straggler is None:
            self.end_group()  # in case one slipped past the search
            return True
        if self._straggler == 0 and self.blind:
            self.end_group()  # With no /proc to look in, only the reap can show it empty.
        return False

    def end_group(self) -> None:
        with fds.lock:
            if self._leads_group and not self._group_ended:
                self._group_ended = self._signal_group(signal.SIGKILL) == 0
            self.blind = False
            if not self._reaped:
                self._wait(leave_unreaped=False)

    def close(self) -> None:
        with fds.lock:
            self._exit_fd.close()
            if self._report_fd is not None:
                self._report_fd.close()


def _group_exists(group: int) -> bool:
    try:
        os.getpriority(os.PRIO_PGRP, group)  # Unlike signal 0, this cannot touch a stranger.
    except OSError:
        return False
    return True
