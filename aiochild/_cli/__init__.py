"""The `aiochild` command. Unlike the library, it owns its process, signals included."""

from __future__ import annotations

import os
import signal
from collections.abc import Sequence
from contextlib import suppress
from importlib import import_module

from .._kernel import fds
from . import arguments
from .exits import Failure, leave
from .output import complain

__all__ = ["main"]


def main(argv: Sequence[str] | None = None) -> int:
    """Returns the exit code, or dies of the signal that ended the work."""
    if signal.getsignal(signal.SIGINT) is signal.default_int_handler:
        signal.signal(signal.SIGINT, signal.SIG_DFL)
    signal.signal(signal.SIGCHLD, signal.SIG_DFL)  # If it is ignored, exit statuses are lost.
    try:
        fds.plug_closed_streams()  # They are close-on-exec, so a child finds them closed too.
        _restore_locale()
        flags = arguments.parse(argv)
        status = import_module(f"{__name__}.{flags.subcommand}").main(flags)
    except BrokenPipeError:
        status = -signal.SIGPIPE
    except (Failure, OSError) as error:
        failure = Failure.of(error)
        complain(str(failure))
        return failure.code
    return leave(status)


def _restore_locale() -> None:
    """Undoes the LC_CTYPE that Python exports in the C locale, which children would inherit."""
    with suppress(OSError), open("/proc/self/environ", "rb") as file:
        original = dict(entry.partition(b"=")[::2] for entry in file.read().split(b"\0"))
        if b"LC_CTYPE" in original:
            os.environb[b"LC_CTYPE"] = original[b"LC_CTYPE"]
        else:
            os.environb.pop(b"LC_CTYPE", None)
