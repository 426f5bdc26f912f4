"""Socket calls on an `Fd`, which a fork closes and a socket object would not. None blocks."""

from __future__ import annotations

import _socket
import errno
import os
import resource
import socket
import struct
from collections.abc import Iterator
from contextlib import contextmanager, suppress

from .._kernel import fds, sockets
from .._kernel.sandbox.network import Address
from .._loops.reactor import Reactor
from .._loops.scope import Scope


@contextmanager
def borrowed(fd: fds.Fd) -> Iterator[_socket.socket]:
    """A socket object for a few calls, with no await among them."""
    borrower = _socket.socket(-1, sockets.NON_BLOCKING, 0, fd.number)
    try:
        yield borrower
    finally:
        borrower.detach()


def is_one_too_many(newest: fds.Fd) -> bool:
    """The last quarter of the host's descriptors is left for its own work. A new descriptor gets
    the lowest free number, so that tells how many are in use."""
    return newest.number >= resource.getrlimit(resource.RLIMIT_NOFILE)[0] * 3 // 4


def accept(listener: fds.Fd) -> fds.Fd:
    with borrowed(listener) as borrower, fds.opening():
        accepted = fds.Fd(borrower._accept()[0])  # type: ignore[attr-defined]
    os.set_blocking(accepted.number, False)
    return accepted


async def connect(loop: Reactor, address: Address, port: int) -> fds.Fd:
    family = socket.AF_INET if address.version == 4 else socket.AF_INET6
    with fds.opening():
        fd = fds.Fd(_socket.socket(family, sockets.NON_BLOCKING).detach())
    with fd:
        if is_one_too_many(fd):
            raise OSError(errno.EMFILE, os.strerror(errno.EMFILE))
        with borrowed(fd) as borrower, suppress(BlockingIOError):
            borrower.connect((str(address).encode(), port))
        await Scope(loop).until_ready(fd.number, write=True)
        with borrowed(fd) as borrower:
            error = borrower.getsockopt(socket.SOL_SOCKET, socket.SO_ERROR)
        if error:
            raise OSError(error, os.strerror(error))
        return fd.moved()


async def receive(loop: Reactor, fd: fds.Fd, size: int) -> bytes:
    """Up to `size` bytes, or none at the end. It always lets other tasks run first."""
    while True:
        await Scope(loop).until_ready(fd.number)
        with suppress(BlockingIOError):
            return os.read(fd.number, size)


async def send(loop: Reactor, fd: fds.Fd, data: bytes) -> None:
    while data:
        try:
            data = data[sockets.send(fd.number, data) :]
        except BlockingIOError:
            with fd.dup() as copy:  # A descriptor has one watch, which a reader may hold.
                await Scope(loop).until_ready(copy.number, write=True)


def send_without_delay(fd: fds.Fd) -> None:
    """The true sender has already chosen when its bytes should go."""
    with borrowed(fd) as borrower:
        borrower.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)


def end_sending(fd: fds.Fd) -> None:
    with borrowed(fd) as borrower:
        borrower.shutdown(socket.SHUT_WR)


def reset(fd: fds.Fd) -> None:
    """Closes a connection so that its other end gets an error, and not an orderly end."""
    if fd.number >= 0:
        with fd, borrowed(fd) as borrower:
            borrower.setsockopt(socket.SOL_SOCKET, socket.SO_LINGER, struct.pack("ii", 1, 0))
