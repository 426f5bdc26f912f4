"""Keeps the descriptors that a child is given from leading round its read-only view.

A descriptor stays on the mount that it was opened on, which is the host's writable one. Through
a file's descriptor the child could change that file's mode, and through a folder's it could reach
every other file. So the child opens such a file again in its own view, where that changes nothing
else. Where it would, the supervisor guards the metadata.
"""

from __future__ import annotations

import contextlib
import fcntl
import os
import stat
from collections.abc import Iterator
from typing import NamedTuple

from ..native import lib
from ..plan import Plan
from .paths import is_within_any
from .policy import Policy

_MEMORY_DEVICES = 1  # the major number of /dev/null and its like
_TERMINALS = range(136, 144)  # the major numbers in /dev/pts
_CONTROLLING_TERMINAL = os.makedev(5, 0)


class Given(NamedTuple):
    """A descriptor of the child's that has a name among the host's files."""

    number: int
    path: bytes
    access: int  # O_RDONLY, O_WRONLY or O_RDWR
    status: os.stat_result | None  # None if the child is to create the file

    @property
    def is_folder(self) -> bool:
        return self.status is not None and stat.S_ISDIR(self.status.st_mode)

    @property
    def is_terminal(self) -> bool:
        return self.device is not None and os.major(self.device) in _TERMINALS

    @property
    def device(self) -> int | None:
        is_device = self.status is not None and stat.S_ISCHR(self.status.st_mode)
        return self.status.st_rdev if self.status and is_device else None


class Survey(NamedTuple):
    to_reopen: tuple[Given, ...] = ()
    exposes_metadata: bool = False  # Some descriptor is of an outside file, and is left as it is.


def survey(plan: Plan, policy: Policy) -> Survey:
    """Call it once the plan has all its descriptors."""
    to_reopen, exposes_metadata = [], False
    for given in _given(plan):
        if given.is_folder:
            to_reopen.append(given)
        elif not policy.may_write(given.path) or policy.is_replaced(given.path):
            if _is_the_same_when_reopened(given, policy):
                to_reopen.append(given)
            else:
                exposes_metadata = True
    return Survey(tuple(to_reopen), exposes_metadata)


def _is_the_same_when_reopened(given: Given, policy: Policy) -> bool:
    if given.status is None:
        return False
    if given.device is not None:
        is_stateless = os.major(given.device) == _MEMORY_DEVICES
        fits = is_stateless or given.is_terminal or given.device == _CONTROLLING_TERMINAL
    else:
        # A file loses the position that it shared with the host. That is worth it only within
        # `write`, where Landlock would let the child open /dev/stdin for writing.
        is_read = given.access == os.O_RDONLY and stat.S_ISREG(given.status.st_mode)
        fits = is_read and is_within_any(given.path, policy.write)
    rights = {os.O_RDONLY: os.R_OK, os.O_WRONLY: os.W_OK}.get(given.access, os.R_OK | os.W_OK)
    return fits and os.access(given.path, rights) and _is_named_by_its_path(given)


def _is_named_by_its_path(given: Given) -> bool:
    """A terminal from outside a container has a path that means another one inside."""
    return given.status is not None and os.path.samestat(given.status, os.stat(given.path))


def _given(plan: Plan) -> Iterator[Given]:
    opened = iter(plan.paths)
    inherited = {0, 1, 2}.difference(plan.targets())
    sources: dict[int, tuple[bytes, int] | None] = {number: _of(number) for number in inherited}
    for source, target, flags in plan.moves:
        if source == lib.AC_FROM_PATH:
            sources[target] = next(opened), flags
        elif source == lib.AC_FROM_STDOUT:
            sources[target] = sources.get(1)
        elif target >= 0:
            sources[target] = _of(source) if source >= 0 else None
    for number, source_file in sources.items():
        if source_file is not None and (given := _look_at(number, *source_file)) is not None:
            yield given


def _of(fd: int) -> tuple[bytes, int] | None:
    try:
        return b"/proc/self/fd/%d" % fd, fcntl.fcntl(fd, fcntl.F_GETFL)
    except OSError:  # The host has closed this stream.
        return None


def _look_at(number: int, name: bytes, flags: int) -> Given | None:
    """None for a pipe, a socket or a deleted file, whose metadata is nobody else's concern."""
    path, status = os.path.realpath(name), None
    with contextlib.suppress(OSError):
        status = os.stat(name)
    given = Given(number, path, flags & 3, status)
    is_deleted = status is not None and status.st_nlink == 0 and not given.is_folder
    is_anonymous = path.startswith(b"/proc/%d/fd/" % os.getpid())  # such as "pipe:[7]"
    return None if is_deleted or is_anonymous else given
