"""Child processes for asyncio, trio and anyio on Linux, through clone3 and pidfds."""

import sys as _sys

if _sys.platform != "linux":
    raise ImportError(f"aiochild needs Linux, and this is {_sys.platform}")

import typing as _typing

from ._child import Child
from ._command import Command, shell
from ._errors import (
    ChildError,
    ChildFailed,
    ChildTimeout,
    ExitStatusLost,
    OutputLimitExceeded,
    RestartLimitExceeded,
)
from ._kernel.features import features
from ._kernel.lanes import reserve_descriptors
from ._pidfd import PidFd
from ._result import Result
from ._run import run
from ._spawn import spawn
from ._status import ExitStatus, Usage
from ._stdio import DEVNULL, INHERIT, PIPE, STDOUT

__all__ = [
    "DEVNULL",
    "INHERIT",
    "PIPE",
    "STDOUT",
    "AuthenticationError",
    "Child",
    "ChildError",
    "ChildFailed",
    "ChildTimeout",
    "Command",
    "ExitStatus",
    "ExitStatusLost",
    "ForkServer",
    "OutputLimitExceeded",
    "PidFd",
    "RestartLimitExceeded",
    "Result",
    "Usage",
    "features",
    "install",
    "new_event_loop",
    "pipeline",
    "reserve_descriptors",
    "run",
    "run_many",
    "shell",
    "spawn",
    "supervise",
    "uninstall",
]

# Tracebacks and pickles then name these by their public path, which never changes.
for _value in list(globals().values()):
    if isinstance(_value, type) and _value.__name__ in __all__:
        _value.__module__ = __name__

_LAZY = {
    "AuthenticationError": "_forkserver",
    "ForkServer": "_forkserver",
    "install": "_dropin",
    "new_event_loop": "_dropin",
    "pipeline": "_pipeline",
    "run_many": "_many",
    "supervise": "_supervise",
    "uninstall": "_dropin",
}

if _typing.TYPE_CHECKING:
    from ._dropin import install, new_event_loop, uninstall
    from ._forkserver import AuthenticationError, ForkServer
    from ._many import run_many
    from ._pipeline import pipeline
    from ._supervise import supervise
else:

    def __getattr__(name: str) -> object:
        if name not in _LAZY:
            raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
        from importlib import import_module

        value = globals()[name] = getattr(import_module(f"{__name__}.{_LAZY[name]}"), name)
        return value

    def __dir__() -> list[str]:
        return sorted({*globals(), *__all__})
