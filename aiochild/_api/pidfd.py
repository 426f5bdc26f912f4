"""A handle on a process that no reuse of its pid can fool."""

from __future__ import annotations

import errno
from typing import NoReturn, Self

from .._kernel import fds, syscalls
from .._loops.current import current_loop
from .._loops.scope import Scope
from .._model import checks
from .._model.errors import ClosedPidFd


class PidFd:
    """A handle on one process, which no reuse of its pid can fool. It owns one descriptor.

    Make one with `PidFd.open`, or get one from `Child.pidfd`. Once it is closed, its methods raise
    an error that is both an `OSError` and a `ValueError`.

    Example:
        with PidFd.open(pid) as process:
            process.send_signal(signal.SIGTERM)
            await process.wait()
    """

    _fd: fds.Fd

    def __init__(self) -> None:
        raise TypeError("use PidFd.open(pid)")

    @classmethod
    def _of(cls, fd: fds.Fd) -> Self:
        self = object.__new__(cls)
        self._fd = fd
        return self

    @classmethod
    def open(cls, pid: int) -> Self:
        """Returns a handle on the process `pid`. Raises `ProcessLookupError` if there is none."""
        return cls._of(syscalls.open_pidfd(checks.integer("pid", pid, 1, checks.INT_MAX)))

    def _open_fd(self) -> fds.Fd:
        if self._fd.number < 0:
            raise ClosedPidFd(errno.EBADF, "this PidFd is closed")
        return self._fd

    def fileno(self) -> int:
        """Returns the descriptor, which stays this object's."""
        return self._open_fd().number

    def send_signal(self, sig: int) -> None:
        """Signals that one process. Raises `ProcessLookupError` once it has been reaped."""
        number = checks.signal_number("sig", sig, lowest=0)
        syscalls.signal_pidfd(self._open_fd(), number)

    async def wait(self) -> None:
        """Returns when the process has exited. It does not reap."""
        with self.dup() as own:  # so that any number of tasks can wait, and `close` is safe
            await Scope(current_loop()).until_ready(own.fileno())

    def dup(self) -> Self:
        """Returns a second handle on the process, which is closed apart from this one."""
        with fds.lock:
            return self._of(self._open_fd().dup())

    def detach(self) -> int:
        """Returns a descriptor that is now the caller's to close, and closes this object."""
        with fds.lock:
            return self._open_fd().detach()

    def close(self) -> None:
        """Closes the descriptor, which does not affect the process. It may be called again."""
        self._fd.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()

    def __reduce__(self) -> NoReturn:
        raise TypeError("a PidFd cannot be pickled or copied: use dup()")

    def __repr__(self) -> str:
        number = self._fd.number
        return f"<PidFd {number if number >= 0 else 'closed'}>"
