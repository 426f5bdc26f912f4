"""The public `ForkServer`."""

from __future__ import annotations

import os
import warnings
from collections.abc import Callable, Coroutine, Iterable, Sequence
from contextlib import closing
from types import TracebackType
from typing import Any, Literal, NoReturn, Self, TypeVar, Unpack, overload

from ..._api.child import Child, Spawning, on_start_of, spawned_child
from ..._engine.execution import Execution
from ..._engine.settings import RunOptions, Settings, checks_without
from ..._io.routes import INHERIT, Routes
from ..._loops.current import current_loop
from ..._loops.interface import uninterrupted
from ..._loops.scope import Scope
from ..._model import checks
from ..._model.command import Command
from ..._model.options import Word
from ..._model.result import Result
from ..protocol import wire
from ..protocol.handshake import check_key
from .dispatcher import Dispatcher
from .link import Link
from .options import CallOptions, ChildOptions, SpawnOptions, name_of, to_command, to_program
from .pickling import Call, load_outcome
from .pool import Pool
from .request import Request, no_reply

T = TypeVar("T")

_LONGEST_PATH = 107
_CALL_SETTINGS = checks_without("check")


class ForkServer:
    """Runs Python functions and programs in processes that are forked from a warm interpreter.

    The server is a new, single-threaded interpreter that lives for the `async with` block. A fork
    of it starts far sooner than a new interpreter does, and can be timed out, limited and killed.
    Leaving the block stops every child. A server that is killed is replaced at the next call.

    Args:
        preload: The names of modules to import once, in the server, for all its children.
        address: The path of a socket, through which this user's other processes can `connect`.
        authkey: At least 16 secret bytes, which those processes must have. `address` needs it.

    Raises:
        ImportError: On entering the block, if a module cannot be preloaded.
        OSError: On entering the block, if the server cannot start or `address` is taken.

    Example:
        async with ForkServer(preload=["json"]) as server:
            print(await server.call(pow, 2, 100))
            result = await server.run(["solution.py"], input="3 4", timeout=2)
    """

    _dispatcher: Dispatcher | None = None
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
        """A client of another process's server. Entering its `async with` block connects.

        Args:
            address, authkey: Those that the server's owner gave to `ForkServer`.

        Raises:
            AuthenticationError: On entering, if the key is wrong or the server is another user's.
            OSError: On entering, if no server listens there.

        Example:
            async with ForkServer.connect(path, authkey=key) as server:
                print(await server.call(os.getpid))
        """
        self = cls(address=_check_address(address), authkey=check_key(authkey))
        self._connects = True
        return self

    # ---- The block

    @uninterrupted
    async def __aenter__(self) -> Self:
        if self._entered and (self._dispatcher is None or self._dispatcher.owner == os.getpid()):
            raise RuntimeError("this ForkServer is already in use")
        dispatcher = Dispatcher(current_loop(), self._opener())
        self._entered, self._dispatcher = True, None
        try:
            await dispatcher.loop.checkpoint()
            if warning := (await dispatcher.open()).warning:
                warnings.warn(warning, RuntimeWarning, stacklevel=2)
        except BaseException as error:
            self._entered = False
            await dispatcher.close(error)
            raise
        self._dispatcher = dispatcher
        return self

    def _opener(self) -> Callable[[Link], Coroutine[Any, Any, None]]:
        key, preload, address = self._key, self._preload, self._address
        if self._connects and address is not None:
            return lambda link: link.connect(key, address)
        return lambda link: link.start(key, preload, address)

    @uninterrupted
    async def __aexit__(
        self,
        kind: type[BaseException] | None,
        error: BaseException | None,
        trace: TracebackType | None,
    ) -> None:
        dispatcher, self._dispatcher = self._dispatcher, None
        self._entered = False
        if dispatcher is not None and dispatcher.owner == os.getpid():
            await dispatcher.close(error)

    def _current_dispatcher(self) -> Dispatcher:
        if self._dispatcher is None:
            raise RuntimeError("this ForkServer is not running: use it inside `async with`")
        self._dispatcher.check_caller()
        return self._dispatcher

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
        """Returns `function(*args)` from a new process, or raises what the function raised.

        However the call ends, even by a cancellation, nothing of it is left running. The answer
        is a pickle, which can run code in the caller, so use `run` for code that you do not trust.

        Args:
            function: Any callable that cloudpickle can send. An async function is run to its end.
            args: Its arguments. Keywords go through `functools.partial`.
            options: Those of `aiochild.run`, such as `timeout`, `cwd`, `limits` and `sandbox`, but
                for `check`, `ok_codes`, `executable`, `die_with_parent` and a change of user.
                stdout and stderr are the caller's by default.

        Raises:
            ChildFailed: The child crashed or exited before the function returned.
            ChildError: Any other that `aiochild.run` raises, such as `ChildTimeout`.
            pickle.PicklingError, pickle.UnpicklingError: Something could not be sent, or sent back.
            OSError: The child could not be set up, as with a missing `cwd`.

        Example:
            tree = await server.call(parse, text, timeout=2, limits=Limits(memory=2**30))
        """
        settings = Settings(options, _CALL_SETTINGS)
        routes = settings.take_routes(options, INHERIT)
        command, call = to_command("call", name_of(function), options), Call(function, args)
        request = self._request(command, routes, wire.CALL, call)
        execution = await self._execute(request, settings)
        result = execution.result(has_failed=True)  # Only an error shows the output.
        if not request.socket.received:
            raise no_reply(result)
        result.check()
        return load_outcome(request.socket.received.pop(), call.copies)

    @overload
    async def run(
        self,
        arguments: Sequence[Word],
        *,
        text: Literal[False] = False,
        encoding: None = None,
        **options: Unpack[RunOptions],
    ) -> Result[bytes]: ...
    @overload
    async def run(
        self,
        arguments: Sequence[Word],
        *,
        text: Literal[True],
        encoding: str | None = None,
        **options: Unpack[RunOptions],
    ) -> Result[str]: ...
    @overload
    async def run(
        self,
        arguments: Sequence[Word],
        *,
        text: bool = False,
        encoding: str,
        **options: Unpack[RunOptions],
    ) -> Result[str]: ...
    @overload
    async def run(
        self,
        arguments: Sequence[Word],
        *,
        text: bool = False,
        encoding: str | None = None,
        **options: Unpack[RunOptions],
    ) -> Result[Any]: ...
    async def run(self, arguments: Sequence[Word], **options: Any) -> Result[Any]:
        """Runs a Python program as `aiochild.run([sys.executable, *arguments])` would, in a fork.

        Nothing is unpickled from the program, and it has no key, file or shared memory of the
        server's. So with `sandbox` and `limits` it may be code that you do not trust.

        Args:
            arguments: `["script.py", ...]`, `["-m", "module", ...]` or `["-c", "code", ...]`.
            options: Those of `aiochild.run`, but for `executable` and `die_with_parent`.

        Raises:
            ValueError: `arguments` begins with another of Python's flags, or the environment sets
                a variable that only a new interpreter can heed, such as `PYTHONHASHSEED`.
            ChildError, OSError: As from `aiochild.run`.

        Example:
            result = await server.run(
                ["solution.py"], input=case, timeout=2, check=False,
                sandbox=Sandbox(), limits=Limits(memory=256 << 20),
            )
        """
        settings = Settings(options)
        routes = settings.take_routes(options)
        request = self._request(to_program(arguments, options), routes, wire.RUN)
        execution = await self._execute(request, settings)
        return execution.checked(execution.result())

    def _request(
        self, command: Command, routes: Routes, role: str, call: Call | None = None
    ) -> Request:
        return Request(Scope(self._current_dispatcher().loop), command, routes, role, call)

    @uninterrupted
    async def _execute(self, request: Request, settings: Settings) -> Execution:
        """As `Execution.run`, for a child that the server starts."""
        execution = Execution(request.scope, settings)
        on_start = on_start_of(request.scope, settings)
        try:
            with closing(request):
                child = await self._current_dispatcher().start(
                    request, execution.deadlines.countdown
                )
                execution.add(child)
                if on_start is not None and child.lifecycle.has_started:
                    execution.announce(child, on_start)
                execution.collect(child)
                await execution.wait()
                if request.is_delivered:  # It is not, if a test has faked the program.
                    request.socket.catch_up()
        except BaseException as error:
            await execution.aclose(error)
            raise
        await execution.aclose()
        return execution

    def spawn(
        self, function: Callable[..., object], /, *args: Any, **options: Unpack[SpawnOptions]
    ) -> Spawning:
        """Starts `function(*args)` as an ordinary `Child`. Await it, or use it with `async with`.

        The function's value is dropped. An exception is printed on the child's stderr, and the
        exit code is then 1.

        Args:
            function, args: As for `call`.
            options: Those of `aiochild.spawn`, but for `executable`, `die_with_parent` and a
                change of user.

        Raises:
            pickle.PicklingError: The function or an argument cannot be sent.
            OSError: The child could not be set up.

        Example:
            async with server.spawn(serve, port, stdout=PIPE) as child:
                await child.stdout.expect("listening", timeout=5)
        """
        rest = dict(options)
        routes = Settings({}).take_routes(rest, INHERIT)
        command, call = to_command("spawn", name_of(function), rest), Call(function, args)
        return Spawning(self._open_child(command, routes, call))

    @uninterrupted
    async def _open_child(self, command: Command, routes: Routes, call: Call) -> Child:
        with closing(self._request(command, routes, wire.SPAWN, call)) as request:
            return spawned_child(request.scope, await self._current_dispatcher().start(request))

    def pool(
        self,
        size: int | None = None,
        *,
        max_calls: int | None = None,
        **options: Unpack[ChildOptions],
    ) -> Pool:
        """Workers that each serve many calls. Entering the pool's `async with` block starts them.

        Args:
            size: The number of workers, by default one for each CPU and at most 100,000.
            max_calls: A worker that has served this many calls is replaced.
            options: Those of `spawn`, for each worker, but for `pty`, `PIPE` and `ok_codes`. Of
                `limits`, `memory` and `processes` hold for each worker, and `cpu_time` and `disk`
                for each call.

        Raises:
            OSError: On entering the block, if a worker cannot be set up.

        Example:
            async with server.pool(4, limits=Limits(cpu_time=10)) as pool:
                print(await pool.call(pow, 2, 100))
        """
        return Pool(self._current_dispatcher, size, max_calls, dict(options))

    def __reduce__(self) -> NoReturn:
        raise TypeError("a ForkServer cannot be pickled or copied: share it with an address")

    def __repr__(self) -> str:
        role = "client of" if self._connects else "at"
        where = "" if self._address is None else f" {role} {self._address!r}"
        return f"<ForkServer{where}, {'not running' if self._dispatcher is None else 'running'}>"


def _check_address(address: object) -> str:
    """Makes the path absolute, so that a later chdir cannot change what it names."""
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
