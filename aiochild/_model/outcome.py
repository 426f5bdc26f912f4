"""What happened to a child besides its exit status, as data. The words derive from it."""

from __future__ import annotations

from typing import Literal, NamedTuple, TypeAlias

from .status import ExitStatus

# Why we stopped a child, as users see it.
StoppedBy: TypeAlias = Literal[
    "timeout", "idle_timeout", "max_output", "memory", "processes", "cpu_time", "request"
]
# A field of `Limits`.
TreeLimit: TypeAlias = Literal["memory", "processes", "cpu_time"]
# The bound that was passed.
Breach: TypeAlias = Literal[
    "timeout",
    "idle_timeout",
    "ready_timeout",
    "server_timeout",
    "max_output",
    "line_length",
    TreeLimit,
]
# Why the exit status, or the hold on the descendants, is gone.
Loss: TypeAlias = Literal["reaped", "unkillable", "keeper", "fork server"]

_BREACHES: dict[Breach, tuple[StoppedBy, str]] = {
    "timeout": ("timeout", "timed out after {:g} s"),
    "idle_timeout": ("idle_timeout", "timed out: it was silent for {:g} s"),
    "ready_timeout": ("timeout", "was not ready after {:g} s"),
    "server_timeout": ("timeout", "timed out after {:g} s, waiting for the fork server"),
    "max_output": ("max_output", "wrote more than max_output, {} bytes"),
    "line_length": ("max_output", "wrote a line longer than {} bytes"),
    "memory": ("memory", "was killed for passing its memory limit of {:g} MiB"),
    "processes": ("processes", "was killed for passing its limit of {} processes"),
    "cpu_time": ("cpu_time", "was killed for passing its limit of {:g} s of CPU time"),
}
_LOSSES: dict[Loss, str] = {
    "reaped": "lost its exit status: other code in this process reaped it "
    "(waitpid(-1), or SIGCHLD is ignored), and this kernel keeps no copy",
    "unkillable": "could not be killed, so it has no exit status",
    "keeper": "lost {}: its keeper was killed",
    "fork server": "lost {}: the fork server was killed",
}


class Outcome(NamedTuple):
    """A pickle holds these fields and their values by name, so add to them, and rename none."""

    breach: Breach | None = None
    limit: float | None = None  # the figure that was passed
    loss: Loss | None = None
    joined: bool = False  # stderr went where stdout did
    words: str | None = None  # all that a pickle of version 1 knows of the above

    @classmethod
    def implied_by(cls, stopped_by: str | None) -> Outcome:
        return next((cls(breach) for breach in _BREACHES if breach == stopped_by), UNEVENTFUL)

    @property
    def stops_as(self) -> StoppedBy | None:
        return None if self.breach is None else _BREACHES[self.breach][0]

    @property
    def is_timeout(self) -> bool:
        return self.stops_as in ("timeout", "idle_timeout")

    @property
    def is_error(self) -> bool:
        """Whatever the status."""
        return not (self.breach is None and self.loss is None and self.words is None)

    @property
    def always_raises(self) -> bool:
        """Whatever `check` says. One of the `Limits` is like a status, which it may excuse."""
        if self.breach in ("memory", "processes", "cpu_time"):
            return self.loss is not None
        return self.is_error

    def describe(self, status: ExitStatus | None) -> str:
        """What the command did, as the rest of a sentence."""
        if self.words is not None:
            return self.words
        if self.breach is not None:
            stops_as, words = _BREACHES[self.breach]
            if self.limit is None:
                return f"was stopped by {stops_as}"
            return words.format(self.limit / 2**20 if self.breach == "memory" else self.limit)
        if self.loss is not None:
            lost = "its exit status" if status is None else "the descendants that it left"
            return _LOSSES[self.loss].format(lost)
        if status is None:
            return "has no exit status"
        return f"was {status.describe()}" if status < 0 else status.describe()


UNEVENTFUL = Outcome()
