"""The server at work: it takes calls from its clients, and forks once for each."""

from __future__ import annotations

import _socket
import errno
import functools
import gc
import os
import signal
import time

from .._native import lib
from . import prctl, setup, wire, worker
from .address import Listener
from .door import Door
from .events import Events
from .reaper import Reaper

_ROOM = _socket.CMSG_SPACE(wire.MOST_DESCRIPTORS * 4)
_RECEIVE_FLAGS = _socket.MSG_CMSG_CLOEXEC | _socket.MSG_DONTWAIT
_LINGER_PAUSE = 0.05  # A process that leaves its group makes no event.
_KILL_PATIENCE = 0.9


class Server:
    _ending = False

    def __init__(self, control: int, owner: int, key: bytes, listener: Listener | None) -> None:
        self._events = events = Events()
        self._reaper = Reaper(events)
        self._door = None if listener is None else Door(events, listener, key, self._admit)
        self._clients: dict[int, _socket.socket] = {}
        self._control = control
        self._admit(control)
        self._origin = setup.Origin()
        prctl.become_subreaper()

        # A handler, and no blocked signal: a preloaded module may have started a thread.
        self._wakeup, wakeup_end = os.pipe2(os.O_NONBLOCK | os.O_CLOEXEC)
        events.watch(self._wakeup, self._on_signal)
        events.private.add(wakeup_end)
        signal.set_wakeup_fd(wakeup_end, warn_on_full_buffer=False)
        signal.signal(signal.SIGCHLD, lambda *_: None)
        signal.signal(signal.SIGTERM, self._end)

        # A fork of the owner may hold the socket open, so watch its pidfd as well.
        if (pidfd := lib.ac_pidfd_open(owner)) >= 0:
            events.watch(pidfd, functools.partial(self._lose_owner, pidfd))
        prctl.set_parent_death_signal(0)  # From here on we have children to see to first.

    def run(self) -> None:
        gc.freeze()  # A collection in a child would copy every page that holds an object.
        try:
            while not self._ending:
                timeout = None if self._door is None else self._door.keep_time()
                if self._reaper.lingering:
                    self._events.turn(_LINGER_PAUSE)
                    self._reaper.reap()
                else:
                    self._events.turn(timeout)
        finally:
            self._wind_up()

    def _end(self, *_: object) -> None:
        self._ending = True

    def _lose_owner(self, pidfd: int) -> None:
        self._events.close(pidfd)
        self._end()

    def _on_signal(self) -> None:
        os.read(self._wakeup, 512)
        self._reaper.reap()

    def _wind_up(self) -> None:
        if self._door is not None:
            self._door.close()
        for client in list(self._clients):
            self._dismiss(client)
        reaper, deadline = self._reaper, time.monotonic() + _KILL_PATIENCE
        while (reaper.running or reaper.lingering) and time.monotonic() < deadline:
            self._events.turn(_LINGER_PAUSE)
            reaper.reap()

    # ---- Clients

    def _admit(self, client: int) -> None:
        self._clients[client] = _socket.socket(_socket.AF_UNIX, wire.NON_BLOCKING, 0, client)
        self._events.watch(client, functools.partial(self._serve, client))

    def _dismiss(self, client: int) -> None:
        self._events.close(self._clients.pop(client).detach())
        self._reaper.kill(client)
        if client == self._control:
            self._end()

    def _serve(self, client: int) -> None:
        try:
            kind, attached, flags, _ = self._clients[client].recvmsg(1, _ROOM, _RECEIVE_FLAGS)
        except BlockingIOError:
            return
        except OSError:
            self._dismiss(client)
            return
        received = memoryview(attached[0][2]).cast("i").tolist() if attached else []
        if flags & _socket.MSG_CTRUNC:
            if received:
                _refuse(received[0], errno.EMFILE)
        elif kind not in (wire.CALL_IN_GROUP, wire.CALL_ALONE) or len(received) < 3:
            self._dismiss(client)
        elif pid := self._fork(received):
            channel = received.pop(0)
            self._reaper.adopt(pid, channel, client, leads_group=kind == wire.CALL_IN_GROUP)
        for fd in received:
            os.close(fd)

    def _fork(self, received: list[int]) -> int:
        """Returns 0 if it could not."""
        try:
            pid = os.fork()
        except OSError as error:
            _refuse(received[0], error.errno or errno.EAGAIN)
            return 0
        if pid == 0:
            worker.main(self._origin, self._events.private, received)
        return pid


def _refuse(channel: int, error: int) -> None:
    setup.tell_failure(channel, 0, lib.AC_STEP_FORK, error)
    wire.tell(channel, wire.new_message(lib.AC_EMPTY, 0))
