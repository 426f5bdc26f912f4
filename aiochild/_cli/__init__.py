"""The `aiochild` command. Unlike the library, it owns its process, signals included."""

from __future__ import annotations

import signal
from collections.abc import Sequence
from importlib import import_module

from .._kernel import fds
from . import arguments, inheritance
from .exits import Failure, leave
from .output import complain

__all__ = ["main"]


def main(argv: Sequence[str] | None = None) -> int:
    """Returns the exit code, or dies of the signal that ended the work."""
    if signal.getsignal(signal.SIGINT) is signal.default_int_handler:
        signal.signal(signal.SIGINT, signal.SIG_DFL)
    signal.signal(signal.SIGCHLD, signal.SIG_DFL)  # Ignored, it would cost us exit statuses.
    try:
        fds.plug_closed_streams()  # for good: no child inherits a plug
        inheritance.restore_locale()
        options = arguments.parse(argv)
        status = import_module(f"{__name__}.{options.subcommand}").main(options)
    except BrokenPipeError:
        status = -signal.SIGPIPE
    except (Failure, OSError) as error:
        failure = Failure.of(error)
        complain(str(failure))
        return failure.code
    return leave(status)
