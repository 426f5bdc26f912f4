"""The server at work: it takes calls from its clients, and forks once for each."""

from __future__ import annotations

import _signal  # type: ignore[import-not-found]
import _socket
import errno
import functools
import os
import time

from . import syscalls, wire, worker
from .events import Events
from .reaper import Reaper
from .settling import settle
from .setup import take_stock

_ROOM = _socket.CMSG_SPACE(wire.MOST_DESCRIPTORS * 4)
_RECEIVE_FLAGS = _socket.MSG_CMSG_CLOEXEC | _socket.MSG_DONTWAIT
_CALL_OPTIONS = wire.LEADS_GROUP | wire.NEEDS_CLOUDPICKLE
_LINGER_PAUSE = 0.05  # A process that leaves its group makes no event.
_KILL_PATIENCE = 0.9


class Server:
    _ending = False
    _has_cloudpickle = False

    def __init__(self, control: int, owner: int, key: bytes, address: str | None) -> None:
        self._events = events = Events()
        self._reaper = Reaper(events)
        self._clients: dict[int, _socket.socket] = {}
        self._control = control
        self._admit(control)
        self._origin = take_stock()
        syscalls.prctl(syscalls.SET_CHILD_SUBREAPER, 1, 0, 0, 0)

        # A handler, and no blocked signal: a preloaded module may have started a thread.
        self._wakeup, wakeup_end = os.pipe2(os.O_NONBLOCK | os.O_CLOEXEC)
        events.watch(self._wakeup, self._on_signal)
        events.private.add(wakeup_end)
        _signal.set_wakeup_fd(wakeup_end, warn_on_full_buffer=False)
        self._handler = self._note_signal  # held, so that no child has to free it
        _signal.signal(_signal.SIGCHLD, self._handler)
        _signal.signal(_signal.SIGTERM, self._handler)

        # A fork of the owner may hold the socket open, so watch its pidfd as well.
        try:
            pidfd = syscalls.pidfd_open(owner)
        except OSError:
            pass
        else:
            events.watch(pidfd, functools.partial(self._lose_owner, pidfd))

        self._door = None
        if address is not None:
            from .address import Listener
            from .door import Door

            self._door = Door(events, Listener(address), key, self._admit)
        # From here on we have children to see to before we die.
        syscalls.prctl(syscalls.SET_PARENT_DEATH_SIGNAL, 0, 0, 0, 0)

    def run(self) -> None:
        settle()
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

    def _note_signal(self, number: int, _: object) -> None:
        if number != _signal.SIGCHLD:
            self._ending = True

    def _lose_owner(self, pidfd: int) -> None:
        self._events.close(pidfd)
        self._ending = True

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
            self._ending = True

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
        elif not kind or kind[0] & ~_CALL_OPTIONS != wire.CALL or len(received) < 2:
            self._dismiss(client)
        else:
            if kind[0] & wire.NEEDS_CLOUDPICKLE and not self._has_cloudpickle:
                self._load_cloudpickle()
            if pid := self._fork(received):
                leads_group = bool(kind[0] & wire.LEADS_GROUP)
                self._reaper.adopt(pid, received.pop(0), client, leads_group=leads_group)
        for fd in received:
            os.close(fd)

    def _load_cloudpickle(self) -> None:
        """Not before it is needed: with the modules that it imports, it slows every fork."""
        try:
            from . import by_value  # noqa: F401
        except Exception:
            return  # The child tries too, and can tell the caller why it fails.
        self._has_cloudpickle = True
        settle()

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
    wire.tell(channel, wire.FAILURE.pack(wire.FAILED, 0, wire.STEP_FORK, error, 0))
    wire.tell(channel, wire.NEWS.pack(wire.EMPTY, 0, 0, 0, 0, 0))
