"""How a child ended, and what it used."""

from __future__ import annotations

import os
from dataclasses import dataclass
from signal import Signals
from typing import Any, NoReturn, Self, TypeVar

T = TypeVar("T")


class ExitStatus(int):
    """An `int` equal to `subprocess`'s return code: the exit code, or minus the signal."""

    core_dumped: bool = False

    def __new__(cls, returncode: int, core_dumped: bool = False) -> Self:
        self = int.__new__(cls, returncode)
        if core_dumped:
            self.__dict__["core_dumped"] = True
        return self

    @property
    def code(self) -> int | None:
        return int(self) if self >= 0 else None

    @property
    def signal(self) -> int | None:
        """A `signal.Signals` member, or a plain number for a real-time signal."""
        if self >= 0:
            return None
        try:
            return Signals(-self)
        except ValueError:
            return -self

    @property
    def wait_status(self) -> int:
        """The status as `os.waitpid` gives it."""
        return self << 8 if self >= 0 else -self | (0x80 if self.core_dumped else 0)

    def describe(self) -> str:
        if self >= 0:
            return f"exited with code {self}"
        name = getattr(self.signal, "name", f"signal {-self}")
        return f"killed by {name}{' (core dumped)' if self.core_dumped else ''}"

    def __setattr__(self, name: str, value: object) -> NoReturn:
        raise AttributeError("an ExitStatus is immutable")

    def __reduce__(self) -> tuple[Any, ...]:
        return ExitStatus, (int(self), self.core_dumped)

    def __str__(self) -> str:
        return int.__repr__(self)

    def __repr__(self) -> str:
        if self >= 0:
            return f"ExitStatus(code={self})"
        dumped = ", core_dumped=True" if self.core_dumped else ""
        return f"ExitStatus(signal={getattr(self.signal, 'name', -self)}{dumped})"


_SUCCESS = ExitStatus(0)


def from_wait_status(status: int) -> ExitStatus:
    return (
        ExitStatus(os.waitstatus_to_exitcode(status), os.WCOREDUMP(status)) if status else _SUCCESS
    )


def assemble(kind: type[T], **fields: object) -> T:
    """A frozen dataclass from fields that need no check, much quicker than its constructor."""
    value = object.__new__(kind)
    object.__setattr__(value, "__dict__", fields)
    return value


@dataclass(frozen=True)
class Usage:
    """CPU seconds, and bytes of memory.

    `max_rss` is the peak of the largest process, or `None` where it may be the parent's.
    `peak_memory` is that of the whole tree, or `None` without `limits`.
    """

    user_time: float
    system_time: float
    max_rss: int | None
    peak_memory: int | None = None
