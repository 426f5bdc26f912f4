"""The two `prctl` settings that the server needs. Some sandboxes refuse either."""

from __future__ import annotations

import ctypes

_SET_PDEATHSIG = 1
_SET_CHILD_SUBREAPER = 36

_prctl = ctypes.CDLL(None).prctl
_prctl.argtypes = [ctypes.c_int, *[ctypes.c_ulong] * 4]


def set_parent_death_signal(number: int) -> None:
    _prctl(_SET_PDEATHSIG, number, 0, 0, 0)


def become_subreaper() -> None:
    _prctl(_SET_CHILD_SUBREAPER, 1, 0, 0, 0)
