"""Lanes: low-numbered sockets that spare a spawn from copying a big descriptor table.

The child starts on our own table, copies only its low end, and fetches its own
descriptors from a lane. A lane serves one child at a time. Everything here but
`reserve_descriptors` needs `fds.lock`.

Without a reservation, a crowd of children gets lanes for as long as it lasts, since
their own pipes make the table big.
"""

from __future__ import annotations

import os
import time

from . import fds, features
from .native import ffi, lib

_COUNT = 8
_CROWD = 4  # Lanes come with this many live children, and go when at most one is left.
_HEADROOM = 64
_SHORTAGE = 1.0  # how long they stay away once they have had to give way

_reserved = False
_shut_until = 0.0

bursts: set[int] = set()  # of spawns that wait for their turn, which make a crowd too

_all: list[Lane] = []
free: list[Lane] = []


class Lane:
    def __init__(self) -> None:
        # Plain numbers, because an Fd would close its own without a look at the cookie.
        near, far = (end.detach() for end in fds.socket_pair())
        self._cookies = {near: lib.ac_lane_cookie(near), far: lib.ac_lane_cookie(far)}
        self.ends = ffi.new("struct ac_lane *", [near, far, *self._cookies.values()])

    def release(self, state: int, was_emptied: bool) -> None:
        if state == lib.AC_LANE_STALE:
            self.close()
            return
        if state == lib.AC_LANE_LOADED and not was_emptied:
            lib.ac_lane_drain(self.ends)  # or it would hold pipes open, and reach the next child
        if self in _all:
            free.append(self)

    def is_intact(self) -> bool:
        return all(0 != cookie == lib.ac_lane_cookie(fd) for fd, cookie in self._cookies.items())

    def close(self) -> None:
        for number, cookie in self._cookies.items():
            if lib.ac_lane_cookie(number) == cookie:
                os.close(number)
        for lanes in (_all, free):
            if self in lanes:
                lanes.remove(self)


def take(live_children: int) -> Lane | None:
    if not _all and (live_children >= _CROWD or bursts) and time.monotonic() > _shut_until:
        _open()
    return free.pop() if free else None


def close_spare() -> bool:
    """Closes those that are neither reserved nor in use. Returns whether there were any."""
    if _reserved or not free:
        return False
    while free:
        free[-1].close()
    return True


def _give_way() -> bool:
    global _shut_until
    _shut_until = time.monotonic() + _SHORTAGE
    return close_spare()


def reserve_descriptors() -> None:
    """Keeps 16 low descriptors, so that a spawn costs no more as this process opens more.

    Call it at start-up. It is idempotent, and does nothing where it cannot help.
    """
    global _reserved
    with fds.lock:
        _reserved = True
        for lane in free.copy():
            if not lane.is_intact():
                lane.close()
        _open()


def _open() -> None:
    try:
        if features.current_backend() == "vfork" or not features.has_close_range():
            return
        while len(_all) < _COUNT:
            lane = Lane()
            # The spawns that lanes serve must not find the table full because of them.
            if not lane.is_intact() or lane.ends.far + _HEADROOM >= os.sysconf("SC_OPEN_MAX"):
                lane.close()
                return
            _all.append(lane)
            free.append(lane)
    except OSError:
        pass  # Spawns work without lanes.


def _forget() -> None:
    global _reserved
    _reserved = False
    bursts.clear()
    for lane in _all.copy():
        lane.close()


fds.after_fork.append(_forget)
fds.room_makers.append(_give_way)
