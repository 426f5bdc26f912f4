"""An authenticated connection: to a server that we start, or to one that listens."""

from __future__ import annotations

import _imp
import dataclasses
import marshal
import os
import select
import socket
import subprocess
import sys
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from ..._engine.lifecycle import Lifecycle
from ..._engine.shutdown import shut_down, until_started
from ..._engine.start import Started, start
from ..._io.routes import DEVNULL, INHERIT, PIPE, Routes
from ..._kernel import fds, sockets
from ..._kernel.forked import ForkLauncher, stream_pair
from ..._kernel.plan import Plan
from ..._kernel.process import Process
from ..._loops.reactor import Reactor
from ..._loops.scope import Scope
from ..._model.command import Command
from ..._model.errors import ChildFailed
from ..protocol import context, handshake, wire
from ..protocol.address import peer_pid, remove_if_stale
from ..protocol.handshake import AuthenticationError, Handshake
from . import pickling
from .request import Request

# The settings, and so the key, arrive on stdin: any user can read a command line.
_BOOTSTRAP = f"""\
def start():
    del globals()["start"]
    import marshal, sys
    package = sys.modules["{wire.PACKAGE}"] = type(sys)("{wire.PACKAGE}")
    package.__path__, sys.path[:], settings = marshal.loads(sys.stdin.buffer.read())
    from {wire.PACKAGE}._forkserver.server.main import main
    main(**settings)
start()"""
_PACKAGE_PATH = [str(Path(__file__).absolute().parents[2])]
_CONTROL_FD = 3
_SERVER_GRACE = 2.0
# About 20 calls wait in the control socket. Each holds descriptors, which are a per-user budget.
_SEND_BUFFER = 32 * 1024
_CONNECT_PAUSE = 0.01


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
    server: Started | None = None
    _process: Process | None = None  # of that server
    warning: str | None = None
    _address: str | None = None  # where our own server listens

    def __init__(self, loop: Reactor) -> None:
        self.loop = loop
        self._scope = Scope(loop)
        self._poller = select.poll()

    def _adopt(self, control: fds.Fd) -> None:
        self.control = control
        self._poller.register(control.number, select.POLLIN | select.POLLOUT)
        with _viewing(control) as view, suppress(OSError):  # Some sandboxes refuse it.
            view.setsockopt(socket.SOL_SOCKET, socket.SO_SNDBUF, _SEND_BUFFER)

    def has_room(self) -> bool | None:
        """Whether a call can be sent without waiting. None if the server is gone."""
        for _, events in self._poller.poll(0):
            return events == select.POLLOUT or None  # It sends nothing more, but for its end.
        return False

    def launcher_for(self, request: Request) -> ForkLauncher:
        return ForkLauncher(self.control, self._process, request.deliver, request.needs_cloudpickle)

    # ---- Our own server

    async def start(self, key: bytes, preload: tuple[str, ...], address: str | None) -> None:
        self._address = address
        ours, theirs = stream_pair()
        try:
            self._adopt(ours)
            self.server = server = await self._launch(theirs)
        finally:
            theirs.close()
        settings = {
            "control": _CONTROL_FD,
            "owner": os.getpid(),
            "key": key,
            "preload": preload,
            "address": address,
        }
        data = marshal.dumps((_PACKAGE_PATH, context.search_path(), settings))
        server.stdio.feed(data, "utf-8", "strict")
        try:
            await self._prove(Handshake(key), None)
            size = int.from_bytes(await self._receive(wire.SIZE_BYTES, None))
            report = await self._receive(size, None)
        except EOFError:
            await self._scope.until(server.lifecycle.has_ended, _SERVER_GRACE)
            await until_started(self._scope, server)
            raise _early_end(server.lifecycle) from None
        self.warning = pickling.load_outcome(report)

    async def _launch(self, control: fds.Fd) -> Started:
        if not sys.executable or getattr(sys, "frozen", False):
            raise RuntimeError("a fork server needs a Python interpreter at sys.executable")
        command = Command(
            [sys.executable, *_interpreter_flags(), "-c", _BOOTSTRAP, "aiochild-forkserver"],
            pass_fds={_CONTROL_FD: control.number},
            grace=_SERVER_GRACE,
            linger=0,
        )
        plan = Plan(command)
        # A group of its own, which a signal to ours misses; but our session, so that a
        # child with contain="process" can join our group.
        plan.join_group(0)
        plan.contain_as("group", new_group=False)
        outputs = (INHERIT if fds.is_open(number) else DEVNULL for number in (1, 2))
        routes = Routes(PIPE, next(outputs), next(outputs))
        return await start(self._scope, plan, routes, confirm=False, on_launch=self._on_launch)

    def _on_launch(self, process: Process) -> None:
        self._process = process
        process.untie()  # It has a socket to remove, and its children to kill.

    # ---- Somebody else's

    async def connect(self, key: bytes, address: str) -> None:
        deadline = time.monotonic() + handshake.TIME_LIMIT
        with fds.lock:
            control = fds.Fd(socket.socket(socket.AF_UNIX, sockets.NON_BLOCKING).detach())
        self._adopt(control)
        try:
            while (server_pid := self._try_connecting(address)) is None:
                if time.monotonic() > deadline:
                    raise TimeoutError
                await self._scope.sleep(_CONNECT_PAUSE)
            await self._prove(
                Handshake(key, server_pid=server_pid, client_pid=os.getpid()), deadline
            )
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

    async def _prove(self, ours: Handshake, deadline: float | None) -> None:
        answer = ours.answer(await self._receive(handshake.CHALLENGE_SIZE, deadline))
        try:
            sockets.send(self.control.number, answer)
        except ConnectionError:
            raise EOFError from None
        try:
            confirmation = await self._receive(handshake.CONFIRMATION_SIZE, deadline)
        except EOFError:
            if self.server is not None:
                raise
            raise AuthenticationError("the fork server refused us: is authkey right?") from None
        ours.verify(confirmation)

    async def _receive(self, size: int, deadline: float | None) -> bytes:
        """With a plain read, so the kernel drops any descriptors that come along."""
        data = b""
        while len(data) < size:
            try:
                chunk = os.read(self.control.number, size - len(data))
            except BlockingIOError:
                left = None if deadline is None else max(0.0, deadline - time.monotonic())
                if not await self._scope.until_ready(self.control.number, timeout=left):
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
        if self.server is not None:
            try:
                await shut_down(self._scope, [self.server], cause)
            finally:
                if self._address is not None and self.server.lifecycle.result().returncode != 0:
                    remove_if_stale(self._address)  # It was killed, and could not.


def _interpreter_flags() -> list[str]:
    flags: list[str] = subprocess._args_from_interpreter_flags()  # type: ignore[attr-defined]
    for name, value in sys._xoptions.items():  # It knows only a few of these.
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
