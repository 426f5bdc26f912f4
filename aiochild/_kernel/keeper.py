"""A child that runs under the keeper of native/keeper/, because its plan needs one."""

from __future__ import annotations

import dataclasses
import signal
from collections.abc import Callable
from functools import partial
from typing import Any

from .._model.outcome import TreeLimit
from .._model.status import Usage
from . import fds, procfs, spawn, tether
from .containment import members_of
from .native import lib
from .plan import Plan
from .process import EXITED, STARTING, at_least, read_usage
from .remote import Delegated, RemoteProcess
from .spawn import LocalProcess

_BREACHES: dict[int, TreeLimit] = {
    lib.AC_OVER_MEMORY: "memory",
    lib.AC_OVER_PROCESSES: "processes",
    lib.AC_OVER_CPU_TIME: "cpu_time",
    lib.AC_OVER_DISK: "disk",
}


def start(plan: Plan) -> KeptProcess:
    """Starts a keeper, which starts the child. It needs `fds.lock`."""
    channel, keepers_end = fds.socket_pair()
    try:
        plan = plan.copy()
        plan.flags = plan.flags & ~lib.AC_CONFIRM | lib.AC_KEPT  # The keeper always confirms.
        plan.hand(keepers_end, lib.AC_CHANNEL)
        process = KeptProcess(plan, channel, spawn.start(plan))
    except BaseException:
        channel.close()
        raise
    finally:
        keepers_end.close()
    if plan.flags & lib.AC_TETHER:
        tether.tie_to_thread(process)
    return process


class Tree(Delegated):
    """What a keeper holds: all its descendants, unless `scope` is narrower."""

    keeper = 0  # its pid, once that is known
    session = 0  # the one that the child began in

    def __init__(self, channel: fds.Fd, wake: Callable[[], object], scope: int) -> None:
        super().__init__(channel, wake, self._list)
        self._scope = scope

    def _list(self, child: int) -> list[int]:
        if not self.keeper:
            return []
        if self._scope == lib.AC_CONTAIN_TREE:
            return procfs.descendants(self.keeper)
        return members_of(child, self._scope, keeper=self.keeper, session=self.session)


class UnderKeeper(RemoteProcess):
    """A keeper's child, whether that keeper is our own child or a fork server's."""

    parent_guards_start = True
    containment: Tree

    def __init__(
        self, plan: Plan, channel: fds.Fd, wake: Callable[[], object], wants_pidfd: bool
    ) -> None:
        super().__init__(plan, Tree(channel, wake, plan.scope), "keeper", wants_pidfd)
        self._has_limits = plan.command.limits is not None
        self._shares_memory = not plan.execs  # with a fork server, which is free
        self._cleanups = plan.cleanups

    def _hear(self, message: Any) -> None:
        if message.keeper:
            self.containment.keeper, self.containment.session = message.keeper, message.session
        self.breach = _BREACHES.get(message.over)
        if message.kind == lib.AC_USAGE:
            self._seen = at_least(self._seen, read_usage(message.exit))
        else:
            super()._hear(message)

    def _read_usage_now(self) -> Usage:
        reaped = procfs.reaped_usage(self.containment.keeper)
        usage = procfs.usage(members := self.containment.members(), reaped)
        if self._has_limits:  # The keeper's figures are up to a sample late.
            sizes = map(procfs.anonymous_memory, () if self._shares_memory else members)
            held = max(sizes, default=0)
            usage = dataclasses.replace(usage, peak_memory=held, disk_written=0)
        return at_least(usage, self.usage or usage)

    def _is_gone(self) -> bool:
        if not super()._is_gone():
            return False
        return self.loss is None or all(clean_up() for clean_up in self._cleanups)


class KeptProcess(UnderKeeper):
    """The child of a keeper of our own. Our direct child is that keeper's guard."""

    def __init__(self, plan: Plan, channel: fds.Fd, guard: LocalProcess) -> None:
        super().__init__(plan, channel, partial(_wake, guard), guard.pidfd is not None)
        self.pid = guard.pid  # until the child's is known
        self.pipes = guard.pipes
        self._guard = guard

    def waits_on(self) -> tuple[int, ...]:
        # The guard's exit counts from the start: only then is its lane sure to be drained.
        return super().waits_on() + self._guard.waits_on()[:1]

    def _listen(self) -> bool:
        news = self._guard.poll()
        news = super()._listen() or news
        # A guard that was killed leaves the keeper to kill the tree and then close the channel.
        # One that exited has outlived the keeper, so a fork must hold the channel's other end.
        has_exited = self._guard.status is not None and self._guard.status >= 0
        if has_exited and self.containment.is_listening:
            self._lose_parent()
        return news

    def _lose_parent(self) -> None:
        self._guard.poll()
        if self.failure is None:
            self.failure, self.culprit = self._guard.failure, self._guard.culprit
        super()._lose_parent()

    def _is_gone(self) -> bool:
        return self._guard.state >= EXITED and super()._is_gone()

    def close(self) -> None:
        super().close()
        self._guard.close()


def _wake(guard: LocalProcess) -> None:
    """Continues the guard, which continues the keeper."""
    guard.poll()
    if guard.state > STARTING:
        guard.signal(signal.SIGCONT)
