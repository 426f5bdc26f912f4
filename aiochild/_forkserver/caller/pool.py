"""The public `Pool`."""

from __future__ import annotations

import os
from collections.abc import AsyncIterable, Awaitable, Callable, Coroutine, Iterable
from contextlib import AsyncExitStack
from dataclasses import dataclass, replace
from functools import partial
from types import TracebackType
from typing import Any, Generic, NoReturn, Self, TypeVar, overload

from ..._engine.schedule import Schedule, check_items, check_limit
from ..._engine.settings import Settings
from ..._io.pipes import Pipe
from ..._io.routes import INHERIT, NAMES, PIPE, Fed, File, Routes, is_captured
from ..._kernel import launch
from ..._loops.fifo import Fifo
from ..._loops.interface import uninterrupted
from ..._loops.reactor import Reactor
from ..._model import checks
from ..._model.sandbox import Sandbox
from .dispatcher import Dispatcher
from .options import to_command
from .pickling import Call, check_function, load_outcome
from .worker import Context, Worker

T = TypeVar("T")
Items = Iterable[Any] | AsyncIterable[Any]

# Workers that have ended, but whose output a slow callback has yet to take. Past this many, a
# call waits for the oldest of them before it starts another.
_MOST_RETIRED = 32


class Pool:
    """Workers that each serve many calls, for the length of a block. `ForkServer.pool` makes one.

    A call that times out, is cancelled or crashes ends its worker, and no other call. The next
    call starts a new worker. Leaving the block stops the calls that still run, and gives idle
    workers their `grace` to exit.

    Example:
        async with ForkServer() as server, server.pool(4) as pool:
            print(await pool.call(pow, 2, 100, timeout=5))
    """

    def __init__(
        self,
        get_dispatcher: Callable[[], Dispatcher],
        size: int | None,
        max_calls: int | None,
        options: dict[str, Any],
    ) -> None:
        self._get_dispatcher = get_dispatcher
        self._size = check_limit("size", size)
        self._max_calls = None if max_calls is None else checks.integer("max_calls", max_calls, 1)
        self._routes = _take_routes(options)
        self._command = to_command("pool", "worker", options)
        self._dispatcher: Dispatcher | None = None  # inside the block
        self._was_entered = False
        self._workers: list[Worker] = []
        self._idle: Fifo[Worker] = Fifo()
        self._retired: list[Worker] = []

    # ---- The block

    @uninterrupted
    async def __aenter__(self) -> Self:
        if self._was_entered:
            raise RuntimeError("a pool can be entered only once")
        dispatcher = self._get_dispatcher()
        self._was_entered = True
        try:
            await dispatcher.loop.checkpoint()
            self._fix_relative_paths()
            for _ in range(self._size):
                await self._add_worker(dispatcher).until_started()
        except BaseException as error:
            await self._close(error)
            raise
        self._dispatcher, self._idle = dispatcher, Fifo(self._workers)
        return self

    def _fix_relative_paths(self) -> None:
        """A worker that starts after a `chdir` must get the same folders and files as the first."""
        command = self._command
        launch.check(command)  # It refuses a relative path of the sandbox that is ambiguous.
        if command.cwd is not None:
            command = command.replace(cwd=_absolute(os.fsencode(command.cwd)))
        if command.sandbox is not None:
            command = command.replace(sandbox=_with_absolute_paths(command.sandbox))
        self._command = command
        for route in (self._routes.stdin, *self._routes.files()):
            if isinstance(route, File):
                route.path = _absolute(route.path)

    def _add_worker(self, dispatcher: Dispatcher) -> Worker:
        self._workers.append(Worker(dispatcher, self._command, self._routes, self._max_calls))
        return self._workers[-1]

    @uninterrupted
    async def __aexit__(
        self,
        kind: type[BaseException] | None,
        error: BaseException | None,
        trace: TracebackType | None,
    ) -> None:
        dispatcher, self._dispatcher = self._dispatcher, None
        if dispatcher is not None and dispatcher.owner == os.getpid():
            await self._close(error)

    async def _close(self, cause: BaseException | None) -> None:
        async def close(worker: Worker, _: object, error: BaseException | None, __: object) -> None:
            await worker.aclose(cause if error is None else error)

        workers = self._retired + self._workers
        async with AsyncExitStack() as stack:
            for worker in workers:  # all at once, so that their graces do not add up
                stack.push_async_exit(partial(close, worker))
                worker.end(gently=cause is None)
            for worker in workers if cause is None else ():
                await worker.until_closed()

    def _current_dispatcher(self) -> Dispatcher:
        if self._dispatcher is None:
            raise RuntimeError("this pool is not running: use it inside `async with`")
        self._dispatcher.check_caller()
        return self._dispatcher

    # ---- Calls

    @overload
    async def call(
        self,
        function: Callable[..., Coroutine[Any, Any, T]],
        /,
        *args: Any,
        timeout: float | None = None,
    ) -> T: ...
    @overload
    async def call(
        self, function: Callable[..., T], /, *args: Any, timeout: float | None = None
    ) -> T: ...
    async def call(
        self, function: Callable[..., Any], /, *args: Any, timeout: float | None = None
    ) -> Any:
        """Returns `function(*args)` from a worker, or raises what the function raised.

        Calls wait for a worker in the order that they were made. The function runs in the
        caller's present directory, unless the pool has a `cwd`, and sees the caller's present
        environment and `sys.path`. No function runs twice.

        Args:
            function: Any callable that cloudpickle can send. An async function is run to its end.
            args: Its arguments, which are pickled at once. Keywords go through `functools.partial`.
            timeout: Seconds, from the moment that the function begins.

        Raises:
            ChildFailed: The worker crashed or exited before the function returned.
            ChildTimeout: `timeout` passed.
            LimitExceeded: The worker passed one of the pool's `limits`.
            pickle.PicklingError, pickle.UnpicklingError: Something could not be sent, or sent back.
            OSError: A new worker was needed, and could not start.
            RuntimeError: The pool is not running.

        Example:
            digest = await pool.call(hash_file, "big.iso", timeout=60)
        """
        timeout = checks.timeout("timeout", timeout)
        return await self._run(Call(function, args), Context.now(self._command), timeout)

    @uninterrupted
    async def _run(self, call: Call, context: Context, timeout: float | None) -> Any:
        loop = self._current_dispatcher().loop
        worker = await self._idle.acquire(loop)
        assert worker is not None
        try:
            outcome = None
            while outcome is None:  # A worker may have died while it was idle.
                if is_new := worker.is_spent():
                    await self._retire(worker)
                    worker = self._replace(worker)
                await worker.until_started(call, timeout)
                await loop.raise_if_cancelled()
                self._check_still_open()
                # If a new worker dies too, loading this call may be what kills them.
                outcome = await worker.call(call, context, timeout, may_decline=not is_new)
        finally:
            self._idle.release(worker)
        return load_outcome(outcome, call.copies)

    def _check_still_open(self) -> Dispatcher:
        if self._dispatcher is None:
            raise RuntimeError("this pool was closed before the call could start")
        return self._dispatcher

    async def _retire(self, worker: Worker) -> None:
        """Raises what an output function raised for a worker that no call was using."""
        self._check_still_open()
        worker.end(gently=True)
        await worker.until_over()
        if len(self._retired) >= _MOST_RETIRED:
            await self._retired[0].until_closed()
        for each in [each for each in self._retired if each.is_closed]:
            self._retired.remove(each)
            each.raise_any_error()

    def _replace(self, worker: Worker) -> Worker:
        """Only a call starts a new worker, so one that cannot start makes no endless loop."""
        dispatcher = self._check_still_open()
        self._workers.remove(worker)
        self._retired.append(worker)
        return self._add_worker(dispatcher)

    @overload
    def map(
        self,
        function: Callable[[Any], Coroutine[Any, Any, T]],
        items: Items,
        *,
        ordered: bool = True,
        timeout: float | None = None,
    ) -> Calls[T]: ...
    @overload
    def map(
        self,
        function: Callable[[Any], T],
        items: Items,
        *,
        ordered: bool = True,
        timeout: float | None = None,
    ) -> Calls[T]: ...
    def map(
        self,
        function: Callable[[Any], Any],
        items: Items,
        *,
        ordered: bool = True,
        timeout: float | None = None,
    ) -> Calls[Any]:
        """Calls `function` on each item. Use it with `async with`, and then `async for`.

        Items are taken only as fast as you take the answers, so there may be any number of them.
        Leaving the block cancels the calls that still run.

        Args:
            function: As for `call`. It gets one item.
            items: An iterable, or an async iterable.
            ordered: False gives each answer as soon as it is there.
            timeout: Seconds, for each call.

        Returns:
            An iterator of answers. Each has the item's `index`, and either the function's `value`
            or the `error` that `call` would have raised. An error of `items` itself is raised,
            after the answers before it.

        Example:
            async with pool.map(hash_file, paths, timeout=60) as calls:
                async for call in calls:
                    print(paths[call.index], call.value or call.error)
        """
        check_function(function)
        if not isinstance(items, (str, bytes)):
            check_items("items", items)
        ordered, timeout = checks.flag("ordered", ordered), checks.timeout("timeout", timeout)
        return Calls(self, function, items, ordered, timeout)

    def __reduce__(self) -> NoReturn:
        raise TypeError("a Pool cannot be pickled or copied")

    def __repr__(self) -> str:
        return f"<Pool of {self._size}, {'not running' if self._dispatcher is None else 'running'}>"


@dataclass(frozen=True, slots=True)
class FinishedCall(Generic[T]):
    """One answer of `Pool.map`.

    Attributes:
        index: The place of its item, from 0.
        value: What the function returned, or None if there is an error.
        error: What `Pool.call` would have raised, or None.
    """

    index: int
    value: T | None
    error: Exception | None


class Calls(Schedule[FinishedCall[T]]):
    """What `Pool.map` returns."""

    _call = "pool.map"

    def __init__(
        self,
        pool: Pool,
        function: Callable[[Any], Any],
        items: Items,
        ordered: bool,
        timeout: float | None,
    ) -> None:
        super().__init__(items, pool._size, ordered)
        self._pool = pool
        self._function = function
        self._timeout = timeout

    def _prepare(
        self, loop: Reactor, index: int, item: Any
    ) -> Callable[[], Awaitable[FinishedCall[T]]]:
        self._pool._current_dispatcher()  # If it is closed, that is no item's fault.
        try:
            call = Call(self._function, (item,))
            return partial(self._run, index, call, Context.now(self._pool._command))
        except Exception as error:
            return partial(self._refuse, FinishedCall(index, None, error))

    async def _refuse(self, finished: FinishedCall[T]) -> FinishedCall[T]:
        return finished

    async def _run(self, index: int, call: Call, context: Context) -> FinishedCall[T]:
        try:
            return FinishedCall(index, await self._pool._run(call, context, self._timeout), None)
        except Exception as error:
            return FinishedCall(index, None, error)


def _take_routes(options: dict[str, Any]) -> Routes:
    routes = Settings({}).take_routes(options, INHERIT)
    if routes.pty is not None:
        raise ValueError("a pool's workers cannot have a pty: nobody would read it")
    for name, route in zip(NAMES, (routes.stdin, routes.stdout, routes.stderr), strict=True):
        if route == PIPE or is_captured(route) or isinstance(route, (Pipe, Fed)):
            others = "a file or a Path" if name == "stdin" else "a file, a Path or a function"
            raise ValueError(
                f"a pool's {name} is for many workers, so it cannot be PIPE or a stream that "
                f"only one could have: use {others}"
            )
    return routes.shared()


def _with_absolute_paths(sandbox: Sandbox) -> Sandbox:
    changed: dict[str, Any] = {
        name: [_absolute(os.path.expanduser(os.fsencode(path))) for path in paths]
        for name in ("write", "read", "read_only", "hide", "private")
        if (paths := getattr(sandbox, name))
    }
    return replace(sandbox, **changed)


def _absolute(path: bytes) -> bytes:
    """Unlike `os.path.abspath`, this leaves a `..` that follows a symbolic link its meaning."""
    return path if os.path.isabs(path) else os.path.join(os.getcwdb(), path)
