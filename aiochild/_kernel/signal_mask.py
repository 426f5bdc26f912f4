"""This thread's signal mask. `signal.pthread_sigmask` takes far longer, to make its sets."""

from __future__ import annotations

from collections.abc import Callable

from .native import lib

ALL = (2**64 - 1) & ~(0b111 << 31)  # but 32 to 34, which libc keeps for itself

swap: Callable[[int], int] = lib.ac_swap_signal_mask  # returns the one before
