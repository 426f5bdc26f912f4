"""Tells the logger `aiochild` of a child's start and exit, without the environment."""

from __future__ import annotations

import sys
from typing import Any

from .._model.messages import printable
from .lifecycle import Lifecycle

_DEBUG = 10
_log: Any = None


def is_wanted() -> bool:
    """Nobody can be listening before the host has imported `logging`."""
    global _log
    if _log is None:
        if (get_logger := getattr(sys.modules.get("logging"), "getLogger", None)) is None:
            return False
        _log = get_logger("aiochild")
    return bool(_log.isEnabledFor(_DEBUG))


class Narrator:
    _start_told = _exit_told = False

    def __call__(self, lifecycle: Lifecycle) -> None:
        process = lifecycle.process
        if not self._start_told and (process.has_started or process.failure):
            self._start_told = True
            self._exit_told = process.failure is not None
            what = f"could not start ({process.failure})" if process.failure else "started"
            _log.debug("process %d %s: %s", process.pid, what, printable(str(lifecycle.command)))
        if not self._exit_told and lifecycle.has_ended():
            self._exit_told = True
            status = process.status
            what = (
                lifecycle.result()._outcome.describe(None) if status is None else status.describe()
            )
            _log.debug("process %d %s", process.pid, what)
