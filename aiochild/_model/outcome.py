"""What happened to a child besides its exit status, as data. Errors and messages derive from it."""

from __future__ import annotations

from typing import Literal, NamedTuple, TypeAlias, get_args

from .status import ExitStatus

# A field of `Limits`.
TreeLimit: TypeAlias = Literal["memory", "processes", "cpu_time", "disk"]
# Why we stopped a child, as users see it.
StoppedBy: TypeAlias = Literal["timeout", "idle_timeout", "max_output", "request", TreeLimit]
# The bound that a child passed.
Breach: TypeAlias = Literal[
    "timeout",
    "idle_timeout",
    "ready_timeout",
    "server_timeout",
    "max_output",
    "line_length",
    "session_state",
    TreeLimit,
]
# Why the exit status, or the hold on the descendants, is gone.
Loss: TypeAlias = Literal["reaped", "unkillable", "keeper", "fork server"]

TREE_LIMITS: tuple[TreeLimit, ...] = get_args(TreeLimit)

_BREACHES: dict[Breach, tuple[StoppedBy, str]] = {
    "timeout": ("timeout", "timed out after {:g} s"),
    "idle_timeout": ("idle_timeout", "timed out: it was silent for {:g} s"),
    "ready_timeout": ("timeout", "was not ready after {:g} s"),
    "server_timeout": ("timeout", "timed out after {:g} s, waiting for the fork server"),
    "max_output": ("max_output", "wrote more than max_output, {} bytes"),
    "line_length": ("max_output", "wrote a line longer than {} bytes"),
    "session_state": ("max_output", "left more than {:g} MiB of variables and functions"),
    "memory": ("memory", "passed its memory limit of {:g} MiB"),
    "processes": ("processes", "passed its limit of {} processes"),
    "cpu_time": ("cpu_time", "passed its limit of {:g} s of CPU time"),
    "disk": ("disk", "passed its limit of {:g} MiB written to disk"),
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
    limit: float | None = None  # the figure of the bound that was passed
    loss: Loss | None = None
    joined: bool = False  # The child's stderr went where its stdout did.
    words: str | None = None  # all that a pickle of version 1 knows of the fields above
    lost_work: bool = False  # We stopped leftovers, and the caller had not accepted that.
    of_session: bool = False  # The `breach` is of the limits of its `ShellSession`.

    @classmethod
    def implied_by(cls, stopped_by: str | None) -> Outcome:
        return next((cls(breach) for breach in _BREACHES if breach == stopped_by), UNEVENTFUL)

    @property
    def stops_as(self) -> StoppedBy | None:
        """The `stopped_by` of a child that is stopped for this breach."""
        return None if self.breach is None else _BREACHES[self.breach][0]

    @property
    def is_timeout(self) -> bool:
        return self.stops_as in ("timeout", "idle_timeout")

    @property
    def is_error(self) -> bool:
        """True if a bound was passed or something was lost, which no exit status can excuse."""
        return not (self.breach is None and self.loss is None and self.words is None)

    @property
    def always_raises(self) -> bool:
        """True if even `check=False` raises. That option does excuse one of the `Limits`."""
        return self.loss is not None if self.breach in TREE_LIMITS else self.is_error

    def describe(self, status: ExitStatus | None) -> str:
        """What the command did, as the rest of a sentence."""
        if self.words is not None:
            return self.words
        if self.breach is not None:
            stops_as, words = _BREACHES[self.breach]
            if self.limit is None:
                return f"was stopped by {stops_as}"
            words = words.format(self.limit / 2**20 if "MiB" in words else self.limit)
            if self.of_session:
                return f"was killed with all else in the session, which {words}"
            return words
        if self.loss is not None:
            lost = "its exit status" if status is None else "the descendants that it left"
            return _LOSSES[self.loss].format(lost)
        if status is None:
            return "has no exit status"
        return f"was {status.describe()}" if status < 0 else status.describe()


UNEVENTFUL = Outcome()
