"""All that a child does before its exec, gathered before the clone."""

from __future__ import annotations

import os
import struct
from collections.abc import Mapping
from typing import Any

from .._command import Command
from . import environment
from .identity import Identity
from .native import lib

_MOVE = struct.Struct("3i")
_LIMIT = struct.Struct("3Q")
_OWN_DESCRIPTORS = (b"/dev/fd/", b"/proc/self/fd/")


class Plan:
    """The Python side of `struct ac_plan`. `flags` holds `lib.AC_...` bits."""

    def __init__(
        self, program: bytes, argv: tuple[bytes, ...], variables: environment.Environment
    ) -> None:
        self.program = program
        self.argv = argv
        self.environment = variables
        self.flags: int = lib.AC_CLOSE_OTHERS
        self.cwd = b""
        self.moves: list[tuple[int, int, int]] = []  # source, target, open flags
        self.paths: dict[int, bytes] = {}  # by the index of the move
        self.limits: list[tuple[int, int, int]] = []
        self.groups: tuple[int, ...] = ()
        self.fields: dict[str, int] = {}  # further members of the struct
        # Whether the caller wants an event at the exec. Without one, which is cheaper,
        # a failure to start is seen at the exit that follows it.
        self.confirm = True

    def move(self, source: int, target: int) -> None:
        self.moves.append((source, target, 0))

    def open(self, path: bytes, target: int, flags: int) -> None:
        self.paths[len(self.moves)] = path
        self.moves.append((lib.AC_FROM_PATH, target, flags))
        if path.startswith(_OWN_DESCRIPTORS):  # as a shell's <(...) gives
            number = path.rpartition(b"/")[2]
            if number.isdigit() and len(number) < 10:
                require_open(os.fsdecode(path), int(number))
                self.move(int(number), lib.AC_HOLD)

    def become(self, identity: Identity) -> None:
        if identity.groups is not None:
            self.flags |= lib.AC_SET_GROUPS
            self.groups = identity.groups
        if identity.gid is not None:
            self.flags |= lib.AC_SET_GID
            self.fields["gid"] = identity.gid
        if identity.uid is not None:
            self.flags |= lib.AC_SET_UID
            self.fields["uid"] = identity.uid

    def data(self) -> bytes:
        """What follows the header, in the order that api.h gives."""
        parts = [_LIMIT.pack(*limit) for limit in self.limits]
        parts += [_MOVE.pack(*move) for move in self.moves]
        if self.groups:
            parts.append(struct.pack(f"{len(self.groups)}I", *self.groups))
        search = self.environment.search if self.program and b"/" not in self.program else b""
        strings = (self.program, search, self.cwd, *self.paths.values(), *self.argv)
        parts.append(b"\0".join((*strings, self.environment.block)))
        return b"".join(parts)

    def fill(self, header: Any) -> None:
        header.flags = self.flags
        header.limit_count = len(self.limits)
        header.move_count = len(self.moves)
        header.group_count = len(self.groups)
        header.argument_count = len(self.argv)
        header.variable_count = len(self.environment.variables)
        for name, value in self.fields.items():
            setattr(header, name, value)


def plan_for(command: Command) -> Plan:
    """Covers every option but the identity and the containment, and no standard stream."""
    argv = command._encoded
    program = argv[0] if command.executable is None else os.fsencode(command.executable)
    plan = Plan(program, argv, environment.of(command))
    if command.die_with_parent:
        plan.flags |= lib.AC_TETHER
    if command.cwd is not None:
        plan.flags |= lib.AC_CHDIR
        plan.cwd = os.fsencode(command.cwd)
    if command.umask is not None:
        plan.flags |= lib.AC_SET_UMASK
        plan.fields["umask"] = command.umask
    if command.nice:
        plan.flags |= lib.AC_SET_NICE
        plan.fields["nice"] = max(-40, min(40, command.nice))
    if command.rlimits:
        for resource, limit in command.rlimits.items():
            soft, hard = limit if isinstance(limit, tuple) else (limit, limit)
            plan.limits.append((resource, soft % 2**64, hard % 2**64))
    if passed := command.pass_fds:
        moves = passed if isinstance(passed, Mapping) else {fd: fd for fd in passed if fd > 2}
        for target, source in moves.items():
            require_open("pass_fds", source)
            plan.move(source, target)
    return plan


def require_open(option: str, fd: int) -> None:
    """Call it before making any descriptor, or one of ours could take the closed number."""
    try:
        os.get_inheritable(fd)
    except OSError as error:
        raise OSError(error.errno, f"{error.strerror} ({fd} is not open)", option) from None
