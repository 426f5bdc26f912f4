"""Pidfds for any process. Some Python builds lack these calls."""

from __future__ import annotations

import os

from . import fds
from .native import lib


def open_pidfd(pid: int) -> fds.Fd:
    with fds.lock:
        if (number := lib.ac_pidfd_open(pid)) < 0:
            raise OSError(-number, f"{os.strerror(-number)} (cannot open a pidfd for {pid})")
        return fds.Fd(number)


def send_signal(pidfd: fds.Fd, number: int) -> None:
    with fds.lock:
        fds.checked(lib.ac_pidfd_signal(pidfd.number, number, False))
