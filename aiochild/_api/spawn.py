"""`spawn`: a child that the caller drives."""

from __future__ import annotations

from collections.abc import Coroutine, Generator
from types import TracebackType
from typing import Any, Unpack

from .._engine import turns
from .._engine.start import start, until_started
from .._io.routes import DEVNULL, INHERIT, PtyLike, Redirect, Routes, Stdin, check_routes
from .._loops.current import current_loop
from .._loops.interface import uninterrupted
from .._loops.monitor import Monitor
from .._model.command import Command, CommandLike, as_command
from .._model.options import CommandOptions
from .child import Child


def spawn(
    command: CommandLike,
    *,
    stdin: Stdin = DEVNULL,
    stdout: Redirect = INHERIT,
    stderr: Redirect = INHERIT,
    pty: PtyLike = False,
    **options: Unpack[CommandOptions],
) -> Spawning:
    """Starts a child. Use it with `async with`, or await it and later call `aclose()`.

    Leaving the block cleanly closes the pipes and waits. An exception or a cancellation
    stops the child.
    """
    checked, routes = as_command(command, options), check_routes(stdin, stdout, stderr, pty)
    return Spawning(open_child(checked, routes))


@uninterrupted
async def open_child(command: Command, routes: Routes) -> Child:
    monitor = Monitor(current_loop())
    if turns.must_wait(monitor.loop):
        await turns.wait(monitor)
    await monitor.loop.raise_if_cancelled()
    lifecycle = await start(monitor, command, routes)
    await until_started(lifecycle)
    return Child._of(lifecycle)


class Spawning(Coroutine[Any, Any, Child]):
    """A coroutine that gives a `Child`, and is also an async context manager for it."""

    def __init__(self, coroutine: Coroutine[Any, Any, Child]) -> None:
        self._coroutine = coroutine

    def __await__(self) -> Generator[Any, None, Child]:
        return self._coroutine.__await__()

    def send(self, value: Any) -> Any:
        return self._coroutine.send(value)

    def throw(self, *exception: Any) -> Any:
        return self._coroutine.throw(*exception)

    def close(self) -> None:
        self._coroutine.close()

    async def __aenter__(self) -> Child:
        self._child = await self._coroutine
        return self._child

    async def __aexit__(
        self,
        kind: type[BaseException] | None,
        error: BaseException | None,
        trace: TracebackType | None,
    ) -> None:
        await self._child.__aexit__(kind, error, trace)
