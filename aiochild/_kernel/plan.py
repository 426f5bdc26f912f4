"""All that a child does before it runs, gathered before the clone."""

from __future__ import annotations

import os
import signal
import struct
from collections.abc import Callable, Iterable, Mapping
from typing import Any, NamedTuple, TypeAlias

from .._model.command import Command, given_options
from .._model.maps import Variables
from . import environment, fds
from .identity import Identity
from .native import KEEPER_PATH, lib, pack

_RECORD = struct.Struct("2I")
_MOVE = struct.Struct("3i")
_INTEGER = struct.Struct("i")
_OWN_DESCRIPTORS = (b"/dev/fd/", b"/proc/self/fd/")
_SCOPES = {
    "process": lib.AC_CONTAIN_PROCESS,
    "group": lib.AC_CONTAIN_GROUP,
    "tree": lib.AC_CONTAIN_TREE,
}


class Move(NamedTuple):
    """A `struct ac_move`: the child's descriptor `target` becomes a copy of our `source`."""

    source: int
    target: int
    detail: int = 0


class Report(NamedTuple):
    """A `struct ac_report`: the step at which a child failed to start, and the errno."""

    step: int
    error: int
    position: int
    detail: bytes


# Says what went wrong and names the file at fault, or gives None for a step that is not its own.
Explainer: TypeAlias = Callable[[Report, "Plan"], tuple[str, str | bytes] | None]
# Gets a message from the keeper, and takes over the descriptor that came with it.
Listener: TypeAlias = Callable[[Any, bytes, fds.Fd | None], object]


class Plan:
    """The Python side of native/api/plan.h: flags, descriptors to move, and tagged records.

    The constructor takes in the command's plain options, by the table `STEPS`. The engine then
    adds the identity, the containment and the streams, and `launch.prepare` adds the limits and
    the sandbox. No attribute is changed in place, so a `copy` is independent of its original.
    """

    def __init__(self, command: Command, *, sets_pwd: bool = True) -> None:
        self.command = command
        self.program = os.fsencode(command.argv[0])
        self.environment = self.inherited = environment.inherited()
        self.cwd = b""
        self.identity: Identity | None = None
        self.flags: int = lib.AC_CLOSE_OTHERS | lib.AC_TETHER
        self.contain = ""  # Nothing stops it but its caller, as under asyncio.
        self.execs = True  # False for a child that goes on running Python, as a fork server's does
        self.scope: int = lib.AC_CONTAIN_PROCESS  # what is stopped with it: see api/family.h
        self.pipe_size = 0
        self.moves: tuple[Move, ...] = ()
        self.paths: tuple[bytes, ...] = ()  # of the moves that open one
        self._handed: tuple[fds.Fd, ...] = ()
        self.records: tuple[tuple[int, bytes], ...] = ()  # each a tag and a body
        self.keeper_reason = ""  # the option that needs a keeper, if any does
        self.keeper_program = KEEPER_PATH
        self.helper_levels = 0  # for `limits`: see struct ac_limits
        self.explainers: tuple[Explainer, ...] = ()
        self.listeners: tuple[tuple[int, Listener], ...] = ()  # by the kind of message
        # What the keeper would have cleared away, had it not been killed. Each is called until
        # it returns True.
        self.cleanups: tuple[Callable[[], bool], ...] = ()
        options = given_options(command)
        for name, step in STEPS.items():
            if name in options:
                step(self, options[name])
        if sets_pwd and self.cwd and command.env is None:
            self._set_pwd()

    def copy(self) -> Plan:
        twin = object.__new__(Plan)
        vars(twin).update(vars(self))
        return twin

    # ---- Records

    def add(self, tag: int, *parts: bytes) -> None:
        """Adds a record whose body is `parts`, joined: usually a `native.pack`, then a path."""
        self.records += ((tag, b"".join(parts)),)

    def bodies(self, tag: int) -> list[bytes]:
        """The bodies of the records that were added with this tag, in order."""
        return [body for each, body in self.records if each == tag]

    def need_keeper(self, reason: str) -> None:
        """Has the child run under a keeper. `reason` names the option, for error messages."""
        self.keeper_reason = self.keeper_reason or reason

    # ---- The plain options

    def _enter(self, directory: Any) -> None:
        self.cwd = os.fsencode(directory)
        self.add(lib.AC_RECORD_DIRECTORY, self.cwd)

    def _replace_environment(self, variables: Variables) -> None:
        self.environment = environment.Environment(variables.strings, variables.block)

    def _add_to_environment(self, variables: Variables) -> None:
        self.environment = self.environment.changed(variables)

    def _set_pwd(self) -> None:
        extra = given_options(self.command).get("extra_env")
        if extra is None or "PWD" not in extra.strings:
            try:
                directory: str | None = environment.working_directory(self.cwd)
            except OSError:  # Our own directory has been removed.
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
        self.add(lib.AC_RECORD_UMASK, _INTEGER.pack(mask))

    def _add_nice(self, increment: int) -> None:
        if increment:
            self.add(lib.AC_RECORD_NICE, _INTEGER.pack(max(-40, min(40, increment))))

    def _set_rlimits(self, rlimits: Mapping[int, Any]) -> None:
        for resource, limit in rlimits.items():
            soft, hard = limit if isinstance(limit, tuple) else (limit, limit)
            body = pack("ac_rlimit", resource=resource, soft=soft % 2**64, hard=hard % 2**64)
            self.add(lib.AC_RECORD_RLIMIT, body)

    def _outlive_parent(self, _: bool) -> None:
        self.flags &= ~lib.AC_TETHER

    def become(self, identity: Identity) -> None:
        """Takes in `user`, `group` and `extra_groups`, once their names are looked up."""
        self.identity = uid, gid, groups = identity
        ids = pack(
            "ac_identity",
            uid=-1 if uid is None else uid,
            gid=-1 if gid is None else gid,
            sets_groups=groups is not None,
        )
        self.add(lib.AC_RECORD_IDENTITY, ids, *(struct.pack("I", each) for each in groups or ()))

    @property
    def uid(self) -> int | None:
        """The child's user, if that is to change."""
        return None if self.identity is None else self.identity.uid

    # ---- Descriptors

    def move(self, source: int, target: int, detail: int = 0) -> None:
        """Gives the child our descriptor `source` as its `target`."""
        self.moves += (Move(source, target, detail),)

    def hand(self, fd: fds.Fd, role: int) -> None:
        """Gives a descriptor to the keeper and the child's set-up, and not to the program.

        The C side finds it with `ac_handed(block, role)`. The plan takes `fd` over.
        """
        self._handed += (fd,)
        self.move(fd.number, role)

    def close_handed(self) -> None:
        """Call it once the launch has returned or raised."""
        for fd in self._handed:
            fd.close()

    def sources(self) -> list[int]:
        return [move.source for move in self.moves]

    def targets(self) -> list[int]:
        return [move.target for move in self.moves]

    def pipe(self, target: int) -> None:
        """Makes a standard stream a new pipe. Our end of it will be in `Process.pipes`."""
        self.move(lib.AC_FROM_PIPE, target, self.pipe_size)

    def open(self, path: bytes, target: int, flags: int) -> None:
        """Has the child open `path` as `target`, so that a slow open does not block us."""
        self.paths += (path,)
        self.move(lib.AC_FROM_PATH, target, flags)
        if path.startswith(_OWN_DESCRIPTORS):  # as a shell's <(...) gives
            number = path.rpartition(b"/")[2]
            if number.isdigit() and len(number) < 10:
                fds.require_open(os.fsdecode(path), int(number))
                self.move(int(number), lib.AC_HOLD)

    def join_stderr_to_stdout(self) -> None:
        self.move(lib.AC_FROM_STDOUT, 2)

    def keep_inheritable_descriptors(self) -> None:
        self.flags &= ~lib.AC_CLOSE_OTHERS

    # ---- The child's group, and its signals

    def contain_as_asked(self, *, keeps_terminal: bool) -> None:
        """Settles the command's `contain`.

        With `keeps_terminal` the child stays in our process group, so that it may read our
        terminal. An explicit `contain="group"` overrides that.
        """
        command = self.command
        contain: str = command.contain
        if contain == "auto" and (command.limits is not None or command.sandbox is not None):
            contain = "tree"
        elif contain == "auto":
            contain = "process" if keeps_terminal else "group"
        stays = contain == "process" or (keeps_terminal and contain != "group")
        self.contain_as(contain, new_group=not stays)
        if contain != "tree" and command.contain != "process":
            self.scope = lib.AC_CONTAIN_SESSION
            # A new session is scheduled as a group of its own, whatever its members' nice.
            if not stays and not command.nice:
                self.lead_session()

    @property
    def shares_our_session(self) -> bool:
        """Whether only a keeper could tell the child's family from the rest of its session."""
        return self.scope == lib.AC_CONTAIN_SESSION and not self.flags & lib.AC_NEW_SESSION

    def contain_as(self, contain: str, *, new_group: bool) -> None:
        """With `new_group` the child leads a session too, if we have a controlling terminal."""
        self.contain, self.scope = contain, _SCOPES[contain]
        if new_group:
            self.flags |= lib.AC_NEW_GROUP
        if contain == "tree":
            implied_by = "sandbox" if self.command.limits is None else "limits"
            self.need_keeper(implied_by if self.command.contain == "auto" else "contain='tree'")

    def lead_session(self, *, with_terminal: bool = False) -> None:
        """With `with_terminal`, descriptor 0 becomes the session's controlling terminal."""
        self.flags |= lib.AC_NEW_SESSION | (lib.AC_TERMINAL if with_terminal else 0)

    def join_group(self, group: int) -> None:
        """Puts the child in a process group of our session. 0 makes a new one."""
        self.add(lib.AC_RECORD_JOIN_GROUP, _INTEGER.pack(group))

    @property
    def stays_in_our_group(self) -> bool:
        leads = self.flags & (lib.AC_NEW_GROUP | lib.AC_NEW_SESSION)
        return not leads and not self.bodies(lib.AC_RECORD_JOIN_GROUP)

    def inherit_signals(self, *, mask: Iterable[int] | None, ignored: Iterable[int]) -> None:
        """No `mask` means this thread's. Those in `ignored` stay ignored if they are now."""
        if mask is None:
            mask = signal.pthread_sigmask(signal.SIG_BLOCK, ())
        body = pack("ac_signals", mask=_bits(mask), keep_ignored=_bits(ignored))
        self.add(lib.AC_RECORD_SIGNALS, body)

    def confirm_exec(self) -> None:
        """Asks for an event at the exec. Otherwise a failure shows at the exit that follows."""
        self.flags |= lib.AC_CONFIRM

    # ---- For the C core

    def encode(self) -> bytes:
        """A `struct ac_plan` and its records, for this process or another to carry out."""
        records = [
            (lib.AC_RECORD_MOVES, b"".join([_MOVE.pack(*move) for move in self.moves])),
            (lib.AC_RECORD_PROGRAM, self.program),
            (lib.AC_RECORD_ARGUMENTS, b"\0".join([*map(os.fsencode, self.command.argv), b""])),
            (lib.AC_RECORD_ENVIRONMENT, self.environment.block),
            *[(lib.AC_RECORD_PATH, path) for path in self.paths],
            *self.records,
        ]
        if self.program and b"/" not in self.program:
            records.append((lib.AC_RECORD_SEARCH, self.environment.search))
        if self.keeper_reason or self.identity is not None:
            records.append((lib.AC_RECORD_KEEPER, os.fsencode(self.keeper_program)))
        pieces: list[bytes] = []
        for tag, body in records:
            pieces += _RECORD.pack(tag, len(body)), body, bytes(8 - len(body) % 8)
        data = b"".join(pieces)
        return pack("ac_plan", size=len(data), flags=self.flags, contain=self.scope) + data


def _bits(signals: Iterable[int]) -> int:
    return sum(1 << number - 1 for number in signals)


# The options of `Command` that a plan takes in by itself, in order.
STEPS: dict[str, Callable[[Plan, Any], None]] = {
    "cwd": Plan._enter,
    "env": Plan._replace_environment,
    "extra_env": Plan._add_to_environment,
    "executable": Plan._execute,
    "pass_fds": Plan._pass,
    "umask": Plan._set_umask,
    "nice": Plan._add_nice,
    "rlimits": Plan._set_rlimits,
    "die_with_parent": Plan._outlive_parent,
}
