"""Turns `Limits` into records of the plan. native/keeper/limits.c carries them out."""

from __future__ import annotations

import errno
import os
from functools import partial

from .._model.command import Command
from .._model.limits import Limits
from . import cgroup, features
from .native import lib, pack
from .plan import Plan, Report

# What a launcher declares, if it can give its child a keeper.
OPTIONS = frozenset(
    {
        "limits",
        "limits.memory",
        "limits.processes",
        "limits.cpu_time",
        "limits.disk",
        "limits.cgroup",
    }
)
_MOST_PROCESSES = 2**22  # There are no more pids.
_MOST_SECONDS = 2**40
_PAGE_SIZE = os.sysconf("SC_PAGESIZE")


def check(command: Command) -> None:
    """Raises if the command's limits cannot be enforced."""
    limits = command.limits
    if command.contain not in ("auto", "tree"):
        raise ValueError(f"limits count the whole tree, so contain cannot be {command.contain!r}")
    if limits is None:
        return
    if limits.disk is not None and not os.path.exists("/proc/self/io"):
        why = "limits.disk needs /proc/self/io, where the kernel counts each process's writes"
        raise OSError(errno.EOPNOTSUPP, why)
    if limits.cgroup is not None:
        cgroup.require_folder(os.fsdecode(limits.cgroup), limits)


def add_to(plan: Plan, limits: Limits) -> None:
    plan.need_keeper("limits")
    body = pack(
        "ac_limits",
        max_memory=limits.memory or 0,
        max_processes=min(limits.processes or 0, _MOST_PROCESSES),
        max_cpu_us=_microseconds(limits.cpu_time) if limits.cpu_time else 0,
        max_disk=limits.disk or 0,
        helper_levels=plan.helper_levels,
        page_size=_PAGE_SIZE,
        has_clone3=features.current_backend() == "clone3",
    )
    plan.add(lib.AC_RECORD_LIMITS, body)
    if limits.cgroup is not None:
        path = cgroup.new_path(os.fsdecode(limits.cgroup))
        plan.add(lib.AC_RECORD_CGROUP, path)
        plan.explainers += (_explain,)
        plan.cleanups += (partial(cgroup.clear_away, path),)


def _microseconds(seconds: float) -> int:
    """Rounded down, so that a usage above `seconds` is also above this. 0 would mean no limit."""
    return max(int(min(seconds, _MOST_SECONDS) * 1e6), 1)


def _explain(report: Report, plan: Plan) -> tuple[str, bytes] | None:
    if report.step != lib.AC_STEP_CGROUP:
        return None
    return cgroup.blame(report.position, report.error, plan.bodies(lib.AC_RECORD_CGROUP)[0])
