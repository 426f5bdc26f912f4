"""What the pickles of earlier releases need in order to load.

A class that pickles is named `aiochild.Name`, wherever its code lives, so a move needs no entry
here. Releases 0.1.0 and 0.2.0 named some classes by their private modules. tests/model has a sample
of each.
"""

from __future__ import annotations

import sys
from collections.abc import Callable
from functools import partial
from types import ModuleType
from typing import Any

from .command import without_secrets
from .outcome import Outcome

# Each module that is gone, with the names that pickles look for in it and what they are called now.
# If a module that is named in a sample is moved, add it.
_FORMER_MODULES = {
    "_command": {"FrozenMap": "FrozenMap"},
    "_forkserver.pickling": {"ChildTraceback": "ChildTraceback"},
    "_forkserver.reply": {"Unpicklable": "Unpicklable"},
    "_forkserver.request": {"ServerLost": "ServerLost"},
    "_many": {"FinishedJob": "FinishedJob"},
    "_options": {"_UnknownCodec": "UnknownCodec"},
    "_pidfd": {"_Closed": "ClosedPidFd"},
}


def provide_former_modules(package: ModuleType) -> None:
    """Lets `pickle` import each of them, and find in it the package's present classes."""

    def find(names: dict[str, str], name: str) -> object:
        if name not in names:
            raise AttributeError(name)
        return getattr(package, names[name])

    for path, names in _FORMER_MODULES.items():
        module = ModuleType(f"{package.__name__}.{path}")
        look_up: Callable[[str], object] = partial(find, names)
        vars(module)["__getattr__"] = look_up
        sys.modules[module.__name__] = module


def result_fields(state: dict[str, Any]) -> dict[str, Any]:
    """The attributes of a `Result`, from its state in a pickle of any release."""
    if "_outcome" in state:
        fields = {**state, "_outcome": Outcome(**state["_outcome"])}
    else:
        fields = _from_version_1(**state)
    # Earlier releases stored "<hidden>" as plain text.
    return {**fields, "command": without_secrets(fields["command"])}


def _from_version_1(
    _trouble: str | None, _timeout: float | None, _max_output: int | None, **fields: Any
) -> dict[str, Any]:
    outcome = Outcome(words=_trouble)
    if fields["timed_out"]:
        was_idle = "silent" in (_trouble or "")
        outcome = outcome._replace(breach="idle_timeout" if was_idle else "timeout", limit=_timeout)
    elif _max_output is not None:
        outcome = outcome._replace(breach="max_output", limit=_max_output)
    return {**fields, "stopped_by": outcome.stops_as, "_outcome": outcome}
