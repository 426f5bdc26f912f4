"""Makes a fresh fork into what the caller asked for, in the order of _native/child.c."""

from __future__ import annotations

import fcntl
import os
import resource
import sys
import termios
import time
from contextlib import suppress

from .._kernel import environment
from .._native import lib
from . import wire


class Origin:
    """Facts about the server, gathered once so that no child has to."""

    def __init__(self) -> None:
        self.pid = os.getpid()
        self.environment = environment.inherited().block
        self.writes_to_terminal = os.isatty(1)
        try:
            os.close(os.open("/dev/tty", os.O_RDONLY | os.O_NONBLOCK))
            self.has_terminal = True
        except OSError:
            self.has_terminal = False
        # The server holds a descriptor for each child of each client. They get the old limit.
        self.descriptor_limit = _, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
        with suppress(OSError, ValueError):
            resource.setrlimit(resource.RLIMIT_NOFILE, (hard, hard))


def tell_failure(channel: int, pid: int, step: int, error: int, index: int = 0) -> None:
    message = wire.new_message(lib.AC_FAILED, pid)
    message.report.step, message.report.error, message.report.index = step, error, index
    wire.tell(channel, message)


class Preparation:
    """`channel` and `data` may move, to make way for the caller's descriptors."""

    def __init__(self, origin: Origin, setup: wire.Setup, received: list[int]) -> None:
        self._origin = origin
        self._setup = setup
        self._step, self._index = lib.AC_STEP_LANE, 0
        self.channel, self.data, self._directory, *self._sources = received

    def carry_out(self) -> bool:
        """Tells the caller how it went, and returns whether it went well."""
        pid = os.getpid()
        try:
            self._place_descriptors()
            pidfd = lib.ac_pidfd_open(pid) if self._setup.wants_pidfd else -1
            self._adjust_process()
        except OSError as error:
            tell_failure(self.channel, pid, self._step, error.errno or 0, self._index)
            return False
        self._adjust_interpreter()
        attached = (pidfd,) if pidfd >= 0 else ()
        wire.tell(self.channel, wire.new_message(lib.AC_STARTED, pid), attached)
        for fd in (self.channel, *attached):
            os.close(fd)
        return True

    def _place_descriptors(self) -> None:
        os.fchdir(self._directory)  # first, since a stream's path is relative to it
        os.close(self._directory)
        if self._setup.flags & lib.AC_SET_UMASK:
            os.umask(self._setup.fields["umask"])
        moves = self._setup.moves
        targets = {target for _, target, _ in moves}

        def clear_of_targets(fd: int) -> int:
            while fd in targets:  # The copy left behind is replaced when that target is set.
                fd = os.dup(fd)
            return fd

        self.channel, self.data = clear_of_targets(self.channel), clear_of_targets(self.data)
        sources = [clear_of_targets(fd) for fd in self._sources]
        for self._index, (source, target, flags) in enumerate(moves):
            if source == lib.AC_FROM_PATH:
                self._step = lib.AC_STEP_OPEN
                path = self._setup.paths[self._index]
                for held, purpose, _ in moves[self._index + 1 : self._index + 2]:
                    if purpose == lib.AC_HOLD:  # /dev/fd/N, which has another number here
                        path = b"/proc/self/fd/%d" % sources[held]
                sources.append(fd := clear_of_targets(os.open(path, flags | os.O_NOCTTY, 0o666)))
            else:
                fd = 1 if source == lib.AC_FROM_STDOUT else sources[source]
            if target != lib.AC_HOLD:
                self._step = lib.AC_STEP_DESCRIPTOR
                os.dup2(fd, target)
        for fd in sources:
            os.close(fd)

    def _adjust_process(self) -> None:
        setup, flags = self._setup, self._setup.flags
        self._step = lib.AC_STEP_GROUP
        leads_session = flags & lib.AC_NEW_SESSION or (
            flags & lib.AC_NEW_GROUP and self._origin.has_terminal
        )
        if leads_session:
            os.setsid()
        elif flags & lib.AC_NEW_GROUP:
            os.setpgid(0, 0)
        else:
            with suppress(PermissionError):  # A shared server may be in another session.
                os.setpgid(0, setup.fields["pgid"])
        if flags & lib.AC_TERMINAL:
            self._step = lib.AC_STEP_TERMINAL
            fcntl.ioctl(0, termios.TIOCSCTTY, 0)
        if flags & lib.AC_CHDIR:
            self._step = lib.AC_STEP_CHDIR
            os.chdir(setup.cwd)
        if flags & lib.AC_SET_NICE:
            self._step = lib.AC_STEP_NICE
            nice = os.nice(setup.fields["nice"])
            if leads_session:  # A new session is scheduled as a group of its own, at nice 0.
                with suppress(OSError), open("/proc/self/autogroup", "wb", buffering=0) as file:
                    file.write(b"%d" % nice)
        resource.prlimit(0, resource.RLIMIT_NOFILE, self._origin.descriptor_limit)
        self._step = lib.AC_STEP_LIMIT
        for self._index, (which, soft, hard) in enumerate(setup.limits):
            resource.prlimit(0, which, (_as_limit(soft), _as_limit(hard)))

    def _adjust_interpreter(self) -> None:
        setup, origin = self._setup, self._origin
        if setup.environment != origin.environment:
            _set_environment(setup.environment)
        sys.path[:] = setup.search_path
        if (is_terminal := os.isatty(1)) != origin.writes_to_terminal:
            with suppress(AttributeError, OSError, ValueError):
                sys.stdout.reconfigure(line_buffering=is_terminal)  # type: ignore[union-attr]
        if "numpy.random" in sys.modules:  # `random` reseeds itself.
            sys.modules["numpy.random"].seed()


def _as_limit(value: int) -> int:
    return resource.RLIM_INFINITY if value >= 2**63 else value


def _set_environment(block: bytes) -> None:
    wanted = dict(entry.partition(b"=")[::2] for entry in block.split(b"\0")[:-1])
    current = environment.inherited().variables
    for name in current.keys() - wanted.keys():
        del os.environb[name]
    for name, value in wanted.items() - current.items():
        os.environb[name] = value
    if wanted.get(b"TZ") != current.get(b"TZ"):
        time.tzset()
