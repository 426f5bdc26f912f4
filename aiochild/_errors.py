"""The errors. Each carries the `Result` so far, and pickles."""

from __future__ import annotations

import subprocess
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from ._result import Result

_TAIL_LINES = 10
_TAIL_SIZE = 2000
_COMMAND_SIZE = 1000


def printable(text: str) -> str:
    """Escapes what could drive a terminal, forge a log line, or fail to encode."""
    if text.isprintable():
        return text
    return "".join(c if c.isprintable() else repr(c)[1:-1] for c in text)


def _tail(output: str | bytes | None) -> list[str]:
    if not output:
        return []
    end = output[-_TAIL_SIZE:]
    text = end if isinstance(end, str) else end.decode(errors="backslashreplace")
    lines = text.rstrip().split("\n")[-_TAIL_LINES:]
    return [printable(line.removesuffix("\r")) for line in lines if line]


class ChildError(Exception):
    """The base of the errors about a child that did start."""

    def __init__(self, result: Result[Any], what: str | None = None) -> None:
        self.result = result
        self._what = what
        self.args = (self._message(),)

    def _message(self) -> str:
        result = self.result
        what = self._what or result._trouble
        if what is None:
            status = result.returncode
            what = "has no exit status" if status is None else status.describe()
            what = what.replace("killed", "was killed")
        command = str(result.command)
        if len(command) > _COMMAND_SIZE:
            command = command[:_COMMAND_SIZE] + "..."
        stage = next((each for each in result.stages if each.pid == result.pid), result)
        message = f"Command `{printable(command)}` {what}"
        if tail := _tail(stage.stderr):
            message += "\n  ".join([". Its stderr ends with:", *tail])
        return message

    def __str__(self) -> str:
        return str(self.args[0])

    def __reduce__(self) -> tuple[Any, ...]:
        return type(self), (self.result, self._what), self.__dict__


class ChildFailed(ChildError, subprocess.CalledProcessError):
    """The child ended with a status other than 0."""

    def __init__(self, result: Result[Any], what: str | None = None) -> None:
        super().__init__(result, what)
        self.returncode = result.returncode  # type: ignore[assignment]
        self.cmd = list(result.command.argv)
        self.output, self.stderr = result.stdout, result.stderr


class ChildTimeout(ChildError, TimeoutError, subprocess.TimeoutExpired):
    """The child was stopped at `timeout` or `idle_timeout`."""

    def __init__(self, result: Result[Any], what: str | None = None) -> None:
        super().__init__(result, what)
        self.timeout = result._timeout or 0.0
        self.cmd = list(result.command.argv)
        self.output, self.stderr = result.stdout, result.stderr


class OutputLimitExceeded(ChildError):
    """The child was stopped because it wrote more than `max_output`."""


class ExitStatusLost(ChildError):
    """The true exit status cannot be known, and we do not invent one."""


class RestartLimitExceeded(ChildError):
    """A supervised child ended too often. `result` is that of its last run."""
