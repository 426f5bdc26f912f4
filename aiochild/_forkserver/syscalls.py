"""The calls that Python lacks, or lacks in some builds. A sandbox may refuse any.

They go through cffi's backend alone: `cffi` itself loads a C parser, and `ctypes`, which
not every build has, loads `threading` from Python 3.14 on.
"""

from __future__ import annotations

import os

import _cffi_backend

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any

SET_PARENT_DEATH_SIGNAL = 1
SET_CHILD_SUBREAPER = 36
_PIDFD_OPEN = 434

_ffi = _cffi_backend.FFI()
_libc: Any = _cffi_backend.load_library(None)


def _function(name: str, signature: str) -> Any:
    return _libc.load_function(_ffi.typeof(signature), name)


prctl = _function("prctl", "int(*)(int, long, long, long, long)")


def _pidfd_open(pid: int) -> int:
    fd: int = _function("syscall", "long(*)(long, long, long)")(_PIDFD_OPEN, pid, 0)
    if fd < 0:
        raise OSError(_ffi.errno, os.strerror(_ffi.errno))
    return fd


pidfd_open = getattr(os, "pidfd_open", _pidfd_open)


def trim_heap() -> None:
    """Gives the C library's free memory back to the kernel."""
    try:
        _function("malloc_trim", "int(*)(size_t)")(0)
    except AttributeError:
        pass  # Only glibc can.
