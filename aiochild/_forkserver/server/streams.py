"""`sys.stdin`, `sys.stdout` and `sys.stderr`, made to fit the descriptors that they now have."""

from __future__ import annotations

import os
import sys
from io import BufferedReader, BufferedWriter, FileIO, TextIOWrapper

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any

_sys = vars(sys)
_ORIGINALS = (sys.__stdin__, sys.__stdout__, sys.__stderr__)
_IS_UNBUFFERED = bool(sys.__stdout__ and sys.__stdout__.write_through)  # by -u


class _EagerWriter(BufferedWriter):
    """Holds nothing back. Unlike a bare file, it finishes a write that a signal cuts short."""

    def write(self, data: Any) -> int:
        count = super().write(data)
        self.flush()
        return count


def set_up_for_server() -> None:
    """As most children will want them, which then have nothing to change."""
    null = os.open(os.devnull, os.O_RDWR)
    os.dup2(null, 0)
    os.close(null)
    renew(0b111, False)


def renew(changed: int, hold_nothing_for_pipes: bool) -> None:
    """`changed` has a bit for each descriptor.

    Each object is set up again in place, since a preloaded module may have kept it. None
    holds a whole line back, which a kill would lose. What a call captures holds nothing back.
    """
    for number, stream in enumerate(_ORIGINALS):
        if stream is None or not changed >> number & 1:
            continue
        raw = FileIO(number, "w" if number else "r", closefd=False)
        raw.name = ("<stdin>", "<stdout>", "<stderr>")[number]
        is_eager = _IS_UNBUFFERED or (
            hold_nothing_for_pipes and not (raw.seekable() or raw.isatty())
        )
        kind: Any = BufferedReader if not number else _EagerWriter if is_eager else BufferedWriter
        by_line = bool(number) or raw.isatty()
        TextIOWrapper.__init__(
            stream, kind(raw), stream.encoding, stream.errors, "\n", by_line, is_eager
        )


def flush() -> None:
    for name in ("stdout", "stderr", "__stdout__", "__stderr__"):
        try:
            _sys[name].flush()
        except (AttributeError, KeyError, OSError, ValueError):
            pass
