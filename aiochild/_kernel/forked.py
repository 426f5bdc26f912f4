"""The launcher whose children a fork server makes. native/api/server.h says what it is sent."""

from __future__ import annotations

import errno
import os
import signal
import sys
from collections.abc import Callable
from functools import partial
from typing import Any

from .._model.command import Command
from . import environment, fds, features, identity, limits, sandbox, sockets
from .containment import members_of
from .keeper import UnderKeeper
from .launch import ENGINE_OPTIONS, Launcher
from .native import ffi, lib, pack, unpack
from .plan import Plan, Report
from .process import STARTING, Process
from .remote import Delegated, RemoteProcess, open_pipes
from .tether import tie_to_thread

_MOST_PASSED = 240  # The rest of what one message can carry is for our own descriptors.
_REASONS = {
    "executable": "the child is a fork of its interpreter",
    **dict.fromkeys(identity.OPTIONS, "a function has the server's open files, so use its run()"),
}


class ServerLost(ConnectionError):
    """The server ended before the function began, so it is safe to ask again."""


class ServerBusy(Exception):
    """The server's socket took no call, since it is full or we have closed it."""


class ForkLauncher(Launcher):
    """Asks a fork server for a child.

    Args:
        control: The authenticated socket to the server.
        server: Its process, if we started it.
        deliver: Takes over our end of the child's data socket. It also gets the plan, and the
            bytes that it must send first.
        by_value: Has the server import cloudpickle before it forks.
    """

    name = "a fork server"
    options = ENGINE_OPTIONS | {"cwd", "env", "extra_env", "pass_fds", "umask", "nice", "rlimits"}
    options |= limits.OPTIONS | sandbox.OPTIONS
    execs = False
    is_isolated = False

    def __init__(
        self,
        control: fds.Fd,
        server: Process | None,
        deliver: Callable[[fds.Fd, Plan, bytes], None],
        by_value: bool,
    ) -> None:
        self._control = control
        self._server = server
        self._deliver = deliver
        self._by_value = by_value

    @classmethod
    def check(cls, command: Command) -> None:
        super().check(command)
        if len(command.pass_fds) > _MOST_PASSED:
            raise ValueError(
                f"pass_fds can take at most {_MOST_PASSED} descriptors to a fork server"
            )

    @classmethod
    def refusal(cls, option: str) -> Exception:
        if option == "die_with_parent":
            return ValueError(f"{option} cannot be False: a fork server's children end with it")
        refusal = super().refusal(option)
        return TypeError(f"{refusal}: {_REASONS[option]}") if option in _REASONS else refusal

    def launch(self, plan: Plan) -> Process:
        plan.explainers += (_explain,)
        wants_pidfd = features.current_backend() != "vfork"
        _add_inherited_streams(plan)
        channel, servers_end = fds.socket_pair()
        ours: list[fds.Fd | None] = [channel]
        theirs = [servers_end]
        try:
            if plan.keeper_reason:
                plan.add(lib.AC_RECORD_ADOPTED, pack("ac_adopted"))
                plan.move(servers_end.number, lib.AC_CHANNEL)
            data, childs_end = stream_pair()
            ours.append(data)
            theirs.append(childs_end)
            try:
                with fds.opening():
                    theirs.append(fds.Fd(os.open(".", os.O_PATH)))
            except PermissionError:  # as after `sudo -u`: the child stays where the server is
                pass
            attached = [fd.number for fd in theirs]
            pipes, childs_ends = open_pipes(plan)
            ours += pipes
            theirs += childs_ends
            self._ask(plan, attached + [source for source in plan.sources() if source >= 0])
            # The server forks meanwhile. If we fail here, it kills a child that has run nothing.
            head = encode(
                plan,
                has_directory=len(attached) == 3,
                wants_pidfd=wants_pidfd,
                is_isolated=self.is_isolated,
            )
            self._deliver(data.moved(), plan, head)
        except BaseException:
            theirs += filter(None, ours)
            raise
        finally:
            for fd in theirs:
                fd.close()
        kind = AdoptedProcess if plan.keeper_reason else ForkedProcess
        process = kind(plan, channel, partial(_wake, self._server), wants_pidfd)
        process.pipes = pipes
        tie_to_thread(process)
        return process

    def _ask(self, plan: Plan, attached: list[int]) -> None:
        kind = lib.AC_CALL | plan.scope
        kind |= lib.AC_CALL_BY_VALUE if self._by_value else 0
        kind |= lib.AC_CALL_KEPT if plan.keeper_reason else 0
        if self._control.number < 0:
            raise ServerBusy
        try:
            sockets.send(self._control.number, bytes([kind]), attached)
        except BlockingIOError:
            raise ServerBusy from None
        except ConnectionError:
            pass  # The channel ends, as it would had the server died a moment later.


class ProgramLauncher(ForkLauncher):
    """Asks for a child that gives up the files and the shared memory of the server's modules."""

    options = ForkLauncher.options | identity.OPTIONS
    is_isolated = True


class ForkedProcess(RemoteProcess):
    """A child of the server's own."""

    def __init__(
        self, plan: Plan, channel: fds.Fd, wake: Callable[[], object], wants_pidfd: bool
    ) -> None:
        family = Delegated(channel, wake, partial(_members, plan.scope))
        super().__init__(plan, family, "fork server", wants_pidfd)
        self._scope = plan.scope
        self._family: Any = None  # our own hold on it, in case the server is killed

    def _hear(self, message: Any) -> None:
        if message.kind == lib.AC_STARTED and self._family is None:
            self._family = family = ffi.new("struct ac_family *")
            pidfd = -1 if self.pidfd is None else self.pidfd.number
            anchor = self.containment.channel.number
            lib.ac_family_open(family, message.pid, self._scope, pidfd, anchor)
            family.is_reaped = True  # It is not our child, so it can be at any moment.
        super()._hear(message)

    def _holds_family(self) -> bool:
        """False once the garbage collector has closed a descriptor that the family names."""
        is_closed = self.pidfd is not None and self.pidfd.number < 0
        return self._family is not None and self.containment.channel.number >= 0 and not is_closed

    def _lose_parent(self) -> None:
        _fail_if_starting(self)
        if self._holds_family():  # The server's tether has reached only the child's own group.
            lib.ac_family_signal(self._family, signal.SIGKILL, lib.AC_REQUEST_SIGNAL)
        super()._lose_parent()

    def _is_gone(self) -> bool:
        if self.loss is None or not self._holds_family():
            return super()._is_gone()
        return super()._is_gone() and bool(lib.ac_family_is_empty(self._family))

    def close(self) -> None:
        with fds.lock:
            if self._family is not None:
                lib.ac_family_close(self._family)
        super().close()


def _members(scope: int, leader: int) -> list[int]:
    return members_of(leader, scope, session=leader) if leader else []


class AdoptedProcess(UnderKeeper):
    """A fork of the server that a keeper has adopted. Each reports the death of the other."""

    awaits_checkpoint = False

    def checkpoint(self) -> None:
        """Has the keeper judge the tree, and then count `cpu_time` and `disk` from zero again.

        `breach` has the verdict once `awaits_checkpoint` is false.
        """
        with fds.lock:
            self.awaits_checkpoint = True
            self.containment.request(lib.AC_REQUEST_CHECKPOINT)

    def _receive(self, packet: bytes, attached: fds.Fd | None) -> None:
        kind = int.from_bytes(packet[:4], sys.byteorder)
        if kind == lib.AC_KEEPER_MADE:
            self.containment.keeper = unpack("ac_message", packet).pid
        elif kind == lib.AC_KEEPER_LOST:
            self.loss = "keeper"
        elif kind == lib.AC_SERVER_LOST:
            self.loss = "fork server"
        elif kind == lib.AC_CHECKPOINT:
            (message := unpack("ac_message", packet)).kind = lib.AC_USAGE
            self._hear(message)
            self.awaits_checkpoint = False
        else:
            super()._receive(packet, attached)
            if kind == lib.AC_EXITED and self.loss is not None:
                self.status = None  # That the keeper then killed the child says nothing of it.

    def _lose_parent(self) -> None:
        _fail_if_starting(self)
        self._parent = self.loss or "fork server"
        super()._lose_parent()


def _fail_if_starting(process: Process) -> None:
    if process.state is STARTING and process.failure is None:
        message = "The fork server ended before it could start the child"
        process.failure = ServerLost(errno.ECONNRESET, message)


def _explain(report: Report, plan: Plan) -> tuple[str, bytes] | None:
    if report.step == lib.AC_STEP_THREADS and plan.command.sandbox is None:
        return "cannot change the user of a child in which a module started a thread", plan.program
    if report.step == lib.AC_STEP_ISOLATE:
        return "cannot keep the server's files and shared memory from the program", plan.program
    return None


def _wake(server: Process | None) -> None:
    if server is not None:
        server.signal(signal.SIGCONT)


def stream_pair() -> tuple[fds.Fd, fds.Fd]:
    """Our end never waits, and the other one does."""
    ours, theirs = fds.socket_pair(stream=True)
    os.set_blocking(ours.number, False)
    return ours, theirs


def encode(plan: Plan, **header: bool) -> bytes:
    """A `struct ac_call` and a plan, but for the environment, which Python has to set."""
    bare = plan.copy()
    bare.environment = environment.EMPTY
    return pack("ac_call", group=os.getpgrp(), **header) + bare.encode()


def _add_inherited_streams(plan: Plan) -> None:
    """A child of ours would have inherited these, and one of the server's does not."""
    for number in {0, 1, 2}.difference(plan.targets()):
        if fds.is_open(number):
            plan.move(number, number)
        else:
            plan.open(b"/dev/null", number, os.O_RDWR)
