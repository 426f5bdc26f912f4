"""What the sandbox asks of the supervisor. This build has none, so every gap is refused."""

from __future__ import annotations

from ..plan import Plan
from .bpf import Rule
from .policy import Gap, Policy

GAPS = Gap(0)


def obstacle() -> str | None:
    """Why no supervisor can work here, as a clause. None if one can."""
    return "this build has no supervisor"


def rules(policy: Policy) -> list[Rule]:
    """The filter's rows for `policy.supervised`."""
    raise NotImplementedError


def add_to(plan: Plan, policy: Policy) -> None:
    """Has the keeper supervise `policy.supervised`."""
    raise NotImplementedError
