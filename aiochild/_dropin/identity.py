"""`user`, `group` and `extra_groups` as in `Popen`: each changes its own id and no other."""

from __future__ import annotations

from typing import Any

from .._engine.start import identity_of
from .._kernel.identity import Identity, UnknownIdentity
from .._loops.reactor import Reactor
from .._model.command import Command, with_options

_NO_CHANGE = 2**32 - 1  # The kernel would leave the id as it is, and report success.


def check(user: object, group: object, extra_groups: Any) -> dict[str, Any]:
    """The fields for a `Command`."""
    if isinstance(extra_groups, str):
        raise ValueError("Groups must be a list, not a string")
    if extra_groups is not None:
        extra_groups = tuple(_name_or_id("Group", each) for each in extra_groups)
    return {
        "user": None if user is None else _name_or_id("User", user),
        "group": None if group is None else _name_or_id("Group", group),
        "extra_groups": extra_groups,
    }


def _name_or_id(what: str, value: object) -> str | int:
    if isinstance(value, str):
        return value
    if not isinstance(value, int):
        raise TypeError(f"{what} must be a string or an integer, not {type(value)}")
    if value < 0:
        raise ValueError(f"{what} ID cannot be negative, got {value}")
    if value >= _NO_CHANGE:
        raise OverflowError(f"{what} ID is greater than maximum")
    return value


async def resolve(loop: Reactor, command: Command) -> Identity:
    # With no group, the engine would fetch the user's own. Give it one, and ignore the answer.
    asked = with_options(command, {"group": 0}) if command.group is None else command
    try:
        found = await identity_of(loop, asked, None)
    except UnknownIdentity as error:
        call = "getpwnam" if error.filename == command.user else "getgrnam"
        raise KeyError(f"{call}(): name not found: {error.filename!r}") from None
    assert found is not None
    return Identity(
        found.uid,
        None if command.group is None else found.gid,
        None if command.extra_groups is None else found.groups,
    )
