"""The host's part in `Limits(cgroup=...)`. The keeper makes, fills and removes the cgroup."""

from __future__ import annotations

import errno
import os

from .._model.limits import Limits
from .native import lib

_OCCUPIED = "it holds processes, so it cannot pass controllers down: name one that holds none"
_STAGES = {
    lib.AC_CGROUP_CREATE: "cannot make a cgroup in it",
    lib.AC_CGROUP_MEMORY: "cannot set up the memory controller",
    lib.AC_CGROUP_PIDS: "cannot set up the pids controller",
    lib.AC_CGROUP_JOIN: "cannot move the child into it",
}
_REASONS = {
    (lib.AC_CGROUP_CREATE, errno.EAGAIN): "its cgroup.max.depth or .descendants is reached",
    (lib.AC_CGROUP_MEMORY, errno.EBUSY): _OCCUPIED,
    (lib.AC_CGROUP_JOIN, errno.EACCES): "this process must run in the same delegated subtree",
    (lib.AC_CGROUP_JOIN, errno.ENOENT): "it lies outside this process's cgroup namespace",
    (lib.AC_CGROUP_JOIN, errno.EOPNOTSUPP): "it is a threaded cgroup",
}


def require_folder(folder: str, limits: Limits) -> None:
    """Raises an `OSError` that says why, if the folder cannot serve these limits."""
    try:
        os.stat(folder)
    except OSError as error:
        raise _unfit(error.errno or errno.ENOENT, "cannot find it", folder) from None
    offered = _words(folder, "cgroup.controllers")
    if offered is None:
        raise _unfit(errno.EINVAL, "it is not a cgroup v2 folder", folder)
    if not os.access(folder, os.W_OK, effective_ids=True):
        raise _unfit(errno.EACCES, "it is read-only, or not delegated to this user", folder)
    enabled = _words(folder, "cgroup.subtree_control") or []
    for controller, limit in (("memory", limits.memory), ("pids", limits.processes)):
        if limit is None or controller in enabled:
            continue
        if controller not in offered:
            why = f"it has no {controller} controller: see its parent's cgroup.subtree_control"
            raise _unfit(errno.EOPNOTSUPP, why, folder)
        # The kernel would take pids even so, and leave the folder unfit for any child.
        is_root = _words(folder, "cgroup.type") is None
        if not is_root and _words(folder, "cgroup.procs"):
            raise _unfit(errno.EBUSY, _OCCUPIED, folder)


def new_path(folder: str) -> bytes:
    name = f"aiochild-{os.getpid()}-{os.urandom(6).hex()}"
    return os.fsencode(os.path.join(os.path.realpath(folder), name))


def blame(stage: int, error: int, path: bytes) -> tuple[str, bytes]:
    reason = _REASONS.get((stage, error))
    what = f"limits.cgroup: {_STAGES[stage]}"
    return f"{what}; {reason}" if reason else what, os.path.dirname(path)


def clear_away(path: bytes) -> bool:
    """For when the keeper was killed. Returns False while processes are still dying in it."""
    try:
        with open(path + b"/cgroup.kill", "wb", buffering=0) as file:
            file.write(b"1")
    except OSError:
        pass  # It is gone already, or this is older than Linux 5.14.
    try:
        os.rmdir(path)
    except OSError as error:
        return error.errno != errno.EBUSY
    return True


def _words(folder: str, name: str) -> list[str] | None:
    try:
        with open(os.path.join(folder, name), "rb", buffering=0) as file:
            return os.fsdecode(file.read(4096)).split()
    except (FileNotFoundError, NotADirectoryError):
        return None
    except OSError as error:
        raise _unfit(error.errno or errno.EIO, f"cannot read its {name}", folder) from None


def _unfit(number: int, why: str, folder: str) -> OSError:
    return OSError(number, f"{os.strerror(number)} (limits.cgroup: {why})", folder)
