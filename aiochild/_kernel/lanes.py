"""Lanes: low-numbered sockets that spare a spawn from copying a big descriptor table.

The child starts on our own table, copies only its low end, and fetches its own
descriptors from a lane. A lane serves one child at a time. Everything here but
`reserve_descriptors` needs `fds.lock`.

Without a reservation, a crowd of children gets lanes for as long as it lasts, since
their own pipes make the table big.
"""

from __future__ import annotations

import errno
import os
from typing import Any

from . import fds, features
from .native import lib

_COUNT = 8
_CROWD = 4  # Lanes come with this many live children, and go when at most one is left.
_HEADROOM = 64

_children = 0
_reserved = False

_all: list[Lane] = []
_free: list[Lane] = []


class Lane:
    """Each end is known by its cookie, since the host may close it and reuse the number."""

    def __init__(self) -> None:
        # Plain numbers, because an Fd would close its own without a look at the cookie.
        self._near, self._far = (end.detach() for end in fds.socket_pair())
        self.floor = self._far + 1
        self._cookies = self._read_cookies()

    def _read_cookies(self) -> list[int]:
        return [lib.ac_lane_cookie(self._near), lib.ac_lane_cookie(self._far)]

    def offer(self, block: Any) -> bool:
        """Queues the plan's descriptors for the child, if this lane can carry them."""
        header = block.plan
        header.lane_fd = self._far
        header.lane_floor = self.floor
        header.lane_cookie = self._cookies[1]
        result = lib.ac_lane_send(block, self._near, self._cookies[0])
        if result >= 0:
            return True
        header.lane_cookie = 0
        if result == -errno.ESTALE:
            self.close()
        else:
            self.release(emptied=True)
        return False

    def release(self, *, emptied: bool) -> None:
        if not emptied:  # What a dead child left would hold its pipes open, and reach the next.
            lib.ac_lane_drain(self._far, self._cookies[1])
        if not _are_wanted():
            self.close()
        elif self in _all:
            _free.append(self)

    def is_intact(self) -> bool:
        cookies = self._read_cookies()
        return all(cookies) and cookies == self._cookies

    def close(self) -> None:
        for number, cookie in zip((self._near, self._far), self._cookies, strict=True):
            if lib.ac_lane_cookie(number) == cookie:
                os.close(number)
        for lanes in (_all, _free):
            if self in lanes:
                lanes.remove(self)


def take(block: Any) -> Lane | None:
    if not _all and _children >= _CROWD:
        _open()
    if _free and (lane := _free.pop()).offer(block):
        return lane
    return None


def _are_wanted() -> bool:
    return _reserved or _children > 1


def any_free() -> bool:
    return bool(_free)


def note_children(count: int) -> None:
    global _children
    _children = count
    if not _are_wanted():
        while _free:
            _free[-1].close()


def reserve_descriptors() -> None:
    """Keeps 16 low descriptors, so that a spawn costs no more as this process opens more.

    Call it at start-up. It is idempotent, and does nothing where it cannot help.
    """
    global _reserved
    with fds.lock:
        _reserved = True
        for lane in _free.copy():
            if not lane.is_intact():
                lane.close()
        _open()


def _open() -> None:
    try:
        if features.current_backend() == "vfork" or not features.has(lib.AC_HAS_CLOSE_RANGE):
            return
        while len(_all) < _COUNT:
            lane = Lane()
            # The spawns that lanes serve must not find the table full because of them.
            if not lane.is_intact() or lane.floor + _HEADROOM > os.sysconf("SC_OPEN_MAX"):
                lane.close()
                return
            _all.append(lane)
            _free.append(lane)
    except OSError:
        pass  # Spawns work without lanes.


def _forget() -> None:
    global _children, _reserved
    _children, _reserved = 0, False
    for lane in _all.copy():
        lane.close()


fds.after_fork.append(_forget)
