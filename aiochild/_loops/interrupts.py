"""Decides where Python's signal handlers may run, and so where Ctrl-C can raise.

A handler runs in the main thread between any two instructions, whichever thread the kernel gave
the signal to, so no signal mask can keep one out of a start or a clean-up. The blocking loop
therefore stands in for each handler, as trio does for SIGINT, and calls it at a safe point.
"""

from __future__ import annotations

import _signal  # type: ignore[import-not-found]  # `signal` would make an enum of each answer.
import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from types import FrameType

from .._kernel.syscalls import same_action


class Interrupts:
    """Between `hold` and `release`, handlers run only inside `allowed`."""

    def __init__(self) -> None:
        self._handlers: dict[int, Callable[[int, FrameType | None], object]] = {}
        self._pending: list[int] = []
        self._is_holding = False

    def hold(self) -> None:
        """Call `release` even if this raises, as a handler that it has yet to reach may do."""
        for number in range(1, _signal.NSIG):
            if callable(handler := _signal.getsignal(number)):
                self._handlers[number] = handler
                try:
                    with same_action(number):
                        _signal.signal(number, self._on_signal)
                except ValueError:  # This is not the main thread, so no handler runs in it.
                    self._handlers.clear()
                    break
        self._is_holding = True

    def release(self) -> None:
        try:
            for number, handler in self._handlers.items():
                if _signal.getsignal(number) == self._on_signal:  # A callback may have set another.
                    with same_action(number):
                        _signal.signal(number, handler)
        finally:
            self._is_holding = False
            self._run_pending()

    @contextmanager
    def allowed(self) -> Iterator[None]:
        """For a wait, or for the user's code. Entering the block may raise."""
        try:
            self._is_holding = False
            self._run_pending()
            yield
        finally:
            self._is_holding = True

    def _run_pending(self) -> None:
        if self._pending:
            number = self._pending.pop(0)
            try:
                self._handlers[number](number, sys._getframe())
            finally:
                self._run_pending()

    def _on_signal(self, number: int, frame: FrameType | None) -> None:
        if self._is_holding:
            self._pending.append(number)
        else:
            self._handlers[number](number, frame)
