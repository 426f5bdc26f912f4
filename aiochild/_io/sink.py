"""Where a child's output goes."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Callable

from .._loops.monitor import Task


class Sink(ABC):
    """Takes chunks, and may push back. It must take a chunk even while it is full."""

    is_full = False  # Read no more for now. It calls `on_room` when that changes.
    is_busy = False  # It has yet to pass something on. It notifies its monitor when it has.
    is_paused = False  # It passes nothing on for now, so nobody should wait for it.
    is_spent = False  # It wants no more.
    on_room: Callable[[], object] | None = None
    on_error: Callable[[OSError], object] | None = None  # for one that no `write` can raise
    task: Task | None = None
    bad_end: UnicodeDecodeError | None = None  # It counts only if all else went well.

    @abstractmethod
    def write(self, chunk: bytes) -> None: ...

    def end(self) -> None:  # noqa: B027
        """No more chunks will come."""

    def close(self) -> None:
        """Drops what it has not passed on, and ignores what still comes."""
        self.is_full = self.is_busy = False
        self.on_room = self.on_error = None

    def _make_room(self) -> None:
        if self.is_full:
            self.is_full = False
            if self.on_room is not None:
                self.on_room()
