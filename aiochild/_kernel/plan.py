"""All that a child does before it runs, gathered before the clone."""

from __future__ import annotations

import os
import struct
from collections.abc import Callable, Iterable, Mapping
from itertools import starmap
from typing import Any, NamedTuple

from .. import _model
from .._model.command import Command
from .._model.maps import Variables
from . import environment, fds
from .identity import Identity
from .native import KEEPER, lib

_MOVE = struct.Struct("3i")
_MOVE_SIZE = _MOVE.size
_COUNTS = ("move_count", "path_count", "argument_count", "variable_count")
_LIMIT = struct.Struct("3Q").pack
_SLASH = ord("/")  # `in` finds a number ten times as quickly as it finds bytes.
_OWN_DESCRIPTORS = (b"/dev/fd/", b"/proc/self/fd/")
_USUAL: int = lib.AC_CLOSE_OTHERS | lib.AC_TETHER
_NEEDS_KEEPER: int = lib.AC_KEPT | lib.AC_SET_IDS
_OWN_GROUP: int = lib.AC_NEW_GROUP | lib.AC_WHOLE_GROUP
_CAPTURED = _MOVE.pack(lib.AC_FROM_PATH, 0, os.O_RDWR) + b"".join(
    [_MOVE.pack(lib.AC_FROM_PIPE, number, 0) for number in (1, 2)]
)

keeper_path = os.fsencode(KEEPER)


class Move(NamedTuple):
    """A `struct ac_move`."""

    source: int
    target: int
    detail: int


class Plan:
    """The Python side of `struct ac_plan`. `STEPS` says what each option adds to it."""

    cwd = b""
    limits: tuple[tuple[int, int, int], ...] = ()
    groups: tuple[int, ...] = ()
    rules: tuple[bytes, ...] = ()  # of the sandbox
    cgroup = b""  # for the keeper to make
    pipe_size = 0

    def __init__(self, command: Command, *, sets_pwd: bool = True) -> None:
        self.command = command
        self.program = command._encoded.partition(b"\0")[0]
        self.flags = _USUAL
        self.contain = ""  # Nothing stops it but its caller, as under asyncio.
        self.moves = b""  # packed: see `listed_moves`
        self.paths: tuple[bytes, ...] = ()  # of the moves that open one
        self.fields: dict[str, int] = {}  # further members of the struct
        self.environment = self.inherited = environment.inherited()
        if options := command._options:
            for name, step in STEPS.items():
                if name in options:
                    step(self, options[name])
            if sets_pwd and self.cwd and command.env is None:
                self._set_pwd()

    # ---- The options

    def _enter(self, directory: Any) -> None:
        self.flags |= lib.AC_CHDIR
        self.cwd = os.fsencode(directory)

    def _replace_environment(self, variables: Variables) -> None:
        self.environment = environment.Environment(variables.strings, variables.block)

    def _add_to_environment(self, variables: Variables) -> None:
        self.environment = self.environment.changed(variables)

    def _set_pwd(self) -> None:
        extra = self.command._options.get("extra_env")
        if extra is None or "PWD" not in extra.strings:
            try:
                directory: str | None = environment.working_directory(self.cwd)
            except OSError:  # Ours has been removed.
                directory = None
            self.environment = self.environment.changed(Variables({"PWD": directory}))

    def _execute(self, program: Any) -> None:
        self.program = os.fsencode(program)

    def _pass(self, passed: Any) -> None:
        moves = passed if isinstance(passed, Mapping) else {fd: fd for fd in passed if fd > 2}
        for target, source in moves.items():
            fds.require_open("pass_fds", source)
            self.move(source, target)

    def _set_umask(self, mask: int) -> None:
        self.flags |= lib.AC_SET_UMASK
        self.fields["umask"] = mask

    def _add_nice(self, increment: int) -> None:
        if increment:
            self.flags |= lib.AC_SET_NICE
            self.fields["nice"] = max(-40, min(40, increment))

    def _set_rlimits(self, limits: Mapping[int, Any]) -> None:
        for resource, limit in limits.items():
            soft, hard = limit if isinstance(limit, tuple) else (limit, limit)
            self.limits += ((resource, soft % 2**64, hard % 2**64),)

    def _watch_tree(self, limits: _model.Limits) -> None:
        from .limits import orders

        if (contain := self.command.contain) not in ("auto", "tree"):
            raise ValueError(f"limits count the whole tree, so contain cannot be {contain!r}")
        fields, self.cgroup = orders(limits)
        self.fields.update(fields)

    def _confine(self, sandbox: _model.Sandbox) -> None:
        from .sandbox import orders

        fields, self.rules = orders(sandbox)
        self.fields.update(fields)

    def _outlive_parent(self, _: bool) -> None:
        self.flags &= ~lib.AC_TETHER

    def become(self, identity: Identity) -> None:
        """`user`, `group` and `extra_groups`, once they are looked up."""
        if identity.groups is not None:
            self.flags |= lib.AC_SET_GROUPS
            self.groups = identity.groups
        if identity.gid is not None:
            self.flags |= lib.AC_SET_GID
            self.fields["gid"] = identity.gid
        if identity.uid is not None:
            self.flags |= lib.AC_SET_UID
            self.fields["uid"] = identity.uid

    @property
    def uid(self) -> int | None:
        return self.fields.get("uid")

    # ---- Descriptors

    def move(self, source: int, target: int, detail: int = 0) -> None:
        self.moves += _MOVE.pack(source, target, detail)

    def listed_moves(self) -> list[Move]:
        return list(starmap(Move, _MOVE.iter_unpack(self.moves)))

    def sources(self) -> list[int]:
        return memoryview(self.moves).cast("i")[::3].tolist()

    def targets(self) -> list[int]:
        return memoryview(self.moves).cast("i")[1::3].tolist()

    def pipe(self, target: int) -> None:
        """Our end of it will be in the process's `pipes`."""
        self.move(lib.AC_FROM_PIPE, target, self.pipe_size)

    def open(self, path: bytes, target: int, flags: int) -> None:
        self.paths += (path,)
        self.move(lib.AC_FROM_PATH, target, flags)
        if path.startswith(_OWN_DESCRIPTORS):  # as a shell's <(...) gives
            number = path.rpartition(b"/")[2]
            if number.isdigit() and len(number) < 10:
                fds.require_open(os.fsdecode(path), int(number))
                self.move(int(number), lib.AC_HOLD)

    def capture_output(self) -> None:
        """The usual streams: /dev/null, and two pipes."""
        self.paths += (b"/dev/null",)
        self.moves += _CAPTURED

    def join_stderr_to_stdout(self) -> None:
        self.move(lib.AC_FROM_STDOUT, 2)

    def keep_inheritable_descriptors(self) -> None:
        self.flags &= ~lib.AC_CLOSE_OTHERS

    # ---- Its group, and its signals

    def contain_as(self, contain: str, *, new_group: bool) -> None:
        """With `new_group` it leads a session too, if we have a controlling terminal."""
        self.contain = contain
        if new_group:
            self.flags |= _OWN_GROUP
        elif contain == "group":
            self.flags |= lib.AC_WHOLE_GROUP

    def lead_session(self, *, with_terminal: bool = False) -> None:
        """The terminal is descriptor 0."""
        self.flags |= lib.AC_NEW_SESSION | (lib.AC_TERMINAL if with_terminal else 0)

    def join_group(self, group: int) -> None:
        """0 is a new one, in our session."""
        self.flags |= lib.AC_JOIN_GROUP
        self.fields["pgid"] = group

    @property
    def stays_in_our_group(self) -> bool:
        return not self.flags & (lib.AC_NEW_GROUP | lib.AC_NEW_SESSION | lib.AC_JOIN_GROUP)

    def inherit_signals(self, *, mask: Iterable[int] | None, ignored: Iterable[int]) -> None:
        """No `mask` means this thread's. Those in `ignored` stay ignored if they are now."""
        if mask is None:
            self.flags |= lib.AC_INHERIT_MASK
        self.fields["signal_mask"] = sum([1 << number - 1 for number in mask or ()])
        self.fields["keep_ignored"] = sum([1 << number - 1 for number in ignored])

    def confirm_exec(self) -> None:
        """Asks for an event at the exec. Otherwise a failure shows at the exit that follows."""
        self.flags |= lib.AC_CONFIRM

    # ---- For the C core

    def parts(self) -> tuple[bytes, bytes, int, int, int, int]:
        """The data in the order that api.h gives: up to the environment, and from there on.

        Then come the counts of its moves, paths, arguments and variables.
        """
        variables, program, command, data = self.environment, self.program, self.command, self.moves
        search = variables.search if program and _SLASH not in program else b""
        if self.limits or self.groups:
            groups = struct.pack(f"{len(self.groups)}I", *self.groups)
            data = b"".join([*starmap(_LIMIT, self.limits), data, groups])
            self.fields.update(limit_count=len(self.limits), group_count=len(self.groups))
        paths = self.paths + self.rules + ((self.cgroup,) if self.cgroup else ())
        data = b"\0".join((data + program, search, self.cwd, *paths, command._encoded, b""))
        rest = variables.block
        if self.flags & _NEEDS_KEEPER:
            self.fields["keeper_at"] = len(data) + len(rest)
            rest += keeper_path + b"\0"
        moves = len(self.moves) // _MOVE_SIZE
        return data, rest, moves, len(self.paths), len(command.argv), len(variables.variables)

    def encode(self) -> tuple[bytes, dict[str, int]]:
        """For another process: the data, and the members of the header."""
        data, rest, *counts = self.parts()
        members = dict(zip(_COUNTS, counts, strict=True))
        return data + rest, {"flags": self.flags, **members, **self.fields}


# In order. An option that is not here is the engine's, or is looked up first: see `become`.
STEPS: dict[str, Callable[[Plan, Any], None]] = {
    "cwd": Plan._enter,
    "env": Plan._replace_environment,
    "extra_env": Plan._add_to_environment,
    "executable": Plan._execute,
    "pass_fds": Plan._pass,
    "umask": Plan._set_umask,
    "nice": Plan._add_nice,
    "rlimits": Plan._set_rlimits,
    "limits": Plan._watch_tree,
    "sandbox": Plan._confine,
    "die_with_parent": Plan._outlive_parent,
}
