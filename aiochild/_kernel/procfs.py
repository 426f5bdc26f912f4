"""What only /proc can tell: who is in a group or a tree, and which of them are zombies."""

from __future__ import annotations

import os

from .._model.status import Usage

# Among the fields of `stat`:
_STATE, _PARENT, _GROUP, _SESSION, _THREADS, _EXIT_CODE = 0, 1, 2, 3, 17, 49
_USER_TIME, _REAPED_USER_TIME = 11, 13  # each before its system time


def proc_is_ours() -> bool:
    """False without /proc, or with one that numbers another PID namespace."""
    try:
        return os.readlink("/proc/self") == str(os.getpid())
    except OSError:
        return False


def group_exists(group: int) -> bool:
    """Zombies count."""
    try:
        os.getpriority(os.PRIO_PGRP, group)  # Unlike signal 0, this cannot touch a stranger.
    except OSError:
        return False
    return True


def group_members(group: int) -> list[int]:
    return [pid for pid in _visible() if _group_of(pid) == group and _is_alive(pid)]


def is_orphaned(group: int) -> bool:
    """Whether no process of its session, outside it, is the parent of a live member."""
    if not proc_is_ours():
        return False
    for member in group_members(group):
        fields = stat(member)
        parent = stat(int(fields[_PARENT])) if fields else []
        if fields and int(fields[_SESSION]) == group:  # The session's own leader has it.
            return False
        if parent and parent[_SESSION] == fields[_SESSION] and int(parent[_GROUP]) != group:
            return False
    return True


def descendants(ancestor: int) -> list[int]:
    children: dict[int, list[int]] = {}
    for pid in _visible():
        if fields := stat(pid):
            children.setdefault(int(fields[_PARENT]), []).append(pid)
    found = children.pop(ancestor, [])
    for pid in found:
        found += children.pop(pid, ())
    return list(filter(_is_alive, found))


def usage(pids: list[int], besides: Usage | None) -> Usage:
    """Of these processes and the children that they have reaped, added to `besides`."""
    used = besides or Usage(0.0, 0.0, None)
    user, system, largest = used.user_time, used.system_time, used.max_rss or 0
    for pid in pids:
        fields = stat(pid)
        for place in (_USER_TIME, _REAPED_USER_TIME):
            more_user, more_system = _seconds(fields, place)
            user, system = user + more_user, system + more_system
        largest = max(largest, _status_size(pid, b"VmHWM"))
    return Usage(user, system, largest or None)


def reaped_usage(pid: int) -> Usage:
    return Usage(*_seconds(stat(pid), _REAPED_USER_TIME), None)


def _seconds(fields: list[bytes], place: int) -> tuple[float, float]:
    rate = os.sysconf("SC_CLK_TCK")
    return (int(fields[place]) / rate, int(fields[place + 1]) / rate) if fields else (0.0, 0.0)


def anonymous_memory(pid: int) -> int:
    """The process's resident bytes that are neither a file's nor shared memory."""
    return _status_size(pid, b"RssAnon")


def _status_size(pid: int, key: bytes) -> int:
    try:
        rest = _read(f"/proc/{pid}/status").partition(b"\n%b:" % key)[2].split(None, 1)
    except OSError:
        return 0
    return int(rest[0]) * 1024 if rest else 0


def name(pid: int) -> str:
    try:
        return os.fsdecode(_read(f"/proc/{pid}/comm").removesuffix(b"\n"))
    except OSError:
        return ""


def zombie_status(pid: int) -> int:
    """Its wait status, or -1."""
    try:
        os.readlink(f"/proc/{pid}/cwd")
    except FileNotFoundError:  # Not PermissionError: then `stat` would show 0 for any status.
        fields = stat(pid) if proc_is_ours() else []
        return int(fields[_EXIT_CODE]) if len(fields) > _EXIT_CODE else -1
    except OSError:
        pass
    return -1


def may_have_open(pid: int, path: str) -> bool:
    try:
        return any(
            os.readlink(f"/proc/{pid}/fd/{fd}") == path for fd in os.listdir(f"/proc/{pid}/fd")
        )
    except OSError as error:
        return isinstance(error, PermissionError)


def stopped_by(pid: int) -> int | None:
    """The signal, or 0 where the kernel does not name it. None if the process is not stopped."""
    fields = stat(pid)
    return int(fields[_EXIT_CODE]) if fields and fields[_STATE] == b"T" else None


def stat(pid: int) -> list[bytes]:
    """The fields of /proc/PID/stat after the name, or none."""
    try:
        return _read(f"/proc/{pid}/stat").rpartition(b")")[2].split()
    except OSError:
        return []


def _read(path: str) -> bytes:
    with open(path, "rb", buffering=0) as file:
        return file.read(4096)


def _visible() -> list[int]:
    try:
        return _pids() if proc_is_ours() else []
    except OSError:
        return []


def _pids() -> list[int]:
    return [int(name) for name in os.listdir("/proc") if name.isdigit()]


def _group_of(pid: int) -> int | None:
    try:
        return os.getpgid(pid)
    except OSError:
        return None


def _is_alive(pid: int) -> bool:
    if not (fields := stat(pid)):
        return _group_of(pid) is not None  # It is there, but hidden from us.
    # A process whose first thread has ended shows as a zombie while its others run.
    return fields[_STATE] not in (b"Z", b"X") or int(fields[_THREADS]) > 1
