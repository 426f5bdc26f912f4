"""An epoll set. Unlike `select.epoll`, its descriptor can be an `Fd`."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from . import fds
from .native import ffi, lib

# These are on the path of every event, so they are the C functions themselves.
add: Callable[[int, int, bool], int] = lib.ac_set_add  # the set, a descriptor, for writing
remove: Callable[[int, int], None] = lib.ac_set_remove
poll: Callable[[int, Any, int], int] = lib.ac_set_poll  # the set, a `ready_list`, milliseconds


def create() -> fds.Fd:
    return fds.Fd(fds.checked(lib.ac_set_new()))


def ready_list() -> tuple[Any, memoryview]:
    """The array for `poll`, and a view of it."""
    ready = ffi.new("int[]", lib.AC_READY_CAPACITY)
    return ready, memoryview(ffi.buffer(ready)).cast("i")
