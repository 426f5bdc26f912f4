"""What this kernel and sandbox offer. We probe, and never go by version."""

from __future__ import annotations

import errno
import os
from dataclasses import dataclass
from typing import Literal, TypeAlias

from . import environment, fds, groups
from .native import lib

Backend: TypeAlias = Literal["clone3", "clone", "vfork"]

BACKENDS: tuple[Backend, ...] = ("clone3", "clone", "vfork")
# How a missing or filtered call answers. A shortage (EMFILE, ENOMEM, EAGAIN) is not one of them.
REFUSALS = (errno.ENOSYS, errno.EPERM, errno.EINVAL, errno.EACCES)

_calls: int | None = None
_usable: dict[Backend, bool] = {}


@dataclass(frozen=True)
class Features:
    """What aiochild can use here. docs/guarantees.md says what each missing one costs."""

    backend: Backend
    pidfd: bool
    group_signal: bool
    exit_info: bool
    close_range: bool
    parent_death_signal: bool
    tree: bool


def features() -> Features:
    """Says what this machine offers, given `AIOCHILD_BACKEND`."""
    backend = current_backend()
    pidfd = backend != "vfork"
    found = _probe_child(with_pidfd=pidfd)
    if found is None:
        found = _probe_child(with_pidfd=False) or 0
    return Features(
        backend=backend,
        pidfd=pidfd,
        group_signal=pidfd and has(lib.AC_HAS_GROUP_SIGNAL),
        exit_info=bool(found & lib.AC_HAS_EXIT_INFO),
        close_range=has(lib.AC_HAS_CLOSE_RANGE),
        parent_death_signal=bool(found & lib.AC_HAS_TETHER),
        tree=bool(found & lib.AC_HAS_SUBREAPER) and groups.proc_is_ours(),
    )


def has(call: int) -> bool:
    global _calls
    if _calls is None:
        with fds.lock:
            _calls = fds.checked(lib.ac_probe_calls())
    return bool(_calls & call)


def current_backend() -> Backend:
    forced = environment.variable(b"AIOCHILD_BACKEND")
    if not forced:
        for backend in BACKENDS:
            if _is_usable(backend):
                return backend
        raise OSError(errno.ENOSYS, "This sandbox refuses waitid, so no child could be awaited")
    if forced not in BACKENDS:
        raise ValueError(f"AIOCHILD_BACKEND must be clone3, clone or vfork, not {forced!r}")
    if not _is_usable(forced):
        message = f"AIOCHILD_BACKEND asks for {forced}, which this kernel or sandbox refuses"
        raise OSError(errno.ENOSYS, message)
    return forced


def give_up_on(backend: Backend) -> None:
    """The kernel refused what the probe had found: a filter came since."""
    global _calls
    _calls = None
    _usable.pop("clone", None)
    _usable[backend] = False


def _is_usable(backend: Backend) -> bool:
    usable = _usable.get(backend)
    if usable is None:
        if backend == "clone3":
            usable = has(lib.AC_HAS_CLONE3)
        elif backend == "clone":
            usable = has(lib.AC_HAS_PIDFD) and _probe_child(with_pidfd=True) is not None
        else:
            usable = _can_wait()
        _usable[backend] = usable
    return usable


def _can_wait() -> bool:
    try:
        os.waitid(os.P_PID, os.getpid(), os.WEXITED | os.WNOHANG)
    except OSError as error:
        return error.errno == errno.ECHILD
    return False


def _probe_child(*, with_pidfd: bool) -> int | None:
    with fds.lock:
        found = lib.ac_probe_child(with_pidfd)
    return None if -found in REFUSALS else fds.checked(found)
