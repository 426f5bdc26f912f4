"""The pauses between attempts at something that has no event to wait for."""

from __future__ import annotations


class Backoff:
    """Pauses that double, from `first` seconds to `longest`."""

    def __init__(self, first: float, longest: float) -> None:
        self._first = first
        self._longest = longest
        self._attempts = 0

    def after(self, attempts: int) -> float:
        """The pause that follows so many earlier pauses."""
        return min(self._longest, self._first * 2.0 ** min(attempts, 64))

    def next(self) -> float:
        self._attempts += 1
        return self.after(self._attempts - 1)

    def reset(self) -> None:
        self._attempts = 0
