"""Which mechanisms this machine offers a sandbox, and why it lacks the others."""

from __future__ import annotations

import errno
import functools
import os
from typing import get_args

from ..._model.sandbox import Isolation
from .. import environment, fds
from ..native import KEEPER_PATH, lib
from . import supervision

ISOLATIONS: tuple[Isolation, ...] = get_args(Isolation)  # best first

_SHORTAGES = (errno.EMFILE, errno.ENFILE, errno.ENOMEM, errno.EAGAIN)
_NO_LANDLOCK = {
    errno.ENOSYS: "Landlock (Linux 5.13), which this kernel lacks or this container hides",
    errno.EOPNOTSUPP: "Landlock, which this kernel has turned off: add it to lsm= at boot",
}


def landlock_abi() -> int:
    """The version of Landlock. It raises if no sandbox can be enforced here."""
    abi: int = lib.ac_landlock_abi()
    if abi <= 0:
        what = _NO_LANDLOCK.get(-abi, "Landlock, which this container refuses")
        raise OSError(-abi or errno.ENOSYS, f"sandbox needs {what}")
    if not lib.ac_can_filter():
        raise OSError(errno.ENOSYS, "sandbox needs seccomp filters, on x86-64 or aarch64")
    return abi


def current() -> Isolation:
    """The best isolation that works here, or the one that `AIOCHILD_ISOLATION` forces."""
    forced = _forced()
    if forced is None:
        return next(each for each in ISOLATIONS if obstacle(each) is None)
    if (reason := obstacle(forced)) is not None:
        raise OSError(errno.ENOTSUP, f"AIOCHILD_ISOLATION asks for {forced}, but {reason}")
    return forced


def available() -> Isolation | None:
    """As `current`, but None where no sandbox can be enforced."""
    try:
        landlock_abi()
    except OSError:
        return None
    return current()


def obstacles() -> dict[Isolation, str]:
    """For each isolation that is better than the current one, why it is not used."""
    better = ISOLATIONS[: ISOLATIONS.index(current())]
    forced = f"AIOCHILD_ISOLATION asks for {_forced()}"
    return {each: obstacle(each) or forced for each in better}


def obstacle(isolation: Isolation) -> str | None:
    """Why this isolation cannot work here, as a clause. None if it can."""
    if isolation == "namespaces":
        return _namespaces_obstacle(os.geteuid())
    return supervision.obstacle() if isolation == "supervisor" else None


def forget() -> None:
    """Has the next start probe again: this process may have been confined since the last probe."""
    _namespaces_obstacle.cache_clear()


def _forced() -> Isolation | None:
    value = environment.inherited().variables.get("AIOCHILD_ISOLATION")
    for each in ISOLATIONS:
        if value == each:
            return each
    if value:
        message = f"AIOCHILD_ISOLATION must be namespaces, supervisor or strict, not {value!r}"
        raise ValueError(message)
    return None


@functools.cache
def _namespaces_obstacle(user: int) -> str | None:
    """Tries the whole set-up, since Ubuntu allows the first call and refuses the later ones."""
    with fds.lock:
        found = fds.checked(lib.ac_probe_namespaces(os.fsencode(KEEPER_PATH)))
    stage, error = divmod(found, lib.AC_PROBE_STAGE)
    if not error:
        # Before Landlock 9 the supervisor connects the tree's sockets, and so must take them.
        if lib.ac_can_borrow() or landlock_abi() >= 9 or supervision.obstacle() is not None:
            return None
        return "on this kernel their sockets need pidfd_getfd, which Docker gives with SYS_PTRACE"
    if error in _SHORTAGES:
        raise OSError(error, os.strerror(error))
    if stage == lib.AC_PROBE_UNSHARE and user == 0:
        cause = "root needs CAP_SYS_ADMIN to make namespaces, and default Docker withholds that"
    elif stage == lib.AC_PROBE_UNSHARE:
        cause = "user namespaces are refused, as they are in default Docker"
    else:
        cause = (
            "a new namespace cannot be set up, as within another sandbox, or on Ubuntu 24.04 "
            "with kernel.apparmor_restrict_unprivileged_userns=1"
        )
    return f"{cause} ({os.strerror(error)})"
