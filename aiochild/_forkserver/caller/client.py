"""The public `ForkServer`."""

from __future__ import annotations

import os
import warnings
from collections.abc import Callable, Coroutine, Iterable
from types import TracebackType
from typing import Any, NoReturn, Self, TypeVar, Unpack, overload

from ..._api.child import Child, Spawning, on_start_of, spawned_child
from ..._engine.execution import Execution
from ..._engine.settings import Settings, checks_without
from ..._io.routes import INHERIT, Routes
from ..._loops.current import current_loop
from ..._loops.scope import Scope
from ..._model import checks
from ..._model.command import Command
from ..._model.options import Word
from ..protocol import wire
from ..protocol.handshake import check_key
from .link import Link
from .options import CallOptions, ChildOptions, SpawnOptions, name_of, to_command
from .pickling import Call, load_outcome
from .pool import Pool
from .request import Request, never_sent, no_reply
from .session import Session

T = TypeVar("T")

_LONGEST_PATH = 107
_CALL_SETTINGS = checks_without("check")


class ForkServer:
    """Runs each function in a new process, forked from a server that lives for the block.

    The server imports the modules in `preload` once, for all its children. With an `address`
    and an `authkey`, other processes of this user can share it through `connect`.
    It is not a sandbox: results are unpickled in the caller.
    """

    _session: Session | None = None
    _entered = False
    _connects = False

    def __init__(
        self,
        preload: Iterable[str] = (),
        *,
        address: Word | None = None,
        authkey: bytes | None = None,
    ) -> None:
        self._preload = _check_preload(preload)
        self._address = None if address is None else _check_address(address)
        if address is not None and authkey is None:
            raise ValueError("a shared server needs an authkey, such as os.urandom(32)")
        self._key = os.urandom(32) if authkey is None else check_key(authkey)

    @classmethod
    def connect(cls, address: Word, *, authkey: bytes) -> Self:
        """A client of the server at `address`. Entering its block connects."""
        self = cls(address=_check_address(address), authkey=check_key(authkey))
        self._connects = True
        return self

    # ---- The block

    async def __aenter__(self) -> Self:
        if self._entered and (self._session is None or self._session.owner == os.getpid()):
            raise RuntimeError("this ForkServer is already in use")
        session = Session(current_loop(), self._opener())
        self._entered, self._session = True, None
        try:
            await session.loop.checkpoint()
            if warning := (await session.open()).warning:
                warnings.warn(warning, RuntimeWarning, stacklevel=2)
        except BaseException as error:
            self._entered = False
            await session.close(error)
            raise
        self._session = session
        return self

    def _opener(self) -> Callable[[Link], Coroutine[Any, Any, None]]:
        key, preload, address = self._key, self._preload, self._address
        if self._connects and address is not None:
            return lambda link: link.connect(key, address)
        return lambda link: link.start(key, preload, address)

    async def __aexit__(
        self,
        kind: type[BaseException] | None,
        error: BaseException | None,
        trace: TracebackType | None,
    ) -> None:
        session, self._session = self._session, None
        self._entered = False
        if session is not None and session.owner == os.getpid():
            await session.close(error)

    def _current_session(self) -> Session:
        if self._session is None:
            raise RuntimeError("this ForkServer is not running: use it inside `async with`")
        self._session.check_caller()
        return self._session

    # ---- Children

    @overload
    async def call(
        self,
        function: Callable[..., Coroutine[Any, Any, T]],
        /,
        *args: Any,
        **options: Unpack[CallOptions],
    ) -> T: ...
    @overload
    async def call(
        self, function: Callable[..., T], /, *args: Any, **options: Unpack[CallOptions]
    ) -> T: ...
    async def call(self, function: Callable[..., Any], /, *args: Any, **options: Any) -> Any:
        """Returns `function(*args)` from a new process, or raises what it raised.

        A crash is `ChildFailed`, and a timeout `ChildTimeout`. However it ends, nothing is
        left running. Keywords for the function go through `functools.partial`.
        """
        settings = Settings(options, _CALL_SETTINGS)
        routes = settings.take_routes(options, INHERIT)
        session = self._current_session()
        await session.loop.raise_if_cancelled()
        execution = Execution(scope := Scope(session.loop), settings)
        (countdown := execution.deadlines.countdown).begin()
        command, call = to_command("call", name_of(function), options), Call(function, args)
        request = Request(scope, command, routes, wire.CALL, call)
        try:
            if (child := await session.start(request, countdown.left)) is None:
                raise never_sent(command, settings.timeout or 0.0)
            execution.add(child)
            if child.lifecycle.has_started and (on_start := on_start_of(scope, settings)):
                execution.announce(child, on_start)
            execution.collect(child)
            await execution.wait()
            request.socket.catch_up()
        except BaseException as error:
            request.close()
            await execution.aclose(error)
            raise
        request.close()
        await execution.aclose()
        result = execution.result(has_failed=True).check()  # Only an error shows it.
        if not request.socket.received:
            raise no_reply(result)
        return load_outcome(request.socket.received.pop(), call.copies)

    def spawn(
        self, function: Callable[..., object], /, *args: Any, **options: Unpack[SpawnOptions]
    ) -> Spawning:
        """Starts `function(*args)` as an ordinary `Child`. Use it as you would `aiochild.spawn`.

        The value is dropped. An exception is printed on the child's stderr, and its status is 1.
        """
        rest = dict(options)
        routes = Settings({}).take_routes(rest, INHERIT)
        command, call = to_command("spawn", name_of(function), rest), Call(function, args)
        return Spawning(self._open_child(command, routes, call))

    async def _open_child(self, command: Command, routes: Routes, call: Call) -> Child:
        session = self._current_session()
        await session.loop.raise_if_cancelled()
        request = Request(Scope(session.loop), command, routes, wire.SPAWN, call)
        try:
            child = await session.start(request)
        finally:
            request.close()
        assert child is not None
        return spawned_child(request.scope, child)

    def pool(
        self,
        size: int | None = None,
        *,
        max_calls: int | None = None,
        **options: Unpack[ChildOptions],
    ) -> Pool:
        """`size` workers, by default one a CPU, that serve many calls. Use it with `async with`.

        `options` set up each worker. One that has served `max_calls` is replaced.
        """
        return Pool(self._current_session, size, max_calls, dict(options))

    def __reduce__(self) -> NoReturn:
        raise TypeError("a ForkServer cannot be pickled or copied: share it with an address")

    def __repr__(self) -> str:
        role = "client of" if self._connects else "at"
        where = "" if self._address is None else f" {role} {self._address!r}"
        return f"<ForkServer{where}, {'not running' if self._session is None else 'running'}>"


def _check_address(address: object) -> str:
    """Makes it absolute, so that a later chdir cannot change what it names."""
    if isinstance(address, (str, bytes, os.PathLike)) and os.fsencode(address)[:1] in b"\0":
        raise ValueError(
            "address must be a path in the file system: "
            "an abstract socket has no permissions, so any user could connect"
        )
    path = checks.c_string("address", address)
    if not os.path.isabs(path):
        path = os.path.join(os.getcwdb(), path)
    if len(path) > _LONGEST_PATH:
        raise ValueError(f"address is too long: a socket's path may have {_LONGEST_PATH} bytes")
    return os.fsdecode(path)


def _check_preload(preload: object) -> tuple[str, ...]:
    if isinstance(preload, (str, bytes)) or not isinstance(preload, Iterable):
        raise TypeError(f"preload must be a list of module names, not {type(preload).__name__}")
    names = tuple(preload)
    for name in names:
        if not isinstance(name, str):
            raise TypeError(f"preload takes the names of modules, not a {type(name).__name__}")
    return tuple(map(str.__str__, names))
