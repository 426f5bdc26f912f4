"""Starts a child of this very process, on the best backend that works."""

from __future__ import annotations

import os
import time
from typing import Any

from . import blocks, fds, features, lanes, tether
from .containment import Family, OwnChild
from .failure import read_report
from .native import ffi, lib
from .plan import Plan
from .process import EMPTY, EXITED, FAILED, RUNNING, STARTING, Process

_BACKENDS = {"clone3": lib.AC_CLONE3, "clone": lib.AC_CLONE, "vfork": lib.AC_VFORK}

_WATCHED_AFTER = 1.0  # A child that has run for this many seconds is worth a watchdog.

# Held, so that a collector that takes a whole loop cannot close their descriptors first.
_live: set[LocalProcess] = set()
fds.after_fork.append(_live.clear)


def start(plan: Plan) -> LocalProcess:
    """Returns just after the clone, long before the exec. It needs `fds.lock`."""
    blocks.reclaim_all()
    while True:
        backend = features.current_backend()
        with fds.opening():
            if (process := _launch_on(backend, plan)) is not None:
                return process
        features.give_up_on(backend)


def _start_watchdog(plan: Plan) -> LocalProcess:
    blocks.await_closing()  # for the child before it, which is about to be no longer the newest
    process = start(plan)
    blocks.await_closing()
    return process


_watchdog = tether.Watchdog(_start_watchdog)


class Burst:
    """While it lasts, more children are known to be coming."""

    def __init__(self) -> None:
        lanes.bursts.add(id(self))

    def end(self) -> None:
        with fds.lock:
            lanes.bursts.discard(id(self))
            if len(_live) <= 1 and not lanes.bursts:
                lanes.close_spare()

    __del__ = end


def _launch_on(backend: features.Backend, plan: Plan) -> LocalProcess | None:
    """Returns None if the kernel refuses this backend."""
    has_pidfd = backend != "vfork"
    if has_pidfd and not features.block_shows_exec():
        plan.confirm_exec()
    if plan.flags & lib.AC_TETHER:
        features.has_tether()  # Its probe takes a moment, in which the child should not be running.
    block = blocks.Block(plan)
    process: LocalProcess | None = None
    result: Any = None
    try:
        lane = block.lane = lanes.take(len(_live)) if has_pidfd else None
        ends = ffi.NULL if lane is None else lane.ends
        result = lib.ac_launch(block.memory, _BACKENDS[backend], ends)
    finally:
        # The block knows whether there is a child, even if a signal handler has just raised.
        was_refused = block.memory.refused
        if not block.memory.pid:
            block.reclaim()
        else:
            process = LocalProcess(plan, block)
            if result is None:
                process.abandon()
    if process is None:
        if not was_refused:
            fds.checked(result)
        return None
    try:
        process.secure(plan)
    except BaseException:
        process.abandon()
        raise
    if not has_pidfd and plan.flags & lib.AC_TETHER and not plan.flags & lib.AC_KEPT:
        tether.tie_to_thread(process)
    return process


class LocalProcess(Process):
    containment: Family

    def __init__(self, plan: Plan, block: blocks.Block) -> None:
        launched = block.memory
        waiter = launched.waiter if launched.pidfd < 0 else None
        self._child = OwnChild(launched.pid, fds.Fd(launched.exit_fd), waiter)
        super().__init__(launched.pid, self._child.pidfd)
        *self.pipes, self._report_fd = block.take_pipes()
        scope = lib.AC_CONTAIN_PROCESS if plan.flags & lib.AC_KEPT else plan.scope
        self.containment = Family(self._child, scope)
        self._tether = None
        self._lacks_pipe = launched.tether[0] < 0
        if plan.flags & lib.AC_TETHER and not plan.flags & lib.AC_KEPT:
            ends = () if self._lacks_pipe else tuple(launched.tether)
            self._tether = tether.Tether(self.pid, scope, ends, _watchdog)
        self._began = time.monotonic()
        self._plan: Plan | None = plan  # until we know how the exec went
        self._block = block
        _live.add(self)

    def secure(self, plan: Plan) -> None:
        """Enlists the watchdog: now if the child's tether is no use, and otherwise later."""
        if self._tether is None:
            return
        if self._lacks_pipe or not tether.can_reach(plan.uid):
            self._tether.enlist_watchdog()
        else:
            self.poll_after = _WATCHED_AFTER
        if self._lacks_pipe:
            tether.give_one_up()  # Make room before anybody runs into the limit.

    def waits_on(self) -> tuple[int, ...]:
        if self.state >= EXITED:
            return ()
        if self._plan is None or self._report_fd is None:
            return (self._child.exit_fd.number,)
        return (self._child.exit_fd.number, self._report_fd.number)

    def poll(self) -> bool:
        with fds.lock:
            child, before = self._child, self.state
            if before >= EMPTY or (child.exit_fd.number < 0 and self.owner != os.getpid()):
                return False
            has_exited = before is EXITED or child.wait()
            news = self._plan is not None and self._confirm(self._plan, has_exited)
            if has_exited:
                self.status, self.usage = child.status, child.usage
                self.loss = "reaped" if child.status is None else None
                self.state = EXITED
                if self.containment.is_empty():
                    self._end()
            # A loop's timer may be a little early.
            if self._tether and 0 < 0.9 * self.poll_after < time.monotonic() - self._began:
                self.poll_after = 0
                self._tether.enlist_watchdog()
        if self.state >= EMPTY:
            _watchdog.reap_dismissed()
        return news or self.state is not before

    def _confirm(self, plan: Plan, has_exited: bool) -> bool:
        """Finds out whether the exec is behind it, and how that went."""
        block = self._block
        left_our_memory = block.reclaim(has_exited)
        report = block.report
        if report is None and self._report_fd is not None and self._report_fd.number >= 0:
            record = ffi.new("struct ac_report *")
            try:
                if os.readv(self._report_fd.number, [ffi.buffer(record)]):
                    report = read_report(record)
                elif block.lane is not None:
                    return False  # The host closed the lane, and the pipe's end with it.
            except BlockingIOError:
                if not has_exited:
                    return False
        elif not left_our_memory:
            return False
        if report is not None:
            self._fail(report, plan)
        elif self.state is STARTING:
            self.state = RUNNING
        self._plan = None
        return True

    def _end(self) -> None:
        if self._block.memory is not None:
            self._block.reclaim(child_is_dead=True)
        if self._tether is not None:
            self._tether.pull()
            self._tether = None
        self.containment.close()
        _live.discard(self)
        if lanes.free and len(_live) <= 1 and not lanes.bursts:
            lanes.close_spare()
        self.state = EMPTY if self.failure is None else FAILED

    def untie(self) -> None:
        if self._tether is not None:
            with fds.lock:
                self._tether.untie()
                self._tether = None
            _watchdog.reap_dismissed()

    def tidy(self) -> None:
        if self._plan is None and self._report_fd is not None:
            self._report_fd.close()

    def close(self) -> None:
        self._child.exit_fd.close()
        if self._report_fd is not None:
            self._report_fd.close()
