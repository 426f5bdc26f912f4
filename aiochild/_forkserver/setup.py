"""Makes a fresh fork into what the caller asked for, in the order of _native/child.c."""

from __future__ import annotations

import os
import resource
import sys
import time
from os import O_NOCTTY, close, dup, dup2, fchdir, getpid, isatty, setpgid, setsid
from os import open as open_path
from resource import RLIMIT_NOFILE, setrlimit
from sys import modules

from . import wire
from .syscalls import pidfd_open
from .wire import (
    NEW_GROUP,
    NEW_SESSION,
    STARTED,
    STEP_DESCRIPTOR,
    STEP_GROUP,
    STEP_LANE,
    STEP_OPEN,
    send,
)

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any, TypeAlias

    # The server's pid, environment and `sys.path`, whether its stdout is a terminal and whether
    # it has a controlling one, and the limit on descriptors to go back to.
    Origin: TypeAlias = tuple[int, bytes, str, bool, bool, tuple[int, int] | None]

_pack_news = wire.NEWS.pack


def take_stock() -> Origin:
    """Facts about the server, gathered once so that no child has to."""
    try:
        close(open_path("/dev/tty", os.O_RDONLY | os.O_NONBLOCK))
        has_terminal = True
    except OSError:
        has_terminal = False
    environment = b"".join([b"%b=%b\0" % pair for pair in os.environb.items()])
    search_path = "\0".join(map(str, sys.path))
    return getpid(), environment, search_path, isatty(1), has_terminal, _raise_descriptor_limit()


def _raise_descriptor_limit() -> tuple[int, int] | None:
    """The server holds a descriptor for each child of each client. Returns the old limit."""
    soft, hard = resource.getrlimit(RLIMIT_NOFILE)
    try:
        setrlimit(RLIMIT_NOFILE, (hard, hard))
    except (OSError, ValueError):
        return None
    return None if soft == hard else (soft, hard)


def prepare(origin: Origin, setup: wire.Setup, received: list[int]) -> bool:
    """Tells the caller how it went, and returns whether it went well.

    A descriptor that is in the way of a target moves, and `received` has its new number.
    """
    directory, moves, targets, group, rare, environment, search_path, wants_pidfd, _ = setup
    _, old_environment, old_search_path, wrote_to_terminal, has_terminal, old_limit = origin
    pid = getpid()
    step, index = STEP_LANE, 0
    try:
        if rare and "umask" in rare:
            os.umask(rare["umask"])
        if directory is not None:
            fchdir(received[directory])  # first, since a stream's path is relative to it
        for place, fd in enumerate(received):
            while fd in targets:  # The copy left behind is replaced when that target is set.
                fd = received[place] = dup(fd)
        for index, source, path, flags, target in moves:  # noqa: B007
            if path is None:
                fd = 1 if source is None else received[source]
            else:
                step = STEP_OPEN
                if source is not None:  # /dev/fd/N, which has another number here
                    path = b"/proc/self/fd/%d" % received[source]
                fd = open_path(path, flags | O_NOCTTY, 0o666)
                while fd in targets:
                    fd = dup(fd)
                received += (fd,)
            step = STEP_DESCRIPTOR
            dup2(fd, target)
        for fd in received[2:]:
            close(fd)

        step = STEP_GROUP
        if leads_session := group == NEW_SESSION or (group == NEW_GROUP and has_terminal):
            setsid()
        elif group == NEW_GROUP:
            setpgid(0, 0)
        else:
            try:
                setpgid(0, group)
            except PermissionError:
                pass  # A shared server may be in another session.
    except OSError as error:
        return _fail(received[0], step, error, index)
    try:
        pidfd = (pidfd_open(pid),) if wants_pidfd else ()
    except OSError:
        pidfd = ()
    if old_limit is not None:
        setrlimit(RLIMIT_NOFILE, old_limit)
    if rare and not _apply(rare, leads_session, received[0]):
        return False

    if environment != old_environment:
        _set_environment(environment)
    if search_path != old_search_path:
        sys.path[:] = search_path.split("\0")
    if isatty(1) is not wrote_to_terminal:
        try:
            sys.stdout.reconfigure(line_buffering=isatty(1))  # type: ignore[union-attr]
        except (AttributeError, OSError, ValueError):
            pass
    if "numpy.random" in modules:  # `random` reseeds itself.
        modules["numpy.random"].seed()

    started = _pack_news(STARTED, pid, 0, 0, 0, 0)
    try:
        send(received[0], started, pidfd)
    except OSError:  # If the user has too many descriptors in flight, the news still matters.
        wire.tell(received[0], started)
    for fd in pidfd:
        close(fd)
    close(received[0])
    return True


def _fail(channel: int, step: int, error: OSError, index: int) -> bool:
    wire.tell(channel, wire.FAILURE.pack(wire.FAILED, getpid(), step, error.errno or 0, index))
    return False


def _apply(options: dict[str, Any], leads_session: bool, channel: int) -> bool:
    """The options that few calls use."""
    step, index = wire.STEP_TERMINAL, 0
    try:
        if "terminal" in options:
            import fcntl

            fcntl.ioctl(0, options["terminal"], 0)
        if "cwd" in options:
            step = wire.STEP_CHDIR
            os.chdir(options["cwd"])
        if "nice" in options:
            step = wire.STEP_NICE
            nice = os.nice(options["nice"])
            if leads_session:
                _set_session_nice(nice)
        step = wire.STEP_LIMIT
        for index, (which, *limits) in enumerate(options.get("limits", ())):  # noqa: B007
            soft, hard = (resource.RLIM_INFINITY if each >= 2**63 else each for each in limits)
            resource.prlimit(0, which, (soft, hard))
    except OSError as error:
        return _fail(channel, step, error, index)
    return True


def _set_session_nice(nice: int) -> None:
    """A new session is scheduled as a group of its own, at nice 0."""
    try:
        with open("/proc/self/autogroup", "wb", buffering=0) as file:
            file.write(b"%d" % nice)
    except OSError:
        pass


def _set_environment(block: bytes) -> None:
    wanted = dict(entry.partition(b"=")[::2] for entry in block.split(b"\0")[:-1])
    current = dict(os.environb)
    for name in current.keys() - wanted.keys():
        del os.environb[name]
    for name, value in wanted.items() - current.items():
        os.environb[name] = value
    if wanted.get(b"TZ") != current.get(b"TZ"):
        time.tzset()
