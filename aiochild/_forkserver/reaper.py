"""The server's children: it signals them on request, reaps them, and reports on each.

The server is a subreaper, so what a child leaves behind becomes the server's child. While
one of its unreaped children is in a group, that group's number cannot be a stranger's. So
it needs no pidfd to signal safely, nor /proc to see that a group has emptied.
"""

from __future__ import annotations

import os
from _signal import SIGKILL  # type: ignore[import-not-found]

from . import wire
from .events import Events

_EXITED = os.WEXITED | os.WNOHANG | os.WNOWAIT
_LIVE = os.WCONTINUED | os.WNOHANG | os.WNOWAIT  # Without WEXITED, zombies do not count.


def _has_live_child(group: int) -> bool:
    try:
        os.waitid(os.P_PGID, group, _LIVE)
    except ChildProcessError:
        return False
    return True


def _kill(target: int, number: int) -> bool:
    try:
        os.kill(target, number)
    except OSError:
        return False
    return True


class _Child:
    __slots__ = ("channel", "client", "events", "leads_group", "outcome", "pid")

    def __init__(
        self, events: Events, pid: int, channel: int, client: int, leads_group: bool
    ) -> None:
        self.events = events
        self.pid = pid
        self.channel = channel
        self.client = client
        self.leads_group = leads_group
        self.outcome: tuple[int, ...] = ()  # its status and usage, once it is reaped

    def tell(self, kind: int) -> None:
        wire.tell(self.channel, wire.NEWS.pack(kind, self.pid, *self.outcome))

    def obey(self) -> None:
        try:
            request = os.read(self.channel, wire.SIGNAL.size)
        except OSError:
            request = b""
        if len(request) == wire.SIGNAL.size:
            self.signal(*wire.SIGNAL.unpack(request))
        else:  # The caller is gone.
            self.events.unwatch(self.channel)
            self.signal(SIGKILL)

    def signal(self, number: int) -> None:
        if self.outcome:
            if _has_live_child(self.pid):
                _kill(-self.pid, number)
        # It may not have made its group yet, or may have left it.
        elif not (self.leads_group and _kill(-self.pid, number)) or number == SIGKILL:
            _kill(self.pid, number)


class Reaper:
    def __init__(self, events: Events) -> None:
        self._events = events
        self.running: dict[int, _Child] = {}
        self.lingering: list[_Child] = []  # reaped, but their groups live on

    def adopt(self, pid: int, channel: int, client: int, *, leads_group: bool) -> None:
        child = self.running[pid] = _Child(self._events, pid, channel, client, leads_group)
        self._events.watch(channel, child.obey)

    def kill(self, client: int) -> None:
        """All that one client has started."""
        for child in (*self.running.values(), *self.lingering):
            if child.client == client:
                child.signal(SIGKILL)

    def reap(self) -> None:
        try:
            while zombie := os.waitid(os.P_ALL, 0, _EXITED):
                if (child := self.running.pop(zombie.si_pid, None)) is None:
                    os.waitpid(zombie.si_pid, 0)
                else:
                    self._reap_child(child)
        except ChildProcessError:
            pass
        for child in [child for child in self.lingering if not _has_live_child(child.pid)]:
            self.lingering.remove(child)
            self._finish(child)

    def _reap_child(self, child: _Child) -> None:
        lingers = child.leads_group and _has_live_child(child.pid)
        if child.leads_group and not lingers:
            _kill(-child.pid, SIGKILL)  # the last chance, for members that we cannot see
        _, status, usage = os.wait4(child.pid, 0)
        child.outcome = status, int(usage[0] * 1e6), int(usage[1] * 1e6), usage[2]
        if status:  # It may have died before it could say so. A repeat is ignored.
            child.tell(wire.STARTED)
        child.tell(wire.EXITED)
        if lingers:
            self.lingering.append(child)
        else:
            self._finish(child)

    def _finish(self, child: _Child) -> None:
        child.tell(wire.EMPTY)
        self._events.close(child.channel)
