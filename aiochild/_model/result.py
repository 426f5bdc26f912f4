"""What a finished child left, and the errors that carry it. All of them pickle."""

from __future__ import annotations

import copy
import dataclasses
import subprocess
from dataclasses import dataclass, field
from typing import Any, Generic, Self, TypeVar

from . import checks
from .command import Command, CommandLike
from .messages import printable, with_tail
from .outcome import UNEVENTFUL, Outcome, StoppedBy
from .status import ExitStatus, Usage

Output = TypeVar("Output", str, bytes)

_COMMAND_SIZE = 1000


@dataclass(frozen=True, init=False)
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
    stopped_by: StoppedBy | None = None
    stdout_size: int | None = None
    stderr_size: int | None = None
    leftovers: tuple[tuple[int, str], ...] = ()
    _outcome: Outcome = field(default=UNEVENTFUL, repr=False)

    def __init__(
        self,
        command: CommandLike,
        pid: int,
        returncode: int | None,
        stdout: Output | None,
        stderr: Output | None,
        duration: float,
        usage: Usage | None,
        timed_out: bool = False,
        truncated: bool = False,
        stages: tuple[Result[Output], ...] = (),
        stopped_by: StoppedBy | None = None,
        stdout_size: int | None = None,
        stderr_size: int | None = None,
        leftovers: tuple[tuple[int, str], ...] = (),
        _outcome: Outcome | None = None,
    ) -> None:
        if not isinstance(command, Command):
            command = Command(command)
        if returncode is not None and not isinstance(returncode, ExitStatus):
            returncode = ExitStatus(checks.integer("returncode", returncode, -(2**31), 2**32))
        if _outcome is None:
            _outcome = Outcome.implied_by(stopped_by or ("timeout" if timed_out else None))
            timed_out = timed_out if _outcome.breach is None else _outcome.is_timeout
        self.__dict__.update(locals())  # Each argument is a field.
        del self.__dict__["self"]

    @property
    def ok(self) -> bool:
        """True when `check()` would not raise."""
        is_clean = self._outcome is UNEVENTFUL or not self._outcome.is_error
        return is_clean and self.returncode in self.command.ok_codes

    def check(self) -> Self:
        """Raises the `ChildError` that fits, or returns this result."""
        if self.ok:
            return self
        raise self._error()

    def _error(self) -> ChildError:
        outcome = self._outcome
        if outcome.stops_as is not None:
            return _ERRORS[outcome.stops_as](self)
        if self.returncode is None:
            return ExitStatusLost(self)
        return ChildError(self) if outcome.is_error else ChildFailed(self)

    # Only a pickle hides the environment, since only a pickle leaves this process.

    def __copy__(self) -> Self:
        return dataclasses.replace(self)

    def __deepcopy__(self, memo: dict[int, Any]) -> Self:
        twin = object.__new__(type(self))
        twin.__dict__.update(copy.deepcopy(self.__dict__, memo))
        return twin

    def __getstate__(self) -> dict[str, Any]:
        hidden = self.command._without_secrets()
        return {**self.__dict__, "command": hidden, "_outcome": self._outcome._asdict()}

    def __setstate__(self, state: dict[str, Any]) -> None:
        if "_outcome" in state:
            self.__dict__.update(state, _outcome=Outcome(**state["_outcome"]))
        else:
            self.__dict__.update(_from_version_1(**state))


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


@dataclass(frozen=True)
class FinishedJob:
    """`error` is what `run` would have raised. `result` is `None` if it could not start."""

    index: int
    command: Command
    result: Result[Any] | None
    error: Exception | None
    key: Any = None
    attempts: int = 1


class ChildError(Exception):
    """The base of the errors about a child that did start."""

    def __init__(self, result: Result[Any], what: str | None = None) -> None:
        self.result = result
        self._what = what
        self.args = (self._message(),)

    def _message(self) -> str:
        result = self.result
        command = str(result.command)
        if len(command) > _COMMAND_SIZE:
            command = command[:_COMMAND_SIZE] + "..."
        what = self._what or result._outcome.describe(result.returncode)
        message = f"Command `{printable(command)}` {what}"
        if result._outcome.joined:
            return with_tail(message, "output", result.stdout)
        stage = next((each for each in result.stages if each.pid == result.pid), result)
        return with_tail(message, "stderr", stage.stderr)

    def __str__(self) -> str:
        return str(self.args[0])

    def __reduce__(self) -> tuple[Any, ...]:
        return type(self), (self.result, self._what), self.__dict__


class ChildFailed(ChildError, subprocess.CalledProcessError):
    """The child ended with a status that is not among its `ok_codes`."""

    def __init__(self, result: Result[Any], what: str | None = None) -> None:
        super().__init__(result, what)
        self.returncode = result.returncode  # type: ignore[assignment]
        self.cmd = list(result.command.argv)
        self.output, self.stderr = result.stdout, result.stderr


class ChildTimeout(ChildError, TimeoutError, subprocess.TimeoutExpired):
    """The child was stopped at `timeout` or `idle_timeout`."""

    def __init__(self, result: Result[Any], what: str | None = None) -> None:
        super().__init__(result, what)
        self.timeout = result._outcome.limit or 0.0
        self.cmd = list(result.command.argv)
        self.output, self.stderr = result.stdout, result.stderr


class OutputLimitExceeded(ChildError):
    """The child was stopped because it wrote more than `max_output`."""


class LimitExceeded(ChildError):
    """The tree was killed for passing one of its `Limits`, which `result.stopped_by` names."""


class ExitStatusLost(ChildError):
    """The true exit status cannot be known, and we do not invent one."""


class RestartLimitExceeded(ChildError):
    """A supervised child ended too often. `result` is that of its last run."""


_ERRORS: dict[StoppedBy, type[ChildError]] = {
    "timeout": ChildTimeout,
    "idle_timeout": ChildTimeout,
    "max_output": OutputLimitExceeded,
    "memory": LimitExceeded,
    "processes": LimitExceeded,
    "cpu_time": LimitExceeded,
}
