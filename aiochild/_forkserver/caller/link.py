"""An authenticated connection: to a server that we start, or to one that listens."""

from __future__ import annotations

import _imp
import dataclasses
import hashlib
import marshal
import os
import select
import socket
import subprocess
import sys
from collections.abc import Iterator
from contextlib import closing, contextmanager, suppress
from pathlib import Path

from ..._engine.deadlines import Countdown
from ..._engine.lifecycle import Lifecycle
from ..._engine.shutdown import shut_down, until_started
from ..._engine.start import Started, start
from ..._io.routes import DEVNULL, INHERIT, PIPE, Routes
from ..._kernel import fds, sockets
from ..._kernel.forked import ForkLauncher, ProgramLauncher, stream_pair
from ..._kernel.plan import Plan
from ..._kernel.process import Process
from ..._loops.reactor import Reactor
from ..._loops.scope import Scope
from ..._model.backoff import Backoff
from ..._model.command import Command
from ..._model.errors import ChildFailed
from ..protocol import handshake, wire
from ..protocol.address import peer_pid, remove_if_stale
from ..protocol.handshake import AuthenticationError, Handshake
from . import pickling
from .request import Request, search_path

# It loads the server under a stand-in for the top package, whose own imports would be costly.
_BOOTSTRAP = f"""\
def start():
    del globals()["start"]
    import marshal, sys
    path, modules = sys.path[:], list(sys.modules)
    package = sys.modules["{wire.PACKAGE}"] = type(sys)("{wire.PACKAGE}")
    package.__path__, sys.path[:], settings = marshal.loads(sys.stdin.buffer.read())
    from {wire.PACKAGE}._forkserver.server.main import main
    main(path, modules, **settings)
start()"""
_PACKAGE_PATH = [str(Path(__file__).absolute().parents[2])]
_SERVER_GRACE = 2.0
# About 20 calls wait in the control socket. Each holds descriptors, which are a per-user budget.
_SEND_BUFFER = 32 * 1024
_HMAC_BLOCK_SIZE = 64


@contextmanager
def _viewing(fd: fds.Fd) -> Iterator[socket.socket]:
    view = socket.socket(socket.AF_UNIX, sockets.NON_BLOCKING, 0, fd.number)
    try:
        yield view
    finally:
        view.detach()


class Link:
    """Owns the control socket, and the server if we started it. Close it however `start` ends."""

    control: fds.Fd

    def __init__(self, loop: Reactor) -> None:
        self.warning: str | None = None  # for the owner, about the preloads
        self._scope = Scope(loop)
        self._poller = select.poll()
        # These are for a server of our own.
        self._server: Started | None = None
        self._process: Process | None = None
        self._address: str | None = None

    def _adopt(self, control: fds.Fd) -> None:
        self.control = control
        self._poller.register(control.number, select.POLLIN | select.POLLOUT)
        with _viewing(control) as view, suppress(OSError):  # Some sandboxes refuse it.
            view.setsockopt(socket.SOL_SOCKET, socket.SO_SNDBUF, _SEND_BUFFER)

    def has_room(self) -> bool | None:
        """Whether a call can be sent without waiting. None if the server is gone."""
        for _, events in self._poller.poll(0):
            return events == select.POLLOUT or None  # Any other event is the server's end.
        return False

    def launcher_for(self, request: Request) -> ForkLauncher:
        kind = ProgramLauncher if request.role == wire.RUN else ForkLauncher
        return kind(self.control, self._process, request.deliver, request.needs_cloudpickle)

    # ---- A server of our own

    async def start(self, key: bytes, preload: tuple[str, ...], address: str | None) -> None:
        self._address = address
        ours, theirs = stream_pair()
        with closing(theirs):
            self._adopt(ours)
            with closing(_socket_holding(key)) as key_socket:
                self._server = server = await self._launch(theirs, key_socket)
        settings = {"owner": os.getpid(), "preload": preload, "address": address}
        data = marshal.dumps((_PACKAGE_PATH, search_path(), settings))
        server.stdio.feed(data, "utf-8", "strict")
        unlimited = Countdown(None)
        try:
            await self._prove(Handshake(key), unlimited)
            size = int.from_bytes(await self._receive(wire.SIZE_BYTES, unlimited))
            report = await self._receive(size, unlimited)
        except EOFError:
            await self._scope.until(server.lifecycle.has_ended, _SERVER_GRACE)
            await until_started(self._scope, server)
            raise _early_end(server.lifecycle) from None
        self.warning = pickling.load_outcome(report)

    async def _launch(self, control: fds.Fd, key_socket: fds.Fd) -> Started:
        if not sys.executable or getattr(sys, "frozen", False):
            raise RuntimeError("a fork server needs a Python interpreter at sys.executable")
        command = Command(
            [sys.executable, *_interpreter_flags(), "-c", _BOOTSTRAP, "aiochild-forkserver"],
            pass_fds={wire.CONTROL_FD: control.number, wire.KEY_FD: key_socket.number},
            grace=_SERVER_GRACE,
            linger=0,
        )
        plan = Plan(command)
        # The server has a group of its own, which a signal to ours misses. It stays in our
        # session, so that a child with contain="process" can join our group.
        plan.join_group(0)
        plan.contain_as("group", new_group=False)
        outputs = (INHERIT if fds.is_open(number) else DEVNULL for number in (1, 2))
        routes = Routes(PIPE, next(outputs), next(outputs))
        return await start(self._scope, plan, routes, on_launch=self._on_launch)

    def _on_launch(self, server: Process) -> None:
        self._process = server
        server.untie()  # If we die, it has a socket to remove and its children to kill.

    # ---- Another process's server

    async def connect(self, key: bytes, address: str) -> None:
        countdown, pauses = Countdown(handshake.TIME_LIMIT), Backoff(0.002, 0.05)
        countdown.begin()
        with fds.opening():
            control = fds.Fd(socket.socket(socket.AF_UNIX, sockets.NON_BLOCKING).detach())
        self._adopt(control)
        try:
            while (server_pid := self._try_connecting(address)) is None:
                if not countdown.left():
                    raise TimeoutError
                await self._scope.sleep(pauses.next())
            ours = Handshake(key, server_pid=server_pid, client_pid=os.getpid())
            await self._prove(ours, countdown)
        except EOFError:
            raise AuthenticationError("the fork server hung up during the handshake") from None
        except TimeoutError:
            message = f"the fork server did not finish the handshake in {handshake.TIME_LIMIT:g} s"
            raise AuthenticationError(message) from None

    def _try_connecting(self, address: str) -> int | None:
        """The listener's pid, or None while its backlog is full."""
        try:
            with _viewing(self.control) as view:
                view.connect(address)
                return peer_pid(view)
        except BlockingIOError:
            return None
        except OSError as error:
            what = f"{error.strerror} (cannot reach a fork server)"
            raise OSError(error.errno, what, address) from None

    # ---- Both

    async def _prove(self, ours: Handshake, countdown: Countdown) -> None:
        answer = ours.answer(await self._receive(handshake.CHALLENGE_SIZE, countdown))
        try:
            sockets.send(self.control.number, answer)
        except ConnectionError:
            raise EOFError from None
        try:
            confirmation = await self._receive(handshake.CONFIRMATION_SIZE, countdown)
        except EOFError:
            if self._server is not None:
                raise
            raise AuthenticationError("the fork server refused us: is authkey right?") from None
        ours.verify(confirmation)

    async def _receive(self, size: int, countdown: Countdown) -> bytes:
        """Uses a plain read, so that the kernel drops any descriptors that come along."""
        data = b""
        while len(data) < size:
            try:
                chunk = os.read(self.control.number, size - len(data))
            except BlockingIOError:
                if not await self._scope.until_ready(self.control.number, timeout=countdown.left()):
                    raise TimeoutError from None
                continue
            except ConnectionError:
                chunk = b""
            if not chunk:
                raise EOFError
            data += chunk
        return data

    async def close(self, cause: BaseException | None = None) -> None:
        if hasattr(self, "control"):
            self.control.close()
        if (server := self._server) is not None:
            try:
                await shut_down(self._scope, [server], cause)
            finally:
                if self._address is not None and server.lifecycle.result().returncode != 0:
                    remove_if_stale(self._address)  # The server was killed before it could.


def _socket_holding(key: bytes) -> fds.Fd:
    """A socket to read the key from. Other processes could read a pipe's contents through /proc."""
    if len(key) > _HMAC_BLOCK_SIZE:  # HMAC does the same, so any key fits in the socket.
        key = hashlib.sha256(key).digest()
    ours, theirs = stream_pair()
    with closing(ours):
        try:
            sockets.send(ours.number, b"".join(wire.framed(key)))
        except BaseException:
            theirs.close()
            raise
    return theirs


def _interpreter_flags() -> list[str]:
    flags: list[str] = subprocess._args_from_interpreter_flags()  # type: ignore[attr-defined]
    for name, value in sys._xoptions.items():  # `subprocess` knows only a few of these.
        if (option := name if value is True else f"{name}={value}") not in flags:
            flags += ["-X", option]
    if getattr(sys.__stdout__, "write_through", False):  # the only trace of -u
        flags.append("-u")
    if _imp.check_hash_based_pycs != "default":
        flags += ["--check-hash-based-pycs", _imp.check_hash_based_pycs]
    return flags


def _early_end(server: Lifecycle) -> ChildFailed:
    result = server.result()
    how = "hung up" if result.returncode is None else result.returncode.describe()
    shown = dataclasses.replace(result, command=Command([sys.executable]))
    return ChildFailed(shown, f"was to be a fork server, but ended before it was ready: {how}")
