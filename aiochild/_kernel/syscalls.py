"""System calls that Python lacks, or lacks in some builds, for the layers above."""

from __future__ import annotations

import os
from collections.abc import Iterator
from contextlib import contextmanager

from . import fds
from .native import ffi, lib


def open_pidfd(pid: int) -> fds.Fd:
    with fds.opening():
        if (number := lib.ac_pidfd_open(pid)) < 0:
            raise OSError(-number, f"{os.strerror(-number)} (cannot open a pidfd for {pid})")
        return fds.Fd(number)


def signal_pidfd(pidfd: fds.Fd, number: int) -> None:
    with fds.lock:
        fds.checked(lib.ac_pidfd_signal(pidfd.number, number, False))


@contextmanager
def same_action(number: int) -> Iterator[None]:
    """Puts the kernel's action for a signal back as it was when the block began.

    `signal.signal` replaces the action, with its flags and any handler that a C library has set,
    such as `faulthandler`. Inside this block it changes only Python's table.
    """
    action = ffi.new("char[]", lib.AC_SIGNAL_ACTION_SIZE)
    is_saved = lib.ac_swap_signal_action(number, ffi.NULL, action) == 0
    try:
        yield
    finally:
        if is_saved:
            lib.ac_swap_signal_action(number, action, ffi.NULL)


# ---- An epoll set. Unlike `select.epoll`, its descriptor is an `Fd`, and gevent leaves it alone.


def epoll_create() -> fds.Fd:
    with fds.opening():
        return fds.Fd(lib.ac_set_new())


def epoll_add(epoll: fds.Fd, fd: int, for_writing: bool) -> int:
    """Returns 0 or -errno."""
    result: int = lib.ac_set_add(epoll.number, fd, for_writing)
    return result


def epoll_remove(epoll: fds.Fd, fd: int) -> None:
    lib.ac_set_remove(epoll.number, fd)


def epoll_ready(epoll: fds.Fd) -> list[int]:
    """Some of the descriptors that are ready now. The rest come in later calls."""
    ready = ffi.new("int[]", lib.AC_READY_CAPACITY)
    found: list[int] = ffi.unpack(ready, lib.ac_set_poll(epoll.number, ready))
    return found
