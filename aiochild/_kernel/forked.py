"""The launcher whose children a fork server makes. native/api.h says what it is sent."""

from __future__ import annotations

import errno
import os
import signal
from collections.abc import Callable
from functools import partial

from .._model.command import Command
from . import environment, fds, features, procfs, sandbox, sockets
from .launch import ENGINE_OPTIONS, Launcher
from .native import lib, pack
from .plan import Plan
from .process import STARTING, Process
from .remote import Delegated, RemoteProcess, open_pipes
from .tether import tie_to_thread

_MOST_PASSED = 240  # The rest of what one message can carry is for our own.
_REASONS = {
    "executable": "the child runs a function",
    "limits": "they need a keeper, and its children have none; use rlimits",
    **dict.fromkeys(
        ("user", "group", "extra_groups"), "the child has the server's memory, and its key"
    ),
}


class ServerLost(ConnectionError):
    """The server ended before the function began, so it is safe to ask again."""


class ForkLauncher(Launcher):
    """Asks on `control`, which must have room. `server` is its process, if that is ours.

    `deliver` takes over our end of the child's data socket. It gets the plan too, and the
    bytes that must go first. With `by_value`, the server loads cloudpickle before it forks.
    """

    name = "a fork server"
    options = ENGINE_OPTIONS | {"cwd", "env", "extra_env", "pass_fds", "umask", "nice", "rlimits"}
    options |= sandbox.OPTIONS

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
        if command.contain == "tree":
            raise ValueError("a fork server has no contain='tree': use 'group' or 'process'")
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

    def launch(self, plan: Plan) -> ForkedProcess:
        if plan.keeper_reason:
            raise ValueError(f"{plan.keeper_reason} needs a keeper, which a fork server lacks")
        wants_pidfd = features.current_backend() != "vfork"
        _add_inherited_streams(plan)
        channel, servers_end = fds.socket_pair()
        ours: list[fds.Fd | None] = [channel]
        theirs = [servers_end]
        try:
            data, childs_end = stream_pair()
            ours.append(data)
            theirs.append(childs_end)
            try:
                theirs.append(fds.Fd(os.open(".", os.O_PATH)))
            except PermissionError:  # as after `sudo -u`: it stays where the server is
                pass
            attached = [fd.number for fd in theirs]
            pipes, childs_ends = open_pipes(plan)
            ours += pipes
            theirs += childs_ends
            self._ask(plan, attached + [source for source in plan.sources() if source >= 0])
            # The server forks meanwhile. If we fail here, it kills a child that has run nothing.
            head = encode(plan, has_directory=len(attached) == 3, wants_pidfd=wants_pidfd)
            self._deliver(data.moved(), plan, head)
        except BaseException:
            theirs += filter(None, ours)
            raise
        finally:
            for fd in theirs:
                fd.close()
        process = ForkedProcess(plan, channel, self._server, wants_pidfd)
        process.pipes = pipes
        tie_to_thread(process)
        return process

    def _ask(self, plan: Plan, attached: list[int]) -> None:
        kind = lib.AC_CALL | (lib.AC_CALL_LEADS_GROUP if plan.contain == "group" else 0)
        kind |= lib.AC_CALL_BY_VALUE if self._by_value else 0
        try:
            sockets.send(self._control.number, bytes([kind]), attached)
        except ConnectionError:
            pass  # The channel ends, as it would had the server died a moment later.


class ForkedProcess(RemoteProcess):
    def __init__(
        self, plan: Plan, channel: fds.Fd, server: Process | None, wants_pidfd: bool
    ) -> None:
        group = Delegated(channel, partial(_wake, server), _members)
        super().__init__(plan, group, "fork server", wants_pidfd)

    def _lose_parent(self) -> None:
        if self.state is STARTING and self.failure is None:
            self.failure = ServerLost(
                errno.ECONNRESET, "The fork server ended before it could start the function"
            )
        super()._lose_parent()


def _wake(server: Process | None) -> None:
    if server is not None:
        server.signal(signal.SIGCONT)


def _members(leader: int) -> list[int]:
    return procfs.group_members(leader) if leader else []


def stream_pair() -> tuple[fds.Fd, fds.Fd]:
    """Our end never waits, and the other one does."""
    ours, theirs = fds.socket_pair(stream=True)
    os.set_blocking(ours.number, False)
    return ours, theirs


def encode(plan: Plan, *, has_directory: bool = False, wants_pidfd: bool = False) -> bytes:
    """A `struct ac_call` and a plan, but for the environment, which Python has to set."""
    bare = plan.copy()
    bare.environment = environment.EMPTY
    call = pack("ac_call", has_directory=has_directory, wants_pidfd=wants_pidfd, group=os.getpgrp())
    return call + bare.encode()


def _add_inherited_streams(plan: Plan) -> None:
    """A child of ours would have inherited these, and one of the server's does not."""
    for number in {0, 1, 2}.difference(plan.targets()):
        if fds.is_open(number):
            plan.move(number, number)
        else:
            plan.open(b"/dev/null", number, os.O_RDWR)
