"""A program whose `execve` hangs, because another process holds a write lease on it."""

import shutil
import subprocess
from contextlib import contextmanager

import pytest

from tests.support import python

_HOLDER = """
import fcntl, os, signal, sys
signal.signal(signal.SIGIO, signal.SIG_IGN)
fcntl.fcntl(os.open(sys.argv[1], os.O_RDONLY), fcntl.F_SETLEASE, fcntl.F_WRLCK)
print("held", flush=True)
sys.stdin.read()
"""


@contextmanager
def hanging_program(folder):
    """Yields the path of a copy of `true`. The kernel breaks the lease after 45 s."""
    path = shutil.copy(shutil.which("true"), folder / "true")
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    with subprocess.Popen(python(_HOLDER, path), stderr=subprocess.DEVNULL, **pipes) as holder:
        if holder.stdout.readline() != b"held\n":
            pytest.skip("this file system has no leases")
        yield str(path)
