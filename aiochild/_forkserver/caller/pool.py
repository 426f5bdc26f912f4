"""The public `Pool`."""

from __future__ import annotations

import os
from collections.abc import AsyncIterable, Awaitable, Callable, Coroutine, Iterable
from contextlib import AsyncExitStack
from dataclasses import dataclass
from functools import partial
from types import TracebackType
from typing import Any, Generic, NoReturn, Self, TypeVar, overload

from ..._engine.schedule import Schedule, check_items, check_limit
from ..._engine.settings import Settings
from ..._io.pipes import Pipe
from ..._io.routes import INHERIT, NAMES, PIPE, Fed, Routes, is_captured
from ..._loops.fifo import Fifo
from ..._loops.interface import uninterrupted
from ..._loops.reactor import Reactor
from ..._model import checks
from .options import to_command
from .pickling import Call, check_function, load_outcome
from .session import Session
from .worker import Worker

T = TypeVar("T")
Items = Iterable[Any] | AsyncIterable[Any]


class Pool:
    """Workers that each serve many calls, for the length of a block. `ForkServer.pool` makes one.

    A call that times out, is cancelled or crashes ends its worker, and no other call.
    """

    _session: Session | None = None
    _was_entered = False

    def __init__(
        self,
        get_session: Callable[[], Session],
        size: int | None,
        max_calls: int | None,
        options: dict[str, Any],
    ) -> None:
        self._get_session = get_session
        self._size = check_limit("size", size)
        self._max_calls = None if max_calls is None else checks.integer("max_calls", max_calls, 1)
        self._routes = _take_routes(options)
        self._command = to_command("pool", "worker", options)
        self._workers: list[Worker] = []

    # ---- The block

    @uninterrupted
    async def __aenter__(self) -> Self:
        if self._was_entered:
            raise RuntimeError("a pool can be entered only once")
        session = self._get_session()
        self._was_entered = True
        self._idle: Fifo[Worker] = Fifo()
        try:
            await session.loop.checkpoint()
            for _ in range(self._size):
                self._add_worker(session)
            for worker in self._workers:
                await worker.until_started()
        except BaseException as error:
            await self._close(error)
            raise
        self._session = session
        for worker in self._workers:
            self._idle.release(worker)
        return self

    def _add_worker(self, session: Session) -> Worker:
        worker = Worker(session, self._command, self._routes, self._max_calls)
        self._workers.append(worker)
        return worker

    @uninterrupted
    async def __aexit__(
        self,
        kind: type[BaseException] | None,
        error: BaseException | None,
        trace: TracebackType | None,
    ) -> None:
        session, self._session = self._session, None
        if session is not None and session.owner == os.getpid():
            await self._close(error)

    async def _close(self, cause: BaseException | None) -> None:
        async def close(worker: Worker, _: object, error: BaseException | None, __: object) -> None:
            await worker.close(error or cause)

        async with AsyncExitStack() as stack:
            for worker in self._workers:
                stack.push_async_exit(partial(close, worker))
            for worker in self._workers:  # all at once, so that their graces do not add up
                worker.end(gently=cause is None)

    def _current_session(self) -> Session:
        if self._session is None:
            raise RuntimeError("this pool is not running: use it inside `async with`")
        self._session.check_caller()
        return self._session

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
        """Returns `function(*args)` from a worker, or raises what it raised.

        Calls wait their turn in order, and `timeout` starts when the function does. A crash
        is `ChildFailed`, and a timeout `ChildTimeout`.
        """
        if timeout is not None:
            timeout = checks.timeout("timeout", timeout)
        return await self._run(Call(function, args), timeout)

    @uninterrupted
    async def _run(self, call: Call, timeout: float | None) -> Any:
        loop = self._current_session().loop
        await loop.raise_if_cancelled()
        worker, is_new = await self._idle.acquire(loop), False
        assert worker is not None
        try:
            while True:
                if worker.is_spent():
                    await worker.close(None)
                await loop.raise_if_cancelled()
                if self._session is None:
                    raise RuntimeError("this pool was closed before the call could start")
                if worker.is_closed:  # Only a call starts another, so a failure makes no loop.
                    self._workers.remove(worker)
                    worker, is_new = self._add_worker(self._session), True
                await worker.until_started(call, timeout)
                await loop.raise_if_cancelled()
                # Not again after a new worker: loading the call may be what kills them.
                if (worker.is_ready() or (is_new and worker.can_be_asked())) and (
                    outcome := await worker.ask(call, timeout, may_try_again=not is_new)
                ):
                    break
        finally:
            self._idle.release(worker)
        return load_outcome(outcome, call.copies)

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
        """Calls `function` on each item, lazily. Use it with `async with`, then `async for`.

        `timeout` is for each call. Leaving the block cancels those that still run.
        """
        check_function(function)
        if not isinstance(items, (str, bytes)):
            check_items("items", items)
        ordered, timeout = checks.flag("ordered", ordered), checks.timeout("timeout", timeout)
        return Calls(self, function, items, ordered, timeout)

    def __reduce__(self) -> NoReturn:
        raise TypeError("a Pool cannot be pickled or copied")

    def __repr__(self) -> str:
        return f"<Pool of {self._size}, {'not running' if self._session is None else 'running'}>"


@dataclass(frozen=True, slots=True)
class FinishedCall(Generic[T]):
    """`error` is what `Pool.call` would have raised, and then `value` is `None`."""

    index: int
    value: T | None
    error: Exception | None


class Calls(Schedule[FinishedCall[T]]):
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
        self._pool._current_session()  # If it is closed, that is no item's fault.
        try:
            return partial(self._run, index, Call(self._function, (item,)))
        except Exception as error:
            return partial(self._refuse, FinishedCall(index, None, error))

    async def _refuse(self, finished: FinishedCall[T]) -> FinishedCall[T]:
        return finished

    async def _run(self, index: int, call: Call) -> FinishedCall[T]:
        try:
            return FinishedCall(index, await self._pool._run(call, self._timeout), None)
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
