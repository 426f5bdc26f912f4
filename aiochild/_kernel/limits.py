"""Turns `Limits` into the keeper's orders. native/keeper/limits.c carries them out."""

from __future__ import annotations

import math
import os

from .._model.limits import Limits
from . import cgroup
from .native import lib

_MOST_PROCESSES = 2**22  # There are no more pids.
_MOST_SECONDS = 2**40
_PAGE_SIZE = os.sysconf("SC_PAGESIZE")


def orders(limits: Limits) -> tuple[dict[str, int], bytes]:
    """The members of `struct ac_plan`, and the path of a cgroup to make, or none."""
    path = b""
    if limits.cgroup is not None:
        cgroup.require_folder(folder := os.fsdecode(limits.cgroup), limits)
        path = cgroup.new_path(folder)
    fields = {
        "watch": lib.AC_WATCH | (lib.AC_WATCH_CGROUP if path else 0),
        "page_size": _PAGE_SIZE,
        "max_memory": limits.memory or 0,
        "max_processes": min(limits.processes or 0, _MOST_PROCESSES),
        "max_cpu_us": math.ceil(min(limits.cpu_time or 0, _MOST_SECONDS) * 1e6),
    }
    return fields, path
