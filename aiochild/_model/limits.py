"""Limits on a child and all its descendants."""

from __future__ import annotations

import os
from dataclasses import dataclass

from . import checks
from .checks import Word


@dataclass(frozen=True)
class Limits:
    """Bounds on a child and all its descendants together, for the `limits` option.

    They need no root and no cgroup. A tree that passes one gets SIGKILL, with no `grace`. The
    result's `stopped_by` then names the limit, and `check` raises `LimitExceeded`. The same
    verdict is given to a tree that passes a limit and ends before it can be killed.

        limits = Limits(memory=512 << 20, processes=32, cpu_time=10, disk=1 << 30)
        result = await run(["make", "-j4"], limits=limits, check=False)
        print(result.stopped_by, result.usage.peak_memory)

    `None` means no limit. An empty `Limits()` only measures `Usage.peak_memory`.

    Args:
        memory: Bytes that the tree holds at one time, and that the kernel cannot take back.
            A shared page counts once. Mapped files and reserved address space are free.
        processes: Processes alive at one time, the child included. Threads are free.
        cpu_time: User and system seconds, also of processes that have ended.
        cgroup: A cgroup v2 folder that you may write to. Each child gets a cgroup of its own
            below it, so that the kernel enforces `memory` with no overshoot. If the folder is
            unfit, starting a child raises an `OSError` that says why.
        disk: Bytes written to files on disk, whether or not they are deleted again.

    Raises:
        TypeError: A limit is not a number, or `cgroup` is not a path.
        ValueError: A limit is not above zero.
    """

    __module__ = "aiochild"

    memory: int | None = None
    processes: int | None = None
    cpu_time: float | None = None
    cgroup: Word | None = None
    disk: int | None = None

    def __post_init__(self) -> None:
        fields = self.__dict__
        for name in ("memory", "processes", "disk"):
            if fields[name] is not None:
                fields[name] = checks.integer(f"limits.{name}", fields[name], 1)
        if self.cpu_time is not None:
            if isinstance(self.cpu_time, (int, float)) and self.cpu_time <= 0:
                raise ValueError(f"limits.cpu_time must be above zero, not {self.cpu_time!r}")
            checks.seconds("limits.cpu_time", self.cpu_time)
        if self.cgroup is not None:
            checks.c_string("limits.cgroup", self.cgroup)
            fields["cgroup"] = os.fspath(self.cgroup)
