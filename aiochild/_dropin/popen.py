"""What `transport.get_extra_info("subprocess")` gives."""

from __future__ import annotations

import errno
import io
import math
import os
import signal
import subprocess
import time
from typing import Any

from .._engine.lifecycle import Lifecycle
from .._kernel.process import EXITED, Process

_LONGEST_WAIT = 0.1  # The loop's thread may reap the child, and close what another waits on.


class Popen:
    """The part of `subprocess.Popen` that makes sense while a loop serves the pipes."""

    stdin: io.FileIO | None = None
    stdout: io.FileIO | None = None
    stderr: io.FileIO | None = None

    def __init__(self, lifecycle: Lifecycle, process: Process, args: Any) -> None:
        self._lifecycle = lifecycle
        self._process = process
        self.args = args
        self.pid = process.pid

    @property
    def returncode(self) -> int | None:
        """Raises `ExitStatusLost` if it was lost."""
        return int(self._lifecycle.status()) if self._process.state >= EXITED else None

    def poll(self) -> int | None:
        self._process.poll()
        return self.returncode

    def wait(self, timeout: float | None = None) -> int:
        """Blocks this thread."""
        deadline = time.monotonic() + (math.inf if timeout is None else timeout)
        while (returncode := self.poll()) is None:
            if not self._lifecycle.is_ours:
                raise ChildProcessError(errno.ECHILD, os.strerror(errno.ECHILD))
            left = deadline - time.monotonic()
            if timeout is not None and left <= 0:
                raise subprocess.TimeoutExpired(self.args, timeout)
            self._process.wait_blocking(min(left, _LONGEST_WAIT))
        return returncode

    def send_signal(self, sig: int) -> None:
        self._process.signal(sig)

    def terminate(self) -> None:
        self.send_signal(signal.SIGTERM)

    def kill(self) -> None:
        self.send_signal(signal.SIGKILL)

    def __repr__(self) -> str:
        return f"<Popen: returncode: {self._process.status} args: {self.args!r}>"
