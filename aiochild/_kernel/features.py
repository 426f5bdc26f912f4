"""What this kernel and sandbox offer. We probe the behaviour, and never go by version."""

from __future__ import annotations

import errno
import os
from collections.abc import Callable
from dataclasses import dataclass
from functools import cache
from typing import Literal, TypeAlias

from .._model.sandbox import Isolation
from . import fds, procfs
from .native import KEEPER_PATH, lib
from .sandbox.isolation import available as available_isolation

Backend: TypeAlias = Literal["clone3", "clone", "vfork"]

BACKENDS: tuple[Backend, ...] = ("clone3", "clone", "vfork")
# How a missing or filtered call answers. A shortage (EMFILE, ENOMEM, EAGAIN) is not one of them.
_REFUSALS = (errno.ENOSYS, errno.EPERM, errno.EINVAL, errno.EACCES)

_usable: dict[Backend, bool] = {}


@dataclass(frozen=True)
class Features:
    """What aiochild can use here. docs/guarantees.md says what each missing one costs."""

    __module__ = "aiochild"

    backend: Backend
    pidfd: bool
    group_signal: bool
    exit_info: bool
    close_range: bool
    parent_death_signal: bool
    tree: bool
    tether: bool = False
    sandbox: bool = False
    isolation: Isolation | None = None


def features() -> Features:
    """Says what this machine offers, given `AIOCHILD_BACKEND` and `AIOCHILD_ISOLATION`."""
    backend = current_backend()
    pidfd = backend != "vfork"
    child = _probe(lib.ac_probe_child, pidfd)
    if child is None:
        child = _probe(lib.ac_probe_child, False) or 0
    group = _group()
    isolation = available_isolation()
    return Features(
        backend=backend,
        pidfd=pidfd,
        group_signal=pidfd and bool(group & lib.AC_HAS_GROUP_SIGNAL),
        exit_info=bool(child & lib.AC_HAS_EXIT_INFO),
        close_range=has_close_range(),
        parent_death_signal=bool(child & lib.AC_HAS_DEATH_SIGNAL),
        tree=bool(child & lib.AC_HAS_SUBREAPER) and procfs.proc_is_ours(),
        tether=bool(group & lib.AC_HAS_TETHER),
        sandbox=isolation is not None,
        isolation=isolation,
    )


def _probe(function: Callable[..., int], *arguments: object) -> int | None:
    """None if it was refused."""
    with fds.opening():
        found = function(*arguments)
    return None if -found in _REFUSALS else fds.checked(found)


@cache
def _calls() -> int:
    return _probe(lib.ac_probe_calls) or 0


def _group() -> int:
    found = _probe(lib.ac_probe_group, True) if _calls() & lib.AC_HAS_PIDFD else None
    return (_probe(lib.ac_probe_group, False) or 0) if found is None else found


def has_close_range() -> bool:
    return bool(_calls() & lib.AC_HAS_CLOSE_RANGE)


@cache
def _tether_works() -> bool:
    return bool(_group() & lib.AC_HAS_TETHER)


def has_tether() -> bool:
    try:
        return _tether_works()
    except OSError:  # Descriptors or processes are short, so ask again next time.
        return True


@cache
def _has_subreaper() -> bool:
    return bool((_probe(lib.ac_probe_child, False) or 0) & lib.AC_HAS_SUBREAPER)


def has_keeper() -> bool:
    """Whether a keeper could run here. A chroot can take its program or /proc away."""
    return _has_subreaper() and procfs.proc_is_ours() and os.access(KEEPER_PATH, os.X_OK)


@cache
def block_shows_exec() -> bool:
    """Whether a child's block alone tells us of its exec, with no pipe."""
    return bool(_probe(lib.ac_probe_exec, os.fsencode(KEEPER_PATH)))


def current_backend() -> Backend:
    """The one that `AIOCHILD_BACKEND` names, or else the best that works."""
    forced = os.environ.get("AIOCHILD_BACKEND")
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
    _calls.cache_clear()
    _usable.pop("clone", None)
    _usable[backend] = False


def _is_usable(backend: Backend) -> bool:
    usable = _usable.get(backend)
    if usable is None:
        if backend == "clone3":
            usable = bool(_calls() & lib.AC_HAS_CLONE3)
        elif backend == "clone":
            has_pidfd = bool(_calls() & lib.AC_HAS_PIDFD)
            usable = has_pidfd and _probe(lib.ac_probe_child, True) is not None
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
