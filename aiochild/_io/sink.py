"""What every target of a child's output has in common."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Callable

from .pipes import CHUNK

BACKLOG = 4 * CHUNK  # what a sink holds before it is full


class Sink(ABC):
    """Takes chunks and passes them on. It must take a chunk even while it is full."""

    is_full = False  # The pipe should not be read for now. `on_room` is called when that changes.
    is_busy = False  # It has yet to pass something on. It notifies its scope once it has.
    on_room: Callable[[], object] | None = None
    on_error: Callable[[Exception], object] | None = None  # for a failure outside `write`
    # The output ended in the middle of a character. That counts only if all else went well.
    bad_end: UnicodeDecodeError | None = None

    @abstractmethod
    def write(self, chunk: bytes) -> None: ...

    def end(self) -> None:  # noqa: B027
        """No more chunks will come."""

    def close(self) -> None:
        """Drops what has not been passed on, and ignores what still comes."""
        self.is_full = self.is_busy = False
        self.on_room = self.on_error = None

    def _make_room(self) -> None:
        if self.is_full:
            self.is_full = False
            if self.on_room is not None:
                self.on_room()


def target_error(error: OSError, stream: str, target: str) -> OSError:
    """The error for a target that cannot be written. The call that raises it sets `result`."""
    named = OSError(error.errno, f"{error.strerror} (cannot write {stream})", target)
    vars(named)["result"] = None
    return named
