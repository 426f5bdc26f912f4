"""A process that another one reaps for us: a keeper's child, or a fork server's."""

from __future__ import annotations

import errno
import os
import signal

from . import fds
from .failure import explain, read_report
from .native import ffi, lib
from .plan import Plan
from .process import Process

_MESSAGE_PATIENCE = 0.05


class RemoteProcess(Process):
    """Follows the `struct ac_message`s on `channel`. `parent` names their sender in errors."""

    def __init__(self, plan: Plan, channel: fds.Fd, parent: str, *, wants_pidfd: bool) -> None:
        super().__init__()
        self._plan: Plan | None = plan
        self._channel = channel
        self._parent = parent
        self._wants_pidfd = wants_pidfd
        self._listening = True
        self._killed = False

    def waits_on(self) -> tuple[int, ...]:
        if self._listening:
            return (self._channel.number,)
        return () if self.pidfd is None or self._child_is_dead() else (self.pidfd.number,)

    def poll(self) -> bool:
        news = False
        with fds.lock:
            while self._listening and self._channel.number >= 0:
                message, pidfd = ffi.new("struct ac_message *"), ffi.new("int *")
                size = lib.ac_message_receive(self._channel.number, message, pidfd)
                if size == -errno.EAGAIN:
                    break
                news = True
                if pidfd[0] >= 0:
                    received = fds.Fd(pidfd[0], precious=True)
                    if self._wants_pidfd and self.pidfd is None:
                        self.pidfd = received
                    else:
                        received.close()
                if size != ffi.sizeof("struct ac_message"):
                    self._lose_parent()
                elif message.kind == lib.AC_EXITED:
                    self._record_exit(message.exit)
                elif message.kind == lib.AC_EMPTY:
                    self._record_usage(message.exit)
                    self._listening, self.exited = False, True
                elif self._plan is not None:
                    self.pid = message.pid
                    self.started = message.kind == lib.AC_STARTED
                    if not self.started:
                        self.failure = explain(read_report(message.report), self._plan)
                    self._plan = None
            if self._listening and self._channel.number < 0 and self.owner == os.getpid():
                self._lose_parent()  # The collector took the channel, which ends the child.
        return news

    def catch_up(self) -> bool:
        news = self.poll()
        with fds.lock:
            pidfd = -1 if self.pidfd is None or self.exited else self.pidfd.number
            if pidfd >= 0 and fds.is_readable(pidfd):  # The message is on its way.
                fds.is_readable(self._channel.number, _MESSAGE_PATIENCE)
                news = self.poll() or news
        return news

    def _lose_parent(self) -> None:
        lost = "the descendants that it left" if self.exited else "its exit status"
        self.trouble = f"lost {lost}: {self._parent} was killed"
        self._listening, self.exited = False, True
        self.started = self.failure is None
        if self.pidfd is not None:  # as far as we can still reach
            lib.ac_pidfd_signal(self.pidfd.number, signal.SIGKILL, True)
            lib.ac_pidfd_signal(self.pidfd.number, signal.SIGKILL, False)

    def _child_is_dead(self) -> bool:
        number = -1 if self.pidfd is None else self.pidfd.number
        return self.trouble is None or number < 0 or fds.is_readable(number)

    def _signal(self, number: int) -> None:
        if not self.started:
            self.poll()
        if not self._listening or self._killed or not number:
            return
        if not self.started:
            number = signal.SIGKILL
        result = lib.ac_request_signal(self._channel.number, number)
        self._killed = result >= 0 and number == signal.SIGKILL  # one is enough: it repeats it
        if result == -errno.EAGAIN:
            raise BlockingIOError(errno.EAGAIN, f"{self._parent} is not taking more signals")

    def is_over(self) -> bool:
        return not self._listening and self._child_is_dead()

    def close(self) -> None:
        with fds.lock:
            self._listening = False
            self._channel.close()
            if self.pidfd is not None:
                self.pidfd.close()
