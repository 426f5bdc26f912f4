"""Child processes for asyncio, trio and anyio on Linux, through clone3 and pidfds.

Start with `run`, or with `run_sync` where there is no event loop. docs/reference.md lists the rest.
"""

import sys as _sys

if _sys.platform != "linux":
    raise ImportError(f"aiochild needs Linux, and this is {_sys.platform}")

import importlib as _importlib
import typing as _typing

from ._api.child import Child, spawn
from ._api.many import Job, run_many
from ._api.pidfd import PidFd
from ._api.pipe_streams import InputStream, OutputStream
from ._api.run import pipeline, run, run_sync
from ._api.stream import stream
from ._api.supervise import Service, supervise
from ._engine.readiness import when_listening, when_output
from ._engine.settings import RunOptions
from ._io.routes import DEVNULL, INHERIT, PIPE, STDOUT
from ._kernel.features import Features, features
from ._kernel.identity import UnknownIdentity as UnknownIdentity
from ._kernel.lanes import reserve_descriptors
from ._model import stored as _stored
from ._model.command import Command, CommandLike, shell
from ._model.errors import (
    ChildError,
    ChildFailed,
    ChildTimeout,
    ExitStatusLost,
    LeftoversStopped,
    LimitExceeded,
    OutputLimitExceeded,
    RestartLimitExceeded,
)
from ._model.errors import ClosedPidFd as ClosedPidFd
from ._model.errors import UnknownCodec as UnknownCodec
from ._model.limits import Limits
from ._model.maps import FrozenMap as FrozenMap
from ._model.maps import HiddenValue as HiddenValue
from ._model.maps import Variables as Variables
from ._model.options import CommandOptions
from ._model.pty import Pty
from ._model.result import FinishedJob, Result
from ._model.sandbox import Denial, Sandbox
from ._model.status import ExitStatus, Usage
from ._session.job import BackgroundJob
from ._session.session import ShellSession

# The other classes that this module has are here only so that a pickle can name them.
__all__ = [
    "DEVNULL",
    "INHERIT",
    "PIPE",
    "STDOUT",
    "AuthenticationError",
    "BackgroundJob",
    "Child",
    "ChildError",
    "ChildFailed",
    "ChildTimeout",
    "Command",
    "CommandLike",
    "CommandOptions",
    "Denial",
    "ExitStatus",
    "ExitStatusLost",
    "Features",
    "FinishedJob",
    "ForkServer",
    "InputStream",
    "Job",
    "LeftoversStopped",
    "LimitExceeded",
    "Limits",
    "OutputLimitExceeded",
    "OutputStream",
    "PidFd",
    "Pool",
    "Pty",
    "RestartLimitExceeded",
    "Result",
    "RunOptions",
    "Sandbox",
    "Service",
    "ShellSession",
    "Usage",
    "features",
    "install",
    "new_event_loop",
    "pipeline",
    "reserve_descriptors",
    "run",
    "run_many",
    "run_sync",
    "shell",
    "spawn",
    "stream",
    "supervise",
    "uninstall",
    "when_listening",
    "when_output",
]

# Tracebacks and pickles name each class by its path here, which never changes.
for _value in list(globals().values()):
    if isinstance(_value, type):
        _value.__module__ = __name__

_stored.provide_former_modules(_sys.modules[__name__])

# The fork server and the drop-in load when they are first used: they need cloudpickle and asyncio.
if _typing.TYPE_CHECKING:
    from . import testing as testing
    from ._dropin.loops import install, new_event_loop, uninstall
    from ._forkserver.public import AuthenticationError, ForkServer, Pool
else:
    _LATE = {
        "._dropin.loops": "install new_event_loop uninstall",
        "._forkserver.public": "AuthenticationError ChildTraceback FinishedCall ForkServer Pool "
        "ServerLost Unpicklable",
    }

    def __getattr__(name: str) -> object:
        if name == "testing":
            return _importlib.import_module(".testing", __name__)
        for module, names in _LATE.items():
            if name in names.split():
                return getattr(_importlib.import_module(module, __name__), name)
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")

    def __dir__() -> list[str]:
        return sorted({*globals(), *__all__})
