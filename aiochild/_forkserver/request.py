"""One call, as its caller holds it: what to run, the data socket, and the process."""

from __future__ import annotations

import errno
import functools
import io
import os
import signal
from typing import Any

from .._kernel import environment, fds, features, procfs
from .._kernel.launch import ENGINE_OPTIONS, Launcher
from .._kernel.native import ffi, lib
from .._kernel.plan import Plan
from .._kernel.process import STARTING
from .._kernel.remote import Delegated, RemoteProcess, open_pipes
from .._kernel.tether import tie_to_thread
from .._loops.monitor import Monitor
from .._model.command import Command
from .._model.messages import printable
from .._model.options import OPTIONS
from . import context, pickling, wire
from .link import Link, search_path, stream_pair

MOST_PASSED = 240  # The rest of what one message can carry is for our own.
_SMALL = 32 * 1024
_CHUNK = 256 * 1024  # A buffer of this size is mapped and unmapped, which a small reply would feel.
_HEADER = ffi.typeof("struct ac_call *")

_UNFIT = {
    "executable": "the child runs a function",
    "limits": "they need a keeper, and its children have none; use rlimits",
    "check": "a function that does not return has no value to give",
    **dict.fromkeys(
        ("user", "group", "extra_groups"), "the child has the server's memory, and its key"
    ),
}


class ServerLost(ConnectionError):
    """The server ended before the function began, so it is safe to ask again."""


def _refusal(option: str) -> Exception:
    if option == "die_with_parent":
        return ValueError("die_with_parent cannot be False: a fork server's children end with it")
    reason = f": {_UNFIT[option]}" if option in _UNFIT else ""
    return TypeError(f"a fork server has no option {option!r}{reason}")


def _command_for(function: object, options: dict[str, Any]) -> Command:
    """The function's name stands in for a program's."""
    if not callable(function):
        raise TypeError(f"function must be callable, not {type(function).__name__}")
    for name in options:
        if name in _UNFIT:
            raise _refusal(name)
        if name not in OPTIONS and name != "timeout":
            hint = "keywords for the function go through functools.partial"
            raise TypeError(f"unknown option {name!r}: {hint}")
    while isinstance(function, functools.partial):
        function = function.func
    title = getattr(function, "__qualname__", type(function).__qualname__)
    command = Command([printable(str(title))], **options)
    if command.contain == "tree":
        raise ValueError("a fork server has no contain='tree': use 'group' or 'process'")
    if len(command.pass_fds) > MOST_PASSED:
        raise ValueError(f"pass_fds can take at most {MOST_PASSED} descriptors to a fork server")
    return command


def _add_inherited_streams(plan: Plan) -> None:
    """A child of ours would have inherited these, and one of the server's does not."""
    for number in {0, 1, 2}.difference([target for _, target, _ in plan.moves]):
        if fds.is_open(number):
            plan.move(number, number)
        else:
            plan.open(b"/dev/null", number, os.O_RDWR)


def describe(plan: Plan, pickle_size: int, **fields: bool) -> bytes:
    """All that goes ahead of the pickle. `fields` are those of `struct ac_call`."""
    path = search_path()
    if plan.flags & lib.AC_CHDIR:
        path = [os.path.abspath(entry) for entry in path]
    variables, plan.environment = plan.environment.block, environment.EMPTY
    (data, inner), surroundings = plan.encode(), context.dump(variables, path)
    inner.update(data_size=len(data), pgid=os.getpgrp())
    sizes = {"context_size": len(surroundings), "pickle_size": pickle_size}
    header = ffi.new(_HEADER, {**fields, **sizes, "plan": inner})
    return b"".join((ffi.buffer(header), data, surroundings))


class ForkedProcess(RemoteProcess):
    def __init__(self, plan: Plan, channel: fds.Fd, link: Link, *, wants_pidfd: bool) -> None:
        def wake_server(server: Any = link.server) -> None:
            if server is not None:
                server.signal(signal.SIGCONT)

        pids: list[int] = []
        self._pids = pids
        group = Delegated(
            channel, wake_server, lambda: procfs.group_members(pids[0]) if pids else []
        )
        super().__init__(plan, group, "fork server", wants_pidfd)

    def _hear(self, message: Any) -> None:
        super()._hear(message)
        self._pids[:] = [self.pid]

    def _lose_parent(self) -> None:
        if self.state is STARTING and self.failure is None:
            self.failure = ServerLost(
                errno.ECONNRESET, "The fork server ended before it could start the function"
            )
        super()._lose_parent()


class Request(Launcher):
    """Checks and pickles a call. It can be launched again once it is closed."""

    _data: fds.Fd | None = None
    _is_watched = False
    name = "a fork server"
    options = ENGINE_OPTIONS | {"cwd", "env", "extra_env", "pass_fds", "umask", "nice", "rlimits"}
    options |= {"sandbox"}

    def __init__(
        self, function: Any, args: tuple[Any, ...], options: dict[str, Any], *, wants_reply: bool
    ) -> None:
        self.command = _command_for(function, options)
        self.check(self.command)
        if wants_reply and "ok_codes" in options:
            raise TypeError(
                "call() has no option 'ok_codes': only a function that returns succeeds"
            )
        self._call, self._classes = pickling.dump_call(function, args)
        self._wants_reply = wants_reply
        # Under limits, a child may be unable to import what it needs to report an exception.
        is_confined = bool(self.command.rlimits or self.command.sandbox)
        self._needs_cloudpickle = b"cloudpickle" in self._call or is_confined
        self._unsent: list[memoryview] = []
        self._reply = io.BytesIO()

    def refusal(self, option: str) -> Exception:
        return _refusal(option)

    def aim(self, link: Link, monitor: Monitor) -> None:
        """The link must have room."""
        self._link, self._monitor = link, monitor

    def launch(self, plan: Plan) -> ForkedProcess:
        link, pipes = self._link, list[fds.Fd | None]()
        wants_pidfd = features.current_backend() != "vfork"
        _add_inherited_streams(plan)
        channel, servers_end = fds.socket_pair()
        transient = [servers_end]
        try:
            self._data, childs_end = stream_pair()
            transient.append(childs_end)
            try:
                transient.append(fds.Fd(os.open(".", os.O_PATH)))
            except PermissionError:
                pass  # as after `sudo -u`. The child stays where the server is.
            attached = [fd.number for fd in transient]
            pipes, childs_ends = open_pipes(plan)
            transient += childs_ends
            head = describe(
                plan,
                len(self._call),
                has_directory=len(attached) == 3,
                wants_pidfd=wants_pidfd,
                wants_reply=self._wants_reply,
            )
            attached += [source for source, _, _ in plan.moves if source >= 0]
            self._send(link, head, attached, leads_group=plan.contain == "group")
        except BaseException:
            self.close()
            for fd in filter(None, (channel, *pipes)):
                fd.close()
            raise
        finally:
            for fd in transient:
                fd.close()
        process = ForkedProcess(plan, channel, link, wants_pidfd=wants_pidfd)
        process.pipes = pipes
        tie_to_thread(process)
        return process

    def _send(self, link: Link, head: bytes, attached: list[int], *, leads_group: bool) -> None:
        parts = [head, self._call] if len(self._call) > _SMALL else [head + self._call]
        self._unsent = [memoryview(part) for part in parts]
        self._write()
        kind = lib.AC_CALL | (lib.AC_CALL_LEADS_GROUP if leads_group else 0)
        kind |= lib.AC_CALL_BY_VALUE if self._needs_cloudpickle else 0
        try:
            wire.send(link.control.number, bytes([kind]), attached)
        except ConnectionError:
            pass  # The channel ends, as it would had the server died a moment later.

    # ---- The data socket. The child reads all of the call before it writes.

    def _write(self) -> None:
        assert self._data is not None
        number, unsent = self._data.number, self._unsent
        try:
            while unsent:
                unsent[0] = unsent[0][wire.send(number, unsent[0]) :]
                if not unsent[0]:
                    del unsent[0]
        except BlockingIOError:
            if not self._is_watched:
                self._monitor.loop.watch(number, self._write, self._monitor, write=True)
                self._is_watched = True
            return
        except OSError:
            unsent.clear()  # The child is gone, and its status will say why.
        self._unwatch()
        if self._wants_reply:
            self._monitor.loop.watch(number, self._read, self._monitor)
            self._is_watched = True

    def _read(self) -> bool:
        """Returns whether there may be more at once."""
        if self._data is None:
            return False
        try:
            chunk = os.read(self._data.number, _SMALL if self._reply.tell() < _SMALL else _CHUNK)
        except BlockingIOError:
            return False
        except OSError:
            chunk = b""
        if not chunk:
            self.close()
        return self._reply.write(chunk) > 0

    def _unwatch(self) -> None:
        if self._is_watched and self._data is not None:
            self._is_watched = False
            self._monitor.loop.unwatch(self._data.number)

    def has_reply(self) -> bool:
        """Ask once the child has exited."""
        while self._read():
            pass
        return self._reply.tell() > 0

    def outcome(self) -> Any:
        """Returns what the function returned, or raises what it raised."""
        with self._reply as reply:
            reply.seek(0)
            return pickling.load_outcome(reply, self._classes)

    def close(self) -> None:
        self._unwatch()
        data, self._data = self._data, None
        if data is not None:
            data.close()
