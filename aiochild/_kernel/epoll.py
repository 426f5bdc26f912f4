"""An epoll set. Unlike `select.epoll`, its descriptor can be an `Fd`, and gevent leaves it be."""

from __future__ import annotations

from collections.abc import Callable, Iterable
from typing import Any

from . import fds
from .native import ffi, lib

# These are on the path of every event, so they are the C functions themselves.
add: Callable[[int, int, bool], int] = lib.ac_set_add  # the set, a descriptor, for writing
remove: Callable[[int, int], None] = lib.ac_set_remove
poll: Callable[[int, Any], int] = lib.ac_set_poll  # the set, a `ready_array`; gives a count
listed: Callable[[Any, int], Iterable[int]] = ffi.unpack  # that array, and the count


def create() -> fds.Fd:
    return fds.Fd(lib.ac_set_new())


def ready_array() -> Any:
    return ffi.new("int[]", lib.AC_READY_CAPACITY)
