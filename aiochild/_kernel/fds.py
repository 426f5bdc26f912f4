"""The library's descriptors: each has one owner, and none survives a fork."""

from __future__ import annotations

import errno
import fcntl
import os
import select
import threading
import weakref
from collections.abc import Callable, Collection, Iterator
from contextlib import contextmanager
from typing import Any, Self, TypeVar

from .native import ffi, lib

T = TypeVar("T")

# Held from opening a descriptor until it is listed, through a launch, and around each reap and
# signal. So a fork, a finalizer or another thread sees none of them half done. It covers system
# calls that return promptly: never run the user's code under it, or open the user's path.
lock = threading.RLock()

# What else a forked copy of the process must forget.
after_fork: list[Callable[[], None]] = []

# Each closes some descriptors that we can do without, and returns whether it had any.
room_makers: list[Callable[[], bool]] = []

_open: dict[int, weakref.ref[Fd]] = {}


class Fd:
    """Owns a descriptor. `number` is -1 once it is closed, and in a forked copy."""

    __slots__ = ("__weakref__", "_entry", "number")

    def __init__(self, number: int) -> None:
        """Takes `number` over, in the `opening` block that opened it. A -errno is raised."""
        self.number = -1
        checked(number)
        self._entry = _open[number] = weakref.ref(self)
        self.number = number

    def dup(self) -> Fd:
        return with_room(duplicate, self.number)

    def moved(self) -> Fd:
        """Hands the descriptor to a new owner."""
        with lock:
            return Fd(self.detach())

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


@contextmanager
def opening() -> Iterator[None]:
    """The block in which to open a descriptor and make its `Fd`. It holds `lock`.

    If the host has closed a standard stream, a new descriptor would take that number, and the
    host's `print` would reach it. So the closed ones are plugged until the block ends.
    """
    with lock:
        plugs = lib.ac_plug_streams()
        try:
            yield
        finally:
            if plugs:
                lib.ac_unplug_streams(plugs)


def plug_closed_streams() -> None:
    """Plugs them for good, which is for a program of our own to decide, and not a library."""
    lib.ac_plug_streams()


def with_room(make: Callable[..., T], *arguments: Any) -> T:
    """Calls `make`, which opens descriptors. If they run out, makes room and calls it again."""
    while True:
        try:
            return make(*arguments)
        except OSError as error:
            if not make_room(error):
                raise


def make_room(error: OSError) -> bool:
    """Whether the error was a shortage of descriptors, and some of ours have now been closed."""
    with lock:
        return error.errno == errno.EMFILE and any(give_way() for give_way in room_makers)


def for_writing(path: str | bytes, flags: int) -> Fd:
    """Opens a path of the user's. That can be slow, so it holds the lock only to keep plugs in."""
    with lock:
        has_closed_streams = not all(map(is_open, (0, 1, 2)))
    if has_closed_streams:
        with opening():
            return Fd(os.open(path, flags, 0o666))
    number = os.open(path, flags, 0o666)
    with lock:
        return Fd(number)


def duplicate(number: int) -> Fd:
    with lock:
        return Fd(fcntl.fcntl(number, fcntl.F_DUPFD_CLOEXEC, 3))


def pipe(for_any_user: bool) -> tuple[Fd, Fd]:
    """A pipe between children. Those between a child and us come with its launch."""
    ends = ffi.new("int[2]")
    with opening():
        checked(lib.ac_open_pipe(ends, for_any_user))
        return Fd(ends[0]), Fd(ends[1])


def socket_pair(*, stream: bool = False) -> tuple[Fd, Fd]:
    """Both ends block. Without `stream` it keeps message boundaries."""
    ends = ffi.new("int[2]")
    with opening():
        checked(lib.ac_socket_pair(ends, stream))
        return Fd(ends[0]), Fd(ends[1])


def pending_signals(numbers: Collection[int]) -> Fd:
    """Readable while one of these blocked signals is pending."""
    with opening():
        return Fd(lib.ac_signal_fd(sum(1 << number - 1 for number in numbers)))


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
