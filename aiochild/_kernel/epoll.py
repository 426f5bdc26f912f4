"""An epoll set. Unlike `select.epoll`, its descriptor can be an `Fd`."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from . import fds
from .native import ffi, lib

# These are on the path of every event, so they are the C functions themselves.
add: Callable[[int, int, bool], int] = lib.ac_set_add  # the set, a descriptor, for writing
remove: Callable[[int, int], None] = lib.ac_set_remove
poll: Callable[[int, Any], int] = lib.ac_set_poll  # the set, a `ready_array`; gives a count
listed: Callable[[Any, int], Any] = ffi.unpack  # that array and count; gives the descriptors


def create() -> fds.Fd:
    return fds.Fd(fds.checked(lib.ac_set_new()))


def ready_array() -> Any:
    return ffi.new("int[]", lib.AC_READY_CAPACITY)
