"""Starts a plan on the best backend that works."""

from __future__ import annotations

import os

from . import blocks, fds, features, lanes
from .local import LocalProcess
from .native import ffi, lib
from .plan import Plan
from .process import tether_to_thread


def launch(plan: Plan, *, leads_group: bool) -> LocalProcess:
    """Returns once the child has its own copy of the descriptors, long before its exec."""
    with fds.lock:
        blocks.collect()
        while True:
            backend = features.current_backend()
            if process := _launch_on(backend, plan, leads_group):
                return process
            features.give_up_on(backend)


def _launch_on(backend: features.Backend, plan: Plan, leads_group: bool) -> LocalProcess | None:
    """Returns None if the kernel refuses this backend."""
    threaded = backend == "vfork"
    pinned = leads_group and (threaded or not features.has(lib.AC_HAS_GROUP_SIGNAL))
    report_fd = childs_end = exit_fd = lane = waiter = process = None
    block = blocks.load(plan)
    returning = False
    try:
        # A child in our memory can report through the block, and needs no pipe.
        if plan.confirm or threaded or not lib.ac_can_share_memory(plan.flags):
            report_fd, childs_end = fds.pipe()
            os.set_blocking(report_fd.number, False)
            block.plan.report_fd = childs_end.number
        if threaded:
            exit_fd = fds.Fd(os.eventfd(0, os.EFD_CLOEXEC))
            waiter = ffi.new("struct ac_waiter **")
            result = lib.ac_launch_in_thread(block, exit_fd.number, waiter)
        else:
            lane = lanes.take(block)
            result = lib.ac_launch(block, lib.AC_CLONE3 if backend == "clone3" else lib.AC_CLONE)
        if threaded or -result not in features.REFUSALS:
            fds.checked(result)
        returning = True
    finally:
        # The block knows whether there is a child, even if a signal handler has just raised.
        if childs_end is not None:
            childs_end.close()
        loan = blocks.Loan(block, lane)
        if block.pid:
            process = LocalProcess(
                plan,
                block.pid,
                exit_fd or fds.Fd(block.pidfd, precious=True),
                None if waiter is None else waiter[0],
                loan,
                report_fd,
                leads_group=leads_group,
                pinned=pinned,
            )
            if not returning:
                process.abandon()
        else:
            loan.has_ended()
            for fd in (report_fd, exit_fd):
                if fd is not None:
                    fd.close()
    if process is not None and threaded and plan.flags & lib.AC_TETHER:
        tether_to_thread(process)
    return process
