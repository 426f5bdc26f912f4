"""How often a supervised call fails with EINTR, where the kernel's own would never."""

import os
import sys
import tempfile

from aiochild import Sandbox, run_sync

CALLS = 100_000
_CHILD = f"""
import ctypes, errno, signal, sys
libc = ctypes.CDLL(None, use_errno=True)
period, restarts = 1 / int(sys.argv[1]), sys.argv[2] == "True"
signal.signal(signal.SIGALRM, lambda *_: None)
signal.siginterrupt(signal.SIGALRM, not restarts)
signal.setitimer(signal.ITIMER_REAL, period, period)
errors = [ctypes.get_errno() for _ in range({CALLS}) if libc.chmod(b".", 0o700) < 0]
signal.setitimer(signal.ITIMER_REAL, 0)
assert set(errors) <= {{errno.EINTR}}
print(len(errors))
"""


def measure():
    os.environ["AIOCHILD_ISOLATION"] = "supervisor"
    print(f"Of {CALLS:,} calls of chmod on Linux {os.uname().release}:")
    with tempfile.TemporaryDirectory() as work:
        for rate, restarts in (10, False), (1000, False), (1000, True):
            child = [sys.executable, "-c", _CHILD, str(rate), str(restarts)]
            result = run_sync(child, cwd=work, sandbox=Sandbox([work]), text=True)
            handler = "with" if restarts else "without"
            print(
                f"{int(result.stdout)} failed in {result.duration:.1f} s, at {rate} signals a "
                f"second to a handler {handler} SA_RESTART"
            )
