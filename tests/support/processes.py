"""Facts about processes, read from /proc and so independent of the library."""

import os
import time
from pathlib import Path


def stat(pid):
    """The fields of /proc/PID/stat from the state on, or None."""
    try:
        return Path(f"/proc/{pid}/stat").read_bytes().rpartition(b")")[2].decode().split() or None
    except OSError:
        return None


def pids():
    return [int(name) for name in os.listdir("/proc") if name.isdigit()]


def is_alive(pid):
    fields = stat(int(pid))
    return fields is not None and fields[0] not in "ZX"


def environment(pid):
    """Waits out an exec, during which /proc shows none. Empty if we cannot read it."""
    while True:
        try:
            with open(f"/proc/{pid}/environ", "rb", buffering=0) as file:
                if found := file.read(4 << 20):  # An exec could fall between two reads.
                    return found
        except OSError:
            return b""
        if not (fields := stat(pid)):
            return b""
        size, code_start, env_start, env_end = (int(fields[i]) for i in (20, 23, 47, 48))
        if not size or (code_start and env_start == env_end):  # An exec sets code_start last.
            return b""
        time.sleep(0.001)


def children_of(parent):
    return [pid for pid in pids() if (stat(pid) or "00")[1] == str(parent)]


def children():
    """Ours, zombies included."""
    try:
        os.waitid(os.P_ALL, 0, os.WEXITED | os.WNOHANG | os.WNOWAIT)
    except ChildProcessError:
        return []
    return children_of(os.getpid())


def wait_until(test, timeout=20):
    deadline = time.monotonic() + timeout
    while not (outcome := test()) and time.monotonic() < deadline:
        time.sleep(0.005)
    return outcome
