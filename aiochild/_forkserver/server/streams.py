"""Makes `sys.stdin`, `sys.stdout` and `sys.stderr` fit the descriptors that they now have.

A stream remembers whether its file is a terminal and whether it can seek, so the server's would
be wrong in a child. Each is set up again in place, since a preloaded module may have kept it.
"""

from __future__ import annotations

import os
import sys
from io import BufferedReader, BufferedWriter, FileIO, TextIOWrapper

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any

_STREAMS = (sys.__stdin__, sys.__stdout__, sys.__stderr__)
_NAMES = ("<stdin>", "<stdout>", "<stderr>")
_IS_UNBUFFERED = bool(sys.__stdout__ and sys.__stdout__.write_through)  # by -u


class _EagerWriter(BufferedWriter):
    """Holds nothing back. Unlike a bare file, it finishes a write that a signal cuts short."""

    def write(self, data: Any) -> int:
        count = super().write(data)
        self.flush()
        return count


def set_up_for_server() -> None:
    """Gives the server the streams that most children want, so that they change nothing."""
    null = os.open(os.devnull, os.O_RDWR)
    os.dup2(null, 0)
    os.close(null)
    set_up_for_function(0b111, unbuffered_pipes=False)


def set_up_for_function(changed: int, unbuffered_pipes: bool) -> None:
    """Output is written line by line at the latest, so that a kill loses no whole line.

    `changed` has a bit for each descriptor that is another file than the server's.
    """
    for number, stream in enumerate(_STREAMS):
        if stream is None or not changed >> number & 1:
            continue
        raw = _open(number)
        is_eager = _IS_UNBUFFERED or (unbuffered_pipes and not (raw.seekable() or raw.isatty()))
        kind: Any = BufferedReader if number == 0 else _EagerWriter if is_eager else BufferedWriter
        by_line = number > 0 or raw.isatty()
        TextIOWrapper.__init__(
            stream, kind(raw), stream.encoding, stream.errors, "\n", by_line, is_eager
        )


def set_up_for_program() -> None:
    """Buffers and encodes as a new interpreter would, given this environment."""
    is_eager = os.environ.get("PYTHONUNBUFFERED", "") not in ("", "0")
    encoding, _, errors = os.environ.get("PYTHONIOENCODING", "").partition(":")
    for number, stream in enumerate(_STREAMS):
        if stream is None:
            continue
        raw = _open(number)
        file: Any = BufferedReader(raw) if number == 0 else raw if is_eager else BufferedWriter(raw)
        its_errors = errors or "strict" if number < 2 and (encoding or errors) else stream.errors
        by_line = not is_eager and (number == 2 or raw.isatty())
        TextIOWrapper.__init__(
            stream, file, encoding or stream.encoding, its_errors, "\n", by_line, is_eager
        )


def _open(number: int) -> FileIO:
    raw = FileIO(number, "w" if number else "r", closefd=False)
    raw.name = _NAMES[number]
    return raw


def flush() -> Exception | None:
    """Flushes stdout and stderr. Returns the error if some of stdout could not be written."""
    failure = None
    for name in ("stdout", "stderr", "__stdout__", "__stderr__"):
        try:
            getattr(sys, name).flush()
        except (AttributeError, ValueError):  # It is missing, None or closed.
            pass
        except Exception as error:
            if name == "stdout":
                failure = error
    return failure
