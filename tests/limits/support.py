"""What the tests of limits share."""

import os
import re
import signal
import sys
import time
from pathlib import Path

import pytest

from aiochild import Limits, run_sync
from tests.support import SLOWDOWN

MIB = 2**20
# Every hog is bounded, and then waits, so that a limit that fails shows as a timeout.
HOG = "data = b'x' * (96 << 20); import time; time.sleep(60)"
SLEEPERS = "for i in 1 2 3 4 5 6 7 8; do sleep 60 & done; wait"
SPIN = """
import os, signal, time
def spin(seconds):
    while time.process_time() < seconds: pass
def in_turn(count, seconds):
    for _ in range(count):
        if not os.fork():
            spin(seconds)
            os._exit(0)
        try: os.wait()
        except ChildProcessError: pass
"""
NOT_DUMPABLE = "import ctypes; ctypes.CDLL(None).prctl(4, 0, 0, 0, 0)\n"
# Root reads every process's files. Without its capabilities it is like any other user.
UNPRIVILEGED = ["setpriv", "--bounding-set=-all", "--inh-caps=-all"] if os.geteuid() == 0 else []


def limited(command, **limits):
    return run_sync(command, limits=Limits(**limits), timeout=40 * SLOWDOWN, check=False)


def limited_without_privilege(command, **limits):
    """The verdict and the peak in MiB, from a host with no capability, as in a container."""
    code = f"""if True:
        import aiochild
        limits = aiochild.Limits(**{limits!r})
        result = aiochild.run_sync({command!r}, limits=limits, timeout={40 * SLOWDOWN}, check=False)
        assert result.stopped_by or result.ok, result.stderr
        print(result.stopped_by, result.usage.peak_memory >> 20)
    """
    verdict, peak = run_sync([*UNPRIVILEGED, sys.executable, "-c", code], text=True).stdout.split()
    return None if verdict == "None" else verdict, int(peak)


def file_system(folder):
    return run_sync(["stat", "-f", "-c", "%T", folder], text=True).stdout.strip()


def require_disk(folder):
    if file_system(folder) == "tmpfs":
        pytest.skip("the temporary folder is not on a disk")


def cpu(usage):
    return usage.user_time + usage.system_time


def assert_stopped_by(limit, result):
    assert (result.stopped_by, result.returncode) == (limit, -signal.SIGKILL), result.stderr


def assert_left_alone(result):
    assert (result.stopped_by, result.returncode) == (None, 0), result.stderr


def is_resting(keeper):
    """Whether the keeper sleeps through a span in which it would otherwise take four samples."""

    def wakings():
        status = Path(f"/proc/{keeper}/status").read_text()
        return re.search(r"\nvoluntary_ctxt_switches:\s+(\d+)", status)[1]

    before = wakings()
    time.sleep(0.045)
    return wakings() == before
