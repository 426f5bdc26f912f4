"""A child that runs under the keeper of native/keeper/, because its plan needs one."""

from __future__ import annotations

import dataclasses
import signal
from collections.abc import Callable
from functools import partial
from typing import Any

from .._model.outcome import TreeLimit
from .._model.status import Usage
from . import fds, local, procfs, tether
from .local import LocalProcess
from .native import lib
from .plan import Plan
from .process import EXITED, STARTING, at_least, read_usage
from .remote import Delegated, RemoteProcess

# Until then the keeper's messages wait, so that a short command wakes us only once.
_FIRST_LOOK = 0.01

_BREACHES: dict[int, TreeLimit] = {
    lib.AC_OVER_MEMORY: "memory",
    lib.AC_OVER_PROCESSES: "processes",
    lib.AC_OVER_CPU_TIME: "cpu_time",
}


def start(plan: Plan) -> KeptProcess:
    """Starts a keeper, which starts the child. It needs `fds.lock`."""
    channel, keepers_end = fds.socket_pair()
    try:
        is_awaited = bool(plan.flags & lib.AC_CONFIRM)
        plan = plan.copy()
        plan.flags = plan.flags & ~lib.AC_CONFIRM | lib.AC_KEPT  # The keeper always confirms.
        plan.hand(keepers_end, lib.AC_CHANNEL)
        process = KeptProcess(plan, channel, local.start(plan), is_awaited)
    except BaseException:
        channel.close()
        raise
    finally:
        keepers_end.close()
    if plan.flags & lib.AC_TETHER:
        tether.tie_to_thread(process)
    return process


class Tree(Delegated):
    """All the descendants of a keeper."""

    keeper = 0  # its pid, once that is known

    def __init__(self, channel: fds.Fd, wake: Callable[[], object]) -> None:
        super().__init__(channel, wake, procfs.descendants)

    def members(self) -> list[int]:
        return self._members(self.keeper) if self.is_listening and self.keeper else []


class UnderKeeper(RemoteProcess):
    """A keeper's child, whether that keeper is our own child or a fork server's."""

    parent_guards_start = True
    containment: Tree

    def __init__(
        self, plan: Plan, channel: fds.Fd, wake: Callable[[], object], wants_pidfd: bool
    ) -> None:
        super().__init__(plan, Tree(channel, wake), "keeper", wants_pidfd)
        self._has_limits = plan.command.limits is not None
        self._cleanups = plan.cleanups

    def _hear(self, message: Any) -> None:
        self.breach = _BREACHES.get(message.over)
        if message.kind == lib.AC_USAGE:
            self._seen = at_least(self._seen, read_usage(message.exit))
        else:
            super()._hear(message)

    def _read_usage_now(self) -> Usage:
        reaped = procfs.reaped_usage(self.containment.keeper)
        usage = procfs.usage(self.containment.members(), reaped)
        if self._has_limits:  # The keeper may not have looked yet.
            usage = dataclasses.replace(usage, peak_memory=usage.max_rss)
        return at_least(usage, self.usage or usage)

    def _is_gone(self) -> bool:
        if not super()._is_gone():
            return False
        return self.loss is None or all(clean_up() for clean_up in self._cleanups)


class KeptProcess(UnderKeeper):
    """The child of a keeper of our own. Nothing is left when that keeper is reaped."""

    def __init__(self, plan: Plan, channel: fds.Fd, keeper: LocalProcess, is_awaited: bool) -> None:
        super().__init__(plan, channel, partial(_wake, keeper), keeper.pidfd is not None)
        self.pid = self.containment.keeper = keeper.pid  # until the child's is known
        self.pipes = keeper.pipes
        self._keeper = keeper
        if not is_awaited:
            self.first_look = _FIRST_LOOK

    def waits_on(self) -> tuple[int, ...]:
        # The keeper's exit counts from the start: only then is its lane sure to be drained.
        keepers_exit = self._keeper.waits_on()[:1]
        return keepers_exit if self.first_look else super().waits_on() + keepers_exit

    def _listen(self) -> bool:
        self.first_look = 0
        news = self._keeper.poll()
        news = super()._listen() or news
        if self._keeper.state >= EXITED and self.containment.is_listening:
            self._lose_parent()  # A fork holds the socket's other end.
        return news

    def _lose_parent(self) -> None:
        self._keeper.poll()
        if self.failure is None:
            self.failure, self.culprit = self._keeper.failure, self._keeper.culprit
        super()._lose_parent()

    def _is_gone(self) -> bool:
        return self._keeper.state >= EXITED and super()._is_gone()

    def close(self) -> None:
        super().close()
        self._keeper.close()


def _wake(keeper: LocalProcess) -> None:
    keeper.poll()
    if keeper.state > STARTING:
        keeper.signal(signal.SIGCONT)
