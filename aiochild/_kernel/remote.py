"""A process that another one reaps for us: a keeper's child, or a fork server's."""

from __future__ import annotations

import errno
import os
import signal
import sys
from collections.abc import Callable
from typing import Any

from .._model.outcome import Loss
from .._model.status import ExitStatus, from_wait_status
from . import blocks, fds, procfs
from .failure import read_report
from .native import ffi, lib, unpack
from .plan import Move, Plan
from .process import EMPTY, EXITED, FAILED, RUNNING, STARTING, Containment, Process, read_usage

_OWN_MESSAGES = range(lib.AC_STARTED, lib.AC_USAGE + 1)  # Each is a `struct ac_message`.
_MOST_AT_ONCE = 1024  # more than a channel holds, yet a flood of messages cannot block the loop


class Delegated(Containment):
    """The child's parent holds it, and signals it when we ask on `channel`.

    `wake_parent` continues that parent, in case a descendant has stopped it. `members`
    lists what is contained, given the child's pid.
    """

    is_listening = True  # The parent has yet to say that nothing is left.
    child = 0  # its pid, once it has started
    _was_killed = False

    def __init__(
        self,
        channel: fds.Fd,
        wake_parent: Callable[[], object],
        members: Callable[[int], list[int]],
    ) -> None:
        self.channel = channel
        self._wake_parent = wake_parent
        self._members = members

    def signal(self, number: int, whom: int) -> None:
        if number and self.is_listening and not self._was_killed:
            self.request(whom, number)
            # One SIGKILL for all is enough, since the parent repeats it.
            self._was_killed = (number, whom) == (signal.SIGKILL, lib.AC_REQUEST_SIGNAL)
        elif number:
            self._wake_parent()

    def request(self, kind: int, value: int = 0) -> None:
        """Sends a `struct ac_request`, unless the parent is gone. It needs `fds.lock`."""
        if self.is_listening:
            result = lib.ac_request(self.channel.number, kind, value)
            self._wake_parent()
            if result == -errno.EAGAIN:
                raise BlockingIOError(errno.EAGAIN, "the child's parent is not taking more signals")

    def is_empty(self) -> bool:
        return not self.is_listening

    def members(self) -> list[int]:
        return self._members(self.child) if self.is_listening else []


class RemoteProcess(Process):
    """Follows the `struct ac_message`s on the channel. `parent` names their sender."""

    containment: Delegated

    def __init__(self, plan: Plan, containment: Delegated, parent: Loss, wants_pidfd: bool) -> None:
        super().__init__(0, None)
        self.containment = containment
        self._plan: Plan | None = plan  # until we know how the start went
        self._listeners = dict(plan.listeners)
        self._parent = parent
        self._wants_pidfd = wants_pidfd

    def waits_on(self) -> tuple[int, ...]:
        if self.containment.is_listening:
            return (self.containment.channel.number,)
        return () if self.pidfd is None or self._child_is_dead() else (self.pidfd.number,)

    def poll(self) -> bool:
        with fds.opening():  # A message may bring a descriptor.
            news = self._listen()
            if self.state is EXITED and self.containment.is_empty() and self._is_gone():
                self.state, news = EMPTY if self.failure is None else FAILED, True
        return news

    def _is_gone(self) -> bool:
        return self._child_is_dead()

    def _listen(self) -> bool:
        news, containment = False, self.containment
        packet, number = ffi.new("char[]", lib.AC_PACKET_CAPACITY), ffi.new("int *")
        for _ in range(_MOST_AT_ONCE):
            if not containment.is_listening or containment.channel.number < 0:
                break
            size = lib.ac_message_receive(containment.channel.number, packet, number)
            if size == -errno.EAGAIN:
                return news
            news = True
            if size > 0:
                attached = None if number[0] < 0 else fds.Fd(number[0])
                self._receive(ffi.buffer(packet, size)[:], attached)
            else:
                self._lose_parent()
        else:
            return news
        if containment.is_listening and self.owner == os.getpid():
            self._lose_parent()  # The collector took the channel, which ends the child.
        return news

    def _receive(self, packet: bytes, attached: fds.Fd | None) -> None:
        kind = int.from_bytes(packet[:4], sys.byteorder)
        if kind in self._listeners:
            self._listeners[kind](self, packet, attached)
            return
        if kind == lib.AC_STARTED and self._wants_pidfd and self.pidfd is None:
            self.pidfd = attached
        elif attached is not None:
            attached.close()
        if kind in _OWN_MESSAGES:
            self._hear(unpack("ac_message", packet))

    def _hear(self, message: Any) -> None:
        if message.kind == lib.AC_EXITED:
            self.status, self.usage = (
                from_wait_status(message.exit.status),
                read_usage(message.exit),
            )
            self.state = EXITED
        elif message.kind == lib.AC_EMPTY:
            self.usage = read_usage(message.exit)
            self.containment.is_listening, self.state = False, EXITED
        elif self._plan is not None:
            self.pid = self.containment.child = message.pid
            if message.kind != lib.AC_STARTED:
                self._fail(read_report(message.report), self._plan)
            elif self.state is STARTING:
                self.state = RUNNING
            self._plan = None

    def peek_status(self) -> ExitStatus | None:
        with fds.lock:
            pidfd = -1 if self.pidfd is None else self.pidfd.number
            if pidfd < 0 or not fds.is_ready(pidfd):
                return None
            status = procfs.zombie_status(self.pid)
            if lib.ac_pidfd_signal(pidfd, 0, False) < 0:  # It is reaped, so that was a stranger.
                status = lib.ac_exit_info(pidfd)
        return None if status < 0 else from_wait_status(status)

    def _lose_parent(self) -> None:
        self.loss = self._parent
        self.containment.is_listening, self.state = False, EXITED
        if self.pidfd is not None:  # The parent's tether does this too, if it had one.
            lib.ac_pidfd_signal(self.pidfd.number, signal.SIGKILL, True)
            lib.ac_pidfd_signal(self.pidfd.number, signal.SIGKILL, False)

    def _child_is_dead(self) -> bool:
        number = -1 if self.pidfd is None else self.pidfd.number
        return self.loss is None or number < 0 or fds.is_ready(number)

    def close(self) -> None:
        with fds.lock:
            self.containment.is_listening = False
            self.containment.channel.close()
            if self.pidfd is not None:
                self.pidfd.close()


def open_pipes(plan: Plan) -> tuple[list[fds.Fd | None], list[fds.Fd]]:
    """For a plan that another process carries out. Returns our ends, and the child's to send."""
    if lib.AC_FROM_PIPE not in plan.sources():
        return [None] * 3, []
    block = blocks.Block(plan)
    try:
        with fds.opening():
            result = lib.ac_open_pipes(block.memory)
        if result < 0:
            lib.ac_close_pipes(block.memory, True)
            fds.checked(result)
        childs = list(block.memory.childs_ends)
        plan.moves = tuple(
            Move(childs[move.target], move.target) if move.source == lib.AC_FROM_PIPE else move
            for move in plan.moves
        )
        return block.take_pipes()[:3], [fds.Fd(number) for number in childs if number >= 0]
    finally:
        block.reclaim()
