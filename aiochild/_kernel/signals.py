"""What the kernel does with a signal, apart from what Python's table of handlers says."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import contextmanager

from .native import ffi, lib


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
