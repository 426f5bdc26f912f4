"""Child processes for asyncio, trio and anyio on Linux, through clone3 and pidfds."""

import sys as _sys

if _sys.platform != "linux":
    raise ImportError(f"aiochild needs Linux, and this is {_sys.platform}")

import functools as _functools
import typing as _typing

from ._kernel import preload as _preload  # noqa: F401
from ._model.command import Command, CommandLike, shell
from ._model.options import CommandOptions
from ._model.pty import Pty
from ._model.result import (
    ChildError,
    ChildFailed,
    ChildTimeout,
    ExitStatusLost,
    FinishedJob,
    LimitExceeded,
    OutputLimitExceeded,
    RestartLimitExceeded,
    Result,
)
from ._model.status import ExitStatus, Usage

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
    "supervise",
    "uninstall",
    "when_listening",
    "when_output",
]

# Tracebacks and pickles then name these by their public path, which never changes.
for _value in list(globals().values()):
    if isinstance(_value, type) and _value.__name__ in __all__:
        _value.__module__ = __name__

# Only the values load with the package. The rest loads when one of its names is first used.
_LAZY = {
    "AuthenticationError": "_forkserver.caller.client.AuthenticationError",
    "Child": "_api.child.Child",
    "DEVNULL": "_io.routes.DEVNULL",
    "Denial": "_model.sandbox.Denial",
    "Features": "_kernel.features.Features",
    "ForkServer": "_forkserver.caller.client.ForkServer",
    "INHERIT": "_io.routes.INHERIT",
    "InputStream": "_api.streams.InputStream",
    "Job": "_api.many.Job",
    "Limits": "_model.limits.Limits",
    "OutputStream": "_api.streams.OutputStream",
    "PIPE": "_io.routes.PIPE",
    "PidFd": "_api.pidfd.PidFd",
    "Pool": "_forkserver.caller.pool.Pool",
    "RunOptions": "_engine.settings.RunOptions",
    "STDOUT": "_io.routes.STDOUT",
    "Sandbox": "_model.sandbox.Sandbox",
    "Service": "_api.service.Service",
    "features": "_kernel.features.features",
    "install": "_dropin.loops.install",
    "new_event_loop": "_dropin.loops.new_event_loop",
    "pipeline": "_api.pipeline.pipeline",
    "reserve_descriptors": "_kernel.lanes.reserve_descriptors",
    "run": "_api.run.run",
    "run_many": "_api.many.run_many",
    "run_sync": "_api.run.run_sync",
    "spawn": "_api.spawn.spawn",
    "supervise": "_api.supervise.supervise",
    "uninstall": "_dropin.loops.uninstall",
    "when_listening": "_api.readiness.when_listening",
    "when_output": "_api.readiness.when_output",
}

# These load together, with any of those names: a host that has run one command may then chroot or
# drop its privileges.
_CORE = ("_api.pidfd", "_api.run", "_api.spawn")

# Modules that are gone, but that stored pickles name.
_FORMER = {
    "_command": {"FrozenMap": "_model.maps.FrozenMap"},
    "_forkserver.pickling": {"ChildTraceback": "_forkserver.caller.pickling.ChildTraceback"},
    "_forkserver.reply": {"Unpicklable": "_forkserver.protocol.outcomes.Unpicklable"},
    "_forkserver.request": {"ServerLost": "_kernel.forked.ServerLost"},
    "_many": {"FinishedJob": "_model.result.FinishedJob"},
    "_options": {"_UnknownCodec": "_engine.settings.UnknownCodec"},
    "_pidfd": {"_Closed": "_api.pidfd.ClosedPidFd"},
}


def _load(module: str, places: dict[str, str], name: str) -> object:
    if name not in places:
        raise AttributeError(f"module {module!r} has no attribute {name!r}")
    from importlib import import_module

    home, _, own_name = places[name].rpartition(".")
    return getattr(import_module(f"{__name__}.{home}"), own_name)


for _name, _places in _FORMER.items():
    _former = _sys.modules[f"{__name__}.{_name}"] = type(_sys)(f"{__name__}.{_name}")
    vars(_former)["__getattr__"] = _functools.partial(_load, _former.__name__, _places)

if _typing.TYPE_CHECKING:
    from ._api.child import Child
    from ._api.many import Job, run_many
    from ._api.pidfd import PidFd
    from ._api.pipeline import pipeline
    from ._api.readiness import when_listening, when_output
    from ._api.run import run, run_sync
    from ._api.service import Service
    from ._api.spawn import spawn
    from ._api.streams import InputStream, OutputStream
    from ._api.supervise import supervise
    from ._dropin.loops import install, new_event_loop, uninstall
    from ._engine.settings import RunOptions
    from ._forkserver.caller.client import ForkServer
    from ._forkserver.caller.pool import Pool
    from ._forkserver.protocol.handshake import AuthenticationError
    from ._io.routes import DEVNULL, INHERIT, PIPE, STDOUT
    from ._kernel.features import Features, features
    from ._kernel.lanes import reserve_descriptors
    from ._model import Limits, Sandbox
    from ._model.sandbox import Denial
else:

    def __getattr__(name: str) -> object:
        value = globals()[name] = _load(__name__, _LAZY, name)
        for module in _CORE:
            __import__(f"{__name__}.{module}")
        return value

    def __dir__() -> list[str]:
        return sorted({*globals(), *__all__})
