"""This thread's signal mask. `signal.pthread_sigmask` takes far longer, to make its sets."""

from __future__ import annotations

from collections.abc import Callable

from .native import lib

ALL = (2**64 - 1) & ~(0b111 << 31)  # but 32 to 34, which libc keeps for itself

get: Callable[[], int] = lib.ac_get_signal_mask
put: Callable[[int], None] = lib.ac_put_signal_mask
