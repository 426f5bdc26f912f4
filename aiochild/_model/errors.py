"""The errors that carry a `Result`, and the private ones that a caller may catch and pickle."""

from __future__ import annotations

import subprocess
from typing import TYPE_CHECKING, Any

from .messages import first_few, printable, with_tail

if TYPE_CHECKING:
    from .result import Result

_COMMAND_SIZE = 1000


class ChildError(Exception):
    """The base of the errors about a child that did start. All of them pickle.

    The message names the command, says what it did, and ends with the last lines of its stderr
    and the first few things that its sandbox refused.

    Attributes:
        result: The `Result`, with all the output that was captured.

    Example:
        try:
            await run(["make"], timeout=600)
        except ChildError as error:
            print(error.result.stdout)
    """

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
            message = with_tail(message, "output", result.stdout)
        else:
            stage = next((each for each in result.stages if each.pid == result.pid), result)
            message = with_tail(message, "stderr", stage.stderr)
        refused = [f"{action} {printable(target)}" for action, target in result.denials]
        return f"{message}\nThe sandbox refused: {first_few(refused)}" if refused else message

    def __str__(self) -> str:
        return str(self.args[0])

    def __reduce__(self) -> tuple[Any, ...]:
        return type(self), (self.result, self._what), self.__dict__


class ChildFailed(ChildError, subprocess.CalledProcessError):
    """The child ended with a status that is not among its `ok_codes`.

    It is also a `subprocess.CalledProcessError`, with the same attributes. `check=False` returns
    the result instead.
    """

    def __init__(self, result: Result[Any], what: str | None = None) -> None:
        super().__init__(result, what)
        self.returncode = result.returncode  # type: ignore[assignment]
        self.cmd = list(result.command.argv)
        self.output, self.stderr = result.stdout, result.stderr


class ChildTimeout(ChildError, TimeoutError, subprocess.TimeoutExpired):
    """The child was stopped at `timeout` or `idle_timeout`.

    It is also a `TimeoutError` and a `subprocess.TimeoutExpired`. `result` has the output so far.
    """

    def __init__(self, result: Result[Any], what: str | None = None) -> None:
        super().__init__(result, what)
        self.timeout = result._outcome.limit or 0.0
        self.cmd = list(result.command.argv)
        self.output, self.stderr = result.stdout, result.stderr


class OutputLimitExceeded(ChildError):
    """The child wrote more than `max_output` bytes to a stream, and was stopped.

    `result` has the output up to the cap. Give `keep` to let the child run on instead.
    """


class LimitExceeded(ChildError):
    """The tree passed one of its `Limits`, which `result.stopped_by` names.

    `check=False` returns the result instead.
    """


class LeftoversStopped(ChildError):
    """The child succeeded, but processes that it left running had to be stopped.

    `result.leftovers` names them. `linger=None` waits for them instead, and any `linger` that you
    give accepts that they are stopped after that time. `check=False` returns the result.
    """


class ExitStatusLost(ChildError):
    """The child's exit status cannot be known, and aiochild does not invent one.

    The message says why, for instance that other code in this process reaped the child.
    """


class RestartLimitExceeded(ChildError):
    """A supervised child ended more than `max_restarts` times. `result` is that of its last run."""


class UnknownCodec(LookupError, ValueError):
    """No such `encoding` or `errors`: what `codecs` raises, and a bad argument too."""


class ClosedPidFd(OSError, ValueError):
    """A `PidFd` was used after `close`. Files then raise `ValueError`, and sockets `OSError`."""
