"""What the kernel layer's tests share."""

import os
import shutil
import signal
import sys
import tempfile
import traceback
import warnings

import pytest

from tests.support import SLOWDOWN, host_argv
from tests.support.processes import stat, wait_until


def needs(program):
    return pytest.mark.skipif(not shutil.which(program), reason=f"needs {program}")


def assert_never_killed(pid):
    """Then kills it. A process that has been sent SIGKILL no longer stops."""
    os.kill(pid, signal.SIGSTOP)
    assert wait_until(lambda: (stat(pid) or "X")[0] in "TZX") and stat(pid)[0] == "T"
    os.kill(pid, signal.SIGKILL)


def in_fork(code, loop="asyncio", *, cwd=None):
    """As `in_host`, but in a fork of this process, which starts ten times as quickly.

    The fork leads a session. It may remember what this process has learnt of the kernel.
    """
    source = host_argv(code, loop)[-1]
    with tempfile.TemporaryFile() as stdout, tempfile.TemporaryFile() as stderr:
        with warnings.catch_warnings(action="ignore"):  # that this process has threads
            pid = os.fork()
        if pid == 0:
            _be_the_host(source, cwd, stdout.fileno(), stderr.fileno())
        status = os.waitpid(pid, 0)[1]
        shown, complaints = (os.pread(each.fileno(), 1 << 20, 0) for each in (stdout, stderr))
    assert (status, complaints) == (0, b""), complaints.decode()
    return shown.decode()


def _be_the_host(source, cwd, stdout, stderr):
    try:
        os.setsid()
        os.chdir(cwd or ".")
        signal.signal(signal.SIGALRM, signal.SIG_DFL)
        signal.alarm(int(90 * SLOWDOWN))
        for target, fd in enumerate((os.open(os.devnull, os.O_RDONLY), stdout, stderr)):
            os.dup2(fd, target)
        sys.stdout, sys.stderr = (open(fd, "w", 1, closefd=False) for fd in (1, 2))  # noqa: SIM115
        exec(source, {"__name__": "__main__"})
    except BaseException:
        traceback.print_exc()
    finally:
        os._exit(0)
