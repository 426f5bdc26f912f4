"""Limits on a child and all its descendants."""

from __future__ import annotations

import os
from dataclasses import dataclass

from . import checks
from .checks import Word


@dataclass(frozen=True)
class Limits:
    """Bounds on the whole tree, which is killed as soon as it is seen to pass one.

    `memory` is resident bytes, with shared pages counted once. `processes` counts live
    processes, and not threads. `cpu_time` is seconds, and includes processes that have ended.
    `cgroup` is a cgroup v2 folder, below which each child gets a cgroup of its own.
    """

    __module__ = "aiochild"

    memory: int | None = None
    processes: int | None = None
    cpu_time: float | None = None
    cgroup: Word | None = None

    def __post_init__(self) -> None:
        fields = self.__dict__
        for name in ("memory", "processes"):
            if fields[name] is not None:
                fields[name] = checks.integer(f"limits.{name}", fields[name], 1)
        if self.cpu_time is not None:
            if isinstance(self.cpu_time, (int, float)) and self.cpu_time <= 0:
                raise ValueError(f"limits.cpu_time must be above zero, not {self.cpu_time!r}")
            checks.seconds("limits.cpu_time", self.cpu_time)
        if self.cgroup is not None:
            checks.c_string("limits.cgroup", self.cgroup)
            fields["cgroup"] = os.fspath(self.cgroup)
