"""What a finished child left."""

from __future__ import annotations

import signal
from dataclasses import dataclass, field
from typing import Any, Generic, Self, TypeVar

from ._command import Command
from ._errors import ChildError, ChildFailed, ChildTimeout, ExitStatusLost, OutputLimitExceeded
from ._status import ExitStatus, Usage

Output = TypeVar("Output", str, bytes)


@dataclass(frozen=True)
class Result(Generic[Output]):
    """The outcome of a command. A stream that was not captured is `None`."""

    command: Command
    pid: int
    returncode: ExitStatus | None
    stdout: Output
    stderr: Output
    duration: float
    usage: Usage | None
    timed_out: bool = False
    truncated: bool = False
    stages: tuple[Result[Output], ...] = ()
    # What went wrong besides the status, as a phrase; and the limit that was passed.
    _trouble: str | None = field(default=None, repr=False)
    _timeout: float | None = field(default=None, repr=False)
    _max_output: int | None = field(default=None, repr=False)

    @property
    def ok(self) -> bool:
        """True when `check()` would not raise."""
        return self.returncode == 0 and self._trouble is None

    def check(self) -> Self:
        """Raises the `ChildError` that fits, or returns this result."""
        if self.ok:
            return self
        raise self._error()

    def _error(self) -> ChildError:
        if self.timed_out:
            return ChildTimeout(self)
        if self._max_output is not None:
            return OutputLimitExceeded(self)
        if self.returncode is None:
            return ExitStatusLost(self)
        return ChildError(self) if self._trouble else ChildFailed(self)

    def __getstate__(self) -> dict[str, Any]:
        return {**self.__dict__, "command": self.command._without_secrets()}


def failing_stage(stages: tuple[Result[Output], ...]) -> Result[Output]:
    """The stage that decides a pipeline's fate: the last to fail, or else the last."""
    last = stages[-1]
    for stage in reversed(stages):
        if stage.returncode != 0 and (stage is last or stage.returncode != -signal.SIGPIPE):
            return stage
    return next(
        (stage for stage in stages if stage._trouble is not None and not last._trouble), last
    )
