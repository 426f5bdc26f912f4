"""The library's descriptors: each has one owner, and none survives a fork."""

from __future__ import annotations

import errno
import fcntl
import os
import select
import threading
import weakref
from collections.abc import Callable, Collection
from typing import Any, Self, TypeVar

from .native import ffi, lib

T = TypeVar("T")

# Held from opening a descriptor until it is listed, through a whole launch, and around
# each reap and signal. So a fork, a finalizer or another thread sees none of them half done.
lock = threading.RLock()

# What else a forked copy of the process must forget.
after_fork: list[Callable[[], None]] = []

# Each closes some descriptors that we can do without, and returns whether it had any. They are
# asked in this order. Until its module is loaded, each has none.
dispensers: dict[str, Callable[[], bool]] = dict.fromkeys(("ticker", "tethers", "lanes"), bool)

_open: dict[int, weakref.ref[Fd]] = {}


class Fd:
    """Owns a descriptor. `number` is -1 once it is closed, and in a forked copy."""

    __slots__ = ("__weakref__", "_entry", "number")

    def __init__(self, number: int, precious: bool = False) -> None:
        """Takes `number` over, and closes it on failure, unless it is too `precious` to fail.

        Hold `lock` from before it was opened. An -errno from the C core is raised.
        """
        self.number = -1
        if number < 3:  # The host closed a standard stream: its print() must not reach us.
            checked(number)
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
        return with_room(duplicate, self.number)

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
        if self.number >= 0 and _open is not None:  # It is None late in the interpreter's exit
            with lock:
                number, self.number = self.number, -1
                if _open.get(number, self) is self._entry:
                    del _open[number]
                    lib.ac_close(number)  # It does not matter if the host closed it first.

    __del__ = close

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()


def with_room(make: Callable[..., T], *arguments: Any) -> T:
    """Calls `make`, which opens descriptors. If they run out, the dispensable ones give way."""
    with lock:
        while True:
            try:
                return make(*arguments)
            except OSError as error:
                if not make_room(error):
                    raise


def make_room(error: OSError) -> bool:
    """Whether that was a want of descriptors, and some have now given way. It needs `lock`."""
    return error.errno == errno.EMFILE and any(dispense() for dispense in dispensers.values())


plug_closed_streams: Callable[[], int] = lib.ac_plug_streams


def above_streams(make: Callable[..., T], *arguments: Any) -> T:
    """Calls `make`, so that what it opens is not a standard stream even for a moment."""
    with lock:
        plugs = plug_closed_streams()
        try:
            return make(*arguments)
        finally:
            lib.ac_unplug_streams(plugs)


def for_writing(path: str | bytes, flags: int) -> Fd:
    with lock:
        return Fd(above_streams(os.open, path, flags, 0o666))


def duplicate(number: int) -> Fd:
    with lock:
        return Fd(fcntl.fcntl(number, fcntl.F_DUPFD_CLOEXEC, 3))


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


def pipe(for_any_user: bool) -> tuple[Fd, Fd]:
    """A pipe between children. Those between a child and us come with its launch."""
    ends = ffi.new("int[2]")
    with lock:
        checked(lib.ac_open_pipe(ends, for_any_user))
        return pair(*ends)


def socket_pair(*, stream: bool = False) -> tuple[Fd, Fd]:
    """Both ends block. Without `stream` it keeps message boundaries."""
    ends = ffi.new("int[2]")
    with lock:
        checked(lib.ac_socket_pair(ends, stream))
        return pair(*ends)


def pending_signals(numbers: Collection[int]) -> Fd:
    """Readable while one of these blocked signals is pending."""
    with lock:
        return Fd(lib.ac_signal_fd(sum(1 << number - 1 for number in numbers)))


def timer(period: float) -> Fd:
    """Readable after each period, of less than a second. Hold `lock`."""
    return Fd(lib.ac_timer_fd(int(period * 1e9)))


def is_open(number: int) -> bool:
    try:
        os.get_inheritable(number)
    except OSError:
        return False
    return True


def require_open(option: str, number: int) -> None:
    """Call it before making any descriptor, or one of ours could take the closed number."""
    if not is_open(number):
        raise OSError(errno.EBADF, f"{os.strerror(errno.EBADF)} ({number} is not open)", option)


def is_ready(number: int, *, write: bool = False) -> bool:
    waiting = select.poll()
    waiting.register(number, select.POLLOUT if write else select.POLLIN)
    return bool(waiting.poll(0))


def has_hung_up(number: int) -> bool:
    return bool(lib.ac_hung_up(number))


def write(number: int, data: bytes | memoryview) -> int:
    """How much fitted, which may be 0. With no reader it raises, and sends no SIGPIPE."""
    with ffi.from_buffer(data) as pointer:
        result: int = lib.ac_write(number, pointer, len(data))
    return 0 if result == -errno.EAGAIN else checked(result)


def checked(result: int) -> int:
    """Turns the C core's -errno into an exception."""
    if result < 0:
        raise OSError(-result, os.strerror(-result))
    return result


def _disown() -> None:
    for number, entry in list(_open.items()):
        if (owner := entry()) is not None:
            owner.number = -1
        lib.ac_close(number)
    _open.clear()
    try:
        for forget in after_fork:
            forget()
    finally:
        lock.release()


os.register_at_fork(before=lock.acquire, after_in_parent=lock.release, after_in_child=_disown)
