"""The system calls that Python lacks, or lacks in some builds. A sandbox may refuse any."""

from __future__ import annotations

import ctypes
import os

SET_PARENT_DEATH_SIGNAL = 1
_SET_CHILD_SUBREAPER = 36
_PIDFD_OPEN = 434

_libc = ctypes.PyDLL(None)
_ZERO = ctypes.c_ulong(0)

prctl = _libc.prctl  # with no `argtypes`, which cost a child pages: libffi widens an int itself


def become_subreaper() -> None:
    prctl(_SET_CHILD_SUBREAPER, ctypes.c_ulong(1), _ZERO, _ZERO, _ZERO)


def _pidfd_open(pid: int) -> int:
    if (fd := int(_libc.syscall(ctypes.c_long(_PIDFD_OPEN), ctypes.c_long(pid), _ZERO))) < 0:
        raise OSError("cannot open a pidfd")
    return fd


pidfd_open = getattr(os, "pidfd_open", _pidfd_open)


def trim_heap() -> None:
    """Gives the C library's free memory back to the kernel, where it can."""
    if hasattr(_libc, "malloc_trim"):
        _libc.malloc_trim(_ZERO)
