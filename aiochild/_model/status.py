"""How a child ended, and what it used."""

from __future__ import annotations

import os
from dataclasses import dataclass
from signal import Signals
from typing import Any, NoReturn, Self


class ExitStatus(int):
    """How a child ended. It is an `int` equal to `subprocess`'s return code.

    Args:
        returncode: The exit code, or minus the number of the signal that killed the child.
        core_dumped: Whether the child dumped core.

    Example:
        if result.returncode.signal == signal.SIGSEGV:
            print(result.returncode.describe())
    """

    core_dumped: bool = False

    def __new__(cls, returncode: int, core_dumped: bool = False) -> Self:
        self = int.__new__(cls, returncode)
        if core_dumped:
            self.__dict__["core_dumped"] = True
        return self

    @property
    def code(self) -> int | None:
        """The exit code, or `None` if a signal killed the child."""
        return int(self) if self >= 0 else None

    @property
    def signal(self) -> int | None:
        """The fatal signal, or `None`. It is a `signal.Signals`, unless it is a real-time one."""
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
        """Returns words such as "exited with code 3" or "killed by SIGKILL"."""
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


def from_wait_status(status: int) -> ExitStatus:
    return ExitStatus(os.waitstatus_to_exitcode(status), os.WCOREDUMP(status))


@dataclass(frozen=True)
class Usage:
    """What a child used, as `Result.usage` and `Child.usage()` give it.

    Attributes:
        user_time, system_time: Seconds of CPU time.
        max_rss: The peak of the largest process, in bytes. It is `None` where the kernel's figure
            may be the parent's.
        peak_memory: The peak of the whole tree, in bytes. It is `None` without `limits`.
        disk_written: The bytes that the tree wrote to files on disk. It is `None` without `limits`.
    """

    user_time: float
    system_time: float
    max_rss: int | None
    peak_memory: int | None = None
    disk_written: int | None = None
