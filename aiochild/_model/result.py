"""What a finished child left."""

from __future__ import annotations

import copy
import dataclasses
import re
from dataclasses import dataclass, field
from typing import Any, Generic, Self, TypeVar

from . import checks, errors, stored
from .command import Command, CommandLike, without_secrets
from .messages import first_few, printable
from .outcome import UNEVENTFUL, Outcome, StoppedBy
from .sandbox import Denial
from .status import ExitStatus, Usage

Output = TypeVar("Output", str, bytes)

_SURROGATE = re.compile("[\ud800-\udfff]")


@dataclass(frozen=True, init=False)
class Result(Generic[Output]):
    """All that is known of a command that has ended. It is immutable, and it pickles.

    Attributes:
        command: The `Command`. In a pickle, each of its environment values is "<hidden>".
        pid: The child's process id.
        returncode: An `ExitStatus`. It is `None` only in an error, when the status was lost.
        stdout, stderr: The output, or `None` for a stream that was not captured.
        duration: The seconds from the start to the end.
        usage: A `Usage`, or `None` if other code reaped the child.
        timed_out: Whether `timeout` or `idle_timeout` passed first.
        truncated: Whether some output is missing, here or from a target.
        stages: The result of each stage of a pipeline. It is empty otherwise.
        stopped_by: Why aiochild stopped the child, or `None` if the child ended by itself.
        stdout_size, stderr_size: The bytes that the child wrote, kept or not.
        leftovers: The `(pid, name)` of each process that still ran after `linger`.
        denials: A `Denial` for each thing that the sandbox refused, where it records them.

    To make one in a test of your own, give the first seven, with a plain argv and a plain `int`:
        Result(["git", "push"], 1, 128, b"", b"denied", 0.5, None)
    """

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
    denials: tuple[Denial, ...] = ()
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
        denials: tuple[Denial, ...] = (),
        _outcome: Outcome | None = None,
    ) -> None:
        if returncode is not None and not isinstance(returncode, ExitStatus):
            returncode = ExitStatus(checks.integer("returncode", returncode, -(2**31), 2**32))
        if _outcome is None:
            _outcome = Outcome.implied_by(stopped_by or ("timeout" if timed_out else None))
            timed_out = timed_out if _outcome.breach is None else _outcome.is_timeout
        vars(self).update(
            command=command if isinstance(command, Command) else Command(command),
            pid=pid,
            returncode=returncode,
            stdout=stdout,
            stderr=stderr,
            duration=duration,
            usage=usage,
            timed_out=timed_out,
            truncated=truncated,
            stages=stages,
            stopped_by=stopped_by,
            stdout_size=stdout_size,
            stderr_size=stderr_size,
            leftovers=leftovers,
            denials=denials,
            _outcome=_outcome,
        )

    @property
    def ok(self) -> bool:
        """True when `check()` would not raise."""
        return not self._outcome.lost_work and _has_succeeded(self)

    def check(self) -> Self:
        """Returns this result if it is `ok`, and otherwise raises the `ChildError` that fits."""
        if self.ok:
            return self
        raise error_of(self)

    def to_dict(self) -> dict[str, Any]:
        """Returns the result in plain JSON types, for a log or a task queue.

        The keys are the attributes' names, and `ok`. `command` is the list of arguments, so no
        environment value is in it. Output is read as UTF-8, and other bytes become U+FFFD.
        """
        return {
            "command": [_as_text(word) for word in self.command.argv],
            "pid": self.pid,
            "returncode": None if self.returncode is None else int(self.returncode),
            "ok": self.ok,
            "stdout": _as_text(self.stdout),
            "stderr": _as_text(self.stderr),
            "stdout_size": self.stdout_size,
            "stderr_size": self.stderr_size,
            "truncated": self.truncated,
            "duration": self.duration,
            "timed_out": self.timed_out,
            "stopped_by": self.stopped_by,
            "usage": None if self.usage is None else dataclasses.asdict(self.usage),
            "leftovers": [{"pid": pid, "name": _as_text(name)} for pid, name in self.leftovers],
            "denials": [
                {"action": act, "target": _as_text(target)} for act, target in self.denials
            ],
            "stages": [stage.to_dict() for stage in self.stages],
        }

    # Only a pickle hides the environment, since only a pickle leaves this process.

    def __copy__(self) -> Self:
        return dataclasses.replace(self)

    def __deepcopy__(self, memo: dict[int, Any]) -> Self:
        twin = object.__new__(type(self))
        vars(twin).update(copy.deepcopy(vars(self), memo))
        return twin

    def __getstate__(self) -> dict[str, Any]:
        hidden = without_secrets(self.command)
        return {**vars(self), "command": hidden, "_outcome": self._outcome._asdict()}

    def __setstate__(self, state: dict[str, Any]) -> None:
        vars(self).update(stored.result_fields(state))


@dataclass(frozen=True)
class FinishedJob:
    """What `run_many` gives for each of its commands.

    Attributes:
        index: The job's place in the input, from 0.
        command: The `Command` that ran.
        result: The `Result` of the last attempt, or `None` if the job could not start.
        error: What `run` would have raised, or `None`.
        key: The `key` of its `Job`.
        attempts: How many times the job ran.
    """

    index: int
    command: Command
    result: Result[Any] | None
    error: Exception | None
    key: Any = None
    attempts: int = 1


def _as_text(value: str | bytes | None) -> str | None:
    """Text with no lone surrogate, which many readers of JSON refuse."""
    if isinstance(value, str):
        return _SURROGATE.sub("\ufffd", value)
    return None if value is None else value.decode(errors="replace")


def _has_succeeded(result: Result[Any]) -> bool:
    """Whether the child itself did, whatever became of its leftovers."""
    return not result._outcome.is_error and result.returncode in result.command.ok_codes


def outcome_of(result: Result[Any]) -> Outcome:
    return result._outcome


def with_outcome(result: Result[Any], **changes: Any) -> Result[Any]:
    """A copy of the result, with these fields of its `Outcome` changed."""
    return dataclasses.replace(result, _outcome=result._outcome._replace(**changes))


def describe(result: Result[Any]) -> str:
    """What the command did, as the rest of a sentence."""
    words = result._outcome.describe(result.returncode)
    if result.ok or not _has_succeeded(result):
        return words
    names = [f"{printable(name)} (pid {pid})" for pid, name in result.leftovers]
    listed = f": {first_few(names)}" if names else ""
    return f"{words}, but left processes running, which were stopped{listed}"


def error_of(result: Result[Any]) -> errors.ChildError:
    """The error that fits a result that is not `ok`."""
    outcome = result._outcome
    if outcome.is_timeout:
        return errors.ChildTimeout(result)
    if outcome.stops_as == "max_output":
        return errors.OutputLimitExceeded(result)
    if outcome.breach is not None:
        return errors.LimitExceeded(result)
    if result.returncode is None:
        return errors.ExitStatusLost(result)
    if outcome.is_error:
        return errors.ChildError(result)
    if not _has_succeeded(result):
        return errors.ChildFailed(result)
    ways_out = "Give linger=None to wait for them, or a linger of your own to accept this"
    return errors.LeftoversStopped(result, f"{describe(result)}. {ways_out}")
