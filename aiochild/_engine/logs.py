"""Tells the logger `aiochild` of a child's start and exit, without the environment."""

from __future__ import annotations

import contextvars
import sys
from typing import Any

from .._model.messages import printable
from .._model.result import describe
from .lifecycle import Lifecycle

_DEBUG = 10


def _logger() -> Any:
    """None until the host has imported `logging`. Nobody can be listening before that."""
    get_logger = getattr(sys.modules.get("logging"), "getLogger", None)
    return None if get_logger is None else get_logger("aiochild")


def is_wanted() -> bool:
    return (logger := _logger()) is not None and bool(logger.isEnabledFor(_DEBUG))


class Narrator:
    """Observes one `Lifecycle`, and makes its records in the context of the call's caller."""

    def __init__(self, context: contextvars.Context) -> None:
        self._context = context
        self._has_told_start = self._has_told_exit = False

    def __call__(self, lifecycle: Lifecycle) -> None:
        if not self._has_told_start and lifecycle.has_settled():
            error = lifecycle.start_error
            self._has_told_start, self._has_told_exit = True, error is not None
            what = "started" if error is None else f"could not start ({error})"
            self._log("process %d %s: %s", lifecycle.pid, what, printable(str(lifecycle.command)))
        if not self._has_told_exit and lifecycle.is_over:
            self._has_told_exit = True
            result = lifecycle.result()
            status, what = result.returncode, describe(result)
            if status is not None and status.describe() not in what:
                what = f"{status.describe()}: it {what}"
            if result.stopped_by is not None:
                what += f" (stopped by {result.stopped_by})"
            facts = result.to_dict()
            del facts["stdout"], facts["stderr"]
            self._log("process %d %s", result.pid, what.removeprefix("was "), aiochild=facts)

    def _log(self, message: str, *arguments: object, **extra: object) -> None:
        self._context.copy().run(_logger().debug, message, *arguments, extra=extra)
