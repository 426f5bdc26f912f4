"""Telling a group's live members from its zombies, which the kernel counts alike."""

from __future__ import annotations

import os
import time

_CROWD = 500
_census: tuple[float, float, dict[int, list[int]]] = (0.0, 0.0, {})


def proc_is_ours() -> bool:
    """False without /proc, or with one that numbers another PID namespace."""
    try:
        return os.readlink("/proc/self") == str(os.getpid())
    except OSError:
        return False


def live_member(group: int, suspect: int | None) -> int | None:
    """A live process of the group, trying `suspect` first; 0 if we cannot tell."""
    if suspect and _group_of(suspect) == group and _is_alive(suspect):
        return suspect
    if not proc_is_ours():
        return 0
    seen: set[int] = set()
    try:
        # A member may fork and exit while we look, so look until nothing has changed.
        for _ in range(4):
            fresh = [pid for pid in _pids() if pid not in seen]
            settled = bool(seen)
            for pid in fresh:
                found = _group_of(pid)
                if found == group and _is_alive(pid):
                    return pid
                settled = settled and found not in (group, None)
            if settled:
                return None
            seen.update(fresh)
    except OSError:
        pass
    return 0


def may_have_members(group: int, born: float) -> bool:
    """False if a recent census of a crowded machine found the leader alone.

    Without this, stopping thousands of children would read /proc thousands of times.
    """
    global _census
    taken, expires, members = _census
    now = time.monotonic()
    if taken < born or now > expires:
        try:
            pids = _pids()
        except OSError:
            return True
        if len(pids) < _CROWD or not proc_is_ours():
            return True
        members = {}
        for pid in pids:
            members.setdefault(_group_of(pid) or 0, []).append(pid)
        _census = (now, now + 20 * (time.monotonic() - now), members)
    return members.get(group) != [group]


def _pids() -> list[int]:
    return [int(name) for name in os.listdir("/proc") if name.isdigit()]


def _group_of(pid: int) -> int | None:
    try:
        return os.getpgid(pid)
    except OSError:
        return None


def _is_alive(pid: int) -> bool:
    try:
        with open(f"/proc/{pid}/stat", "rb", buffering=0) as file:
            fields = file.read(1024).rpartition(b")")[2].split()
    except (FileNotFoundError, ProcessLookupError):
        return False
    except OSError:
        return True
    # A process whose first thread has ended shows as a zombie while its others run.
    return bool(fields) and (fields[0] not in (b"Z", b"X") or int(fields[17]) > 1)
