"""What we were started with, and a child should get as if we were not there."""

from __future__ import annotations

import os
import signal
from contextlib import suppress

# Python ignores these at start-up, so we cannot know how it found them.
_IGNORED_BY_PYTHON = {signal.SIGPIPE, signal.SIGXFSZ}


def extra_descriptors() -> list[int]:
    """Those of `3<file`, `<(...)` or make's job server. Our own are all close-on-exec."""
    found = []
    with suppress(FileNotFoundError):  # The keeper has the better message for a missing /proc.
        for fd in map(int, os.listdir("/proc/self/fd")):
            with suppress(OSError):  # the listing's own
                if fd > 2 and os.get_inheritable(fd):
                    found.append(fd)
    return found


def ignored_signals() -> set[int]:
    known = signal.valid_signals() - _IGNORED_BY_PYTHON
    return {number for number in known if signal.getsignal(number) is signal.SIG_IGN}


def restore_locale() -> None:
    """Undoes the LC_CTYPE that Python exports in the C locale."""
    with suppress(OSError), open("/proc/self/environ", "rb") as file:
        original = dict(entry.partition(b"=")[::2] for entry in file.read().split(b"\0"))
        if b"LC_CTYPE" in original:
            os.environb[b"LC_CTYPE"] = original[b"LC_CTYPE"]
        else:
            os.environb.pop(b"LC_CTYPE", None)
