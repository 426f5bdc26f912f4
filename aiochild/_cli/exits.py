"""How aiochild itself ends. The codes from 124 up are those of GNU timeout."""

from __future__ import annotations

import resource
import signal

from .._kernel.features import Features, features

LEFTOVERS_STOPPED = 123
TIMED_OUT = 124
OUR_FAILURE = 125
CANNOT_EXECUTE = 126
NOT_FOUND = 127
KILLED = 128 + signal.SIGKILL


class Failure(Exception):
    """Ends aiochild with a one-line message and an exit code."""

    def __init__(self, message: str, code: int = OUR_FAILURE) -> None:
        super().__init__(message)
        self.code = code

    @classmethod
    def of(cls, error: Failure | OSError) -> Failure:
        return error if isinstance(error, Failure) else cls(explain(error))


def explain(error: OSError) -> str:
    cause = error.strerror or str(error)
    return cause if error.filename is None else f"{error.filename}: {cause}"


def features_or_fail() -> Features:
    try:
        return features()
    except ValueError as error:  # a misspelt AIOCHILD_BACKEND or AIOCHILD_ISOLATION
        raise Failure(str(error)) from None


def as_exit_code(status: int) -> int:
    """A return code as a shell shows it: 128+n for signal n."""
    return 128 - status if status < 0 else int(status)


def leave(status: int) -> int:
    """Returns an exit code. A negative status is a signal, and we die of it.

    A shell shows 128+n either way, but leaves a loop at Ctrl-C only if its child died of it.
    """
    if status >= 0:
        return int(status)
    number = -status
    resource.setrlimit(resource.RLIMIT_CORE, (0, 0))  # Our core would overwrite the child's.
    if number in signal.valid_signals():  # libc keeps a few for itself
        if number != signal.SIGKILL:
            signal.signal(number, signal.SIG_DFL)
        signal.pthread_sigmask(signal.SIG_UNBLOCK, [number])
        signal.raise_signal(number)
    return as_exit_code(status)  # PID 1 is immune to its own signals.
