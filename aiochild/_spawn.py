"""`spawn`: a child that the caller drives."""

from __future__ import annotations

from collections.abc import Coroutine, Generator
from types import TracebackType
from typing import Any, Unpack

from . import _turns
from ._child import Child
from ._command import Command, CommandLike, CommandOptions, as_command
from ._loops import Condition, current_loop, uninterrupted
from ._start import start, until_started
from ._stdio import DEVNULL, INHERIT, Pty, Redirect, Routes, check_routes


def spawn(
    command: CommandLike,
    *,
    stdin: Redirect = DEVNULL,
    stdout: Redirect = INHERIT,
    stderr: Redirect = INHERIT,
    pty: Pty = False,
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
    loop = current_loop()
    if _turns.must_wait():
        await _turns.wait(loop)
    await loop.raise_if_cancelled()
    life = await start(Condition(loop), command, routes)
    await until_started(life)
    return Child._of(life)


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
