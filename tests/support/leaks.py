"""Finds the descriptors, threads and processes that a test leaves."""

import asyncio
import os
import signal
import threading
import uuid
from contextlib import suppress
from pathlib import Path

from aiochild._kernel import spawn
from tests.support import SLOWDOWN
from tests.support.processes import children, environment, is_alive, pids, stat, wait_until

# Every process that a test starts inherits this variable, so even orphans can be traced.
MARK = "AIOCHILD_TEST_MARK"


def descriptors():
    found = {}
    for name in os.listdir("/proc/self/fd"):
        with suppress(FileNotFoundError):  # the listing's own
            found[int(name)] = os.readlink(f"/proc/self/fd/{name}")
    return found


def threads():
    """All but the workers that trio and anyio keep for reuse. The package uses neither pool."""
    cached = {t.native_id for t in threading.enumerate() if t.name.startswith(("Trio", "AnyIO"))}
    return set(map(int, os.listdir("/proc/self/task"))) - cached


def warm_up():
    """libuv keeps one pipe for good, from its first loop on."""
    with suppress(ImportError):
        import uvloop

        uvloop.run(asyncio.sleep(0))


class Watch:
    def __init__(self):
        self.mark = uuid.uuid4().hex
        self._descriptors = descriptors()
        self._threads = threads()
        self._children = set(children())
        self._strangers = set(pids())
        self._records = set(spawn._live)

    def marked(self):
        """The live processes that descend from this test."""
        needle = f"{MARK}={self.mark}".encode()
        new = set(pids()) - self._strangers
        return [pid for pid in new if needle in environment(pid) and is_alive(pid)]

    def new_descriptors(self):
        return dict(descriptors().items() - self._descriptors.items())

    def assert_clean(self):
        unreaped = {pid: stat(pid)[0] for pid in set(children()) - self._children}
        alive = [] if wait_until(lambda: not self.marked(), 2 * SLOWDOWN) else self.marked()
        survivors = {pid: Path(f"/proc/{pid}/cmdline").read_bytes() for pid in alive}
        for pid in survivors:
            with suppress(ProcessLookupError):
                os.kill(pid, signal.SIGKILL)
        threads_ended = wait_until(lambda: threads() <= self._threads, 2 * SLOWDOWN)
        left = {
            "children": unreaped,
            "descendants": survivors,
            "descriptors": self.new_descriptors(),
            "threads": set() if threads_ended else threads() - self._threads,
            "records": spawn._live - self._records,
        }
        assert not any(left.values()), f"the test left {left}"
