"""From `user`, `group` and `extra_groups` to ids."""

from __future__ import annotations

import errno
import grp
import os
import pwd
from typing import NamedTuple

from .._model.command import Command, given_options


class Identity(NamedTuple):
    """`None` leaves that part as it is."""

    uid: int | None
    gid: int | None
    groups: tuple[int, ...] | None


class UnknownIdentity(OSError, ValueError):
    """No such user or group: a failure to start, and a bad argument too."""


OPTIONS = frozenset({"user", "group", "extra_groups"})


def is_wanted(command: Command) -> bool:
    return not OPTIONS.isdisjoint(given_options(command))


def needs_lookup(command: Command) -> bool:
    """Whether `resolve` asks the name service, which can block for long."""
    names = (command.user, command.group, *(command.extra_groups or ()))
    return any(isinstance(name, str) for name in names) or (
        command.user is not None and command.group is None
    )


def resolve(command: Command) -> Identity:
    user = command.user
    uid = user if isinstance(user, int) else None
    gid = None if command.group is None else _gid(command.group)
    groups = None if command.extra_groups is None else tuple(map(_gid, command.extra_groups))
    if user is None:
        return Identity(None, gid, groups)
    own_groups: tuple[int, ...] = ()
    if uid is None or gid is None:
        try:
            entry = pwd.getpwnam(user) if isinstance(user, str) else pwd.getpwuid(user)
        except KeyError:
            problem = (
                "No such user" if uid is None else "Give `group` too: no passwd entry for user"
            )
            raise UnknownIdentity(errno.ENOENT, problem, str(user)) from None
        uid = entry.pw_uid
        if gid is None:
            gid = entry.pw_gid
            own_groups = tuple(os.getgrouplist(entry.pw_name, gid))
    if groups is None and not _keeps_own_groups(uid, gid, own_groups):
        groups = own_groups
    return Identity(uid, gid, groups)


def _keeps_own_groups(uid: int, gid: int, wanted: tuple[int, ...]) -> bool:
    """setgroups needs privilege even to change nothing, so staying oneself skips it."""
    if not uid == os.getuid() == os.geteuid():
        return False
    return uid != 0 or {gid, *os.getgroups()} == {gid, *wanted}


def _gid(group: str | int) -> int:
    try:
        return group if isinstance(group, int) else grp.getgrnam(group).gr_gid
    except KeyError:
        raise UnknownIdentity(errno.ENOENT, "No such group", group) from None
