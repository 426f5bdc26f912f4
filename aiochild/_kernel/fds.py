"""The library's descriptors: each has one owner, and none survives a fork."""

from __future__ import annotations

import fcntl
import os
import select
import threading
import weakref
from collections.abc import Callable

# Held from opening a descriptor until it is listed, through a whole launch, and around
# each reap and signal. So a fork, a finalizer or another thread sees none of them half done.
lock = threading.RLock()

# What else a forked copy of the process must forget.
after_fork: list[Callable[[], None]] = []

_open: dict[int, weakref.ref[Fd]] = {}


class Fd:
    """Owns a descriptor. `number` is -1 once it is closed, and in a forked copy."""

    __slots__ = ("__weakref__", "_entry", "number")

    def __init__(self, number: int, *, precious: bool = False) -> None:
        """Takes `number` over, and closes it on failure, unless it is too `precious` to fail.

        Hold `lock` from before it was opened.
        """
        self.number = -1
        if number < 3:  # The host closed a standard stream: its print() must not reach us.
            try:
                moved = fcntl.fcntl(number, fcntl.F_DUPFD_CLOEXEC, 3)
            except OSError:
                if not precious:
                    os.close(number)
                    raise
            else:
                os.close(number)
                number = moved
        self._entry = _open[number] = weakref.ref(self)
        self.number = number

    def dup(self) -> Fd:
        with lock:
            return Fd(fcntl.fcntl(self.number, fcntl.F_DUPFD_CLOEXEC, 3))

    def moved(self) -> Fd:
        """Hands the descriptor to a new owner."""
        with lock:
            return Fd(self.detach(), precious=True)

    def detach(self) -> int:
        """Gives up the descriptor, and returns it (or -1)."""
        with lock:
            number, self.number = self.number, -1
            if number < 0 or _open.get(number) is not self._entry:
                return -1
            del _open[number]
            return number

    def close(self) -> None:
        if self.number >= 0:
            with lock:
                if (number := self.detach()) >= 0:
                    _close(number)

    __del__ = close


def _close(number: int) -> None:
    try:
        os.close(number)
    except OSError:
        pass  # the host closed it first


def pair(first: int, second: int) -> tuple[Fd, Fd]:
    """Takes over two new descriptors. Hold `lock` from before they were opened."""
    try:
        one = Fd(first)
    except OSError:
        os.close(second)
        raise
    try:
        return one, Fd(second)
    except OSError:
        one.close()
        raise


def pipe() -> tuple[Fd, Fd]:
    with lock:
        return pair(*os.pipe2(os.O_CLOEXEC))


def socket_pair() -> tuple[Fd, Fd]:
    """A pair that keeps message boundaries and shows the peer's end."""
    import socket

    with lock:
        first, second = socket.socketpair(socket.AF_UNIX, socket.SOCK_SEQPACKET)
        first.setblocking(True)  # whatever socket.setdefaulttimeout says
        second.setblocking(True)
        return pair(first.detach(), second.detach())


def is_readable(number: int, patience: float = 0) -> bool:
    waiting = select.poll()
    waiting.register(number, select.POLLIN)
    return bool(waiting.poll(patience * 1000))


def checked(result: int) -> int:
    """Turns the C core's -errno into an exception."""
    if result < 0:
        raise OSError(-result, os.strerror(-result))
    return result


def _disown() -> None:
    for number, entry in list(_open.items()):
        if (owner := entry()) is not None:
            owner.number = -1
        _close(number)
    _open.clear()
    try:
        for forget in after_fork:
            forget()
    finally:
        lock.release()


os.register_at_fork(before=lock.acquire, after_in_parent=lock.release, after_in_child=_disown)
