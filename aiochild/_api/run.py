"""`run` and `run_sync`: one command, from start to `Result`."""

from __future__ import annotations

import sys
from collections.abc import AsyncIterable
from typing import Any, Literal, Protocol, Unpack, overload

from .._engine.execution import Execution
from .._engine.settings import RunOptions, Settings
from .._io.file_objects import is_async
from .._io.routes import USUAL, Routes, targets_of
from .._loops.blocking import BlockingLoop
from .._loops.current import current_loop
from .._loops.monitor import Monitor
from .._model.command import CommandLike, as_command
from .._model.result import Result
from .child import Child


class TaskStatus(Protocol):
    def started(self, value: Any, /) -> None: ...


@overload
async def run(
    command: CommandLike,
    *,
    text: Literal[False] = False,
    encoding: None = None,
    task_status: TaskStatus | None = None,
    **options: Unpack[RunOptions],
) -> Result[bytes]: ...
@overload
async def run(
    command: CommandLike,
    *,
    text: Literal[True],
    encoding: str | None = None,
    task_status: TaskStatus | None = None,
    **options: Unpack[RunOptions],
) -> Result[str]: ...
@overload
async def run(
    command: CommandLike,
    *,
    text: bool = False,
    encoding: str,
    task_status: TaskStatus | None = None,
    **options: Unpack[RunOptions],
) -> Result[str]: ...
@overload
async def run(
    command: CommandLike,
    *,
    text: bool = False,
    encoding: str | None = None,
    task_status: TaskStatus | None = None,
    **options: Unpack[RunOptions],
) -> Result[Any]: ...
async def run(
    command: CommandLike, *, task_status: TaskStatus | None = None, **options: Any
) -> Result[Any]:
    """Runs a command to its end, and captures its output.

    Raises `ChildFailed` for a status other than 0 (unless `check=False`), `ChildTimeout`
    past a timeout, and `OSError` if it cannot start. However it ends, nothing is left running.
    """
    settings = Settings(options)
    routes = settings.take_routes(options)
    commands = (as_command(command, options),)
    execution = Execution(Monitor(current_loop()), settings)
    if task_status is None or _is_ignored(task_status):
        await execution.run(commands, routes)
    else:
        await execution.run(
            commands,
            routes,
            lambda lifecycle: task_status.started(Child._of(lifecycle, served=True)),
            feed=settings.input is not None,
        )
    return execution.conclude(execution.stage_results()[0])


def _is_ignored(task_status: object) -> bool:
    """Nobody would get the `Child`, so nobody could close its stdin."""
    return any(
        task_status is getattr(sys.modules.get(library), "TASK_STATUS_IGNORED", None)
        for library in ("trio", "anyio")
    )


@overload
def run_sync(
    command: CommandLike,
    *,
    text: Literal[False] = False,
    encoding: None = None,
    **options: Unpack[RunOptions],
) -> Result[bytes]: ...
@overload
def run_sync(
    command: CommandLike,
    *,
    text: Literal[True],
    encoding: str | None = None,
    **options: Unpack[RunOptions],
) -> Result[str]: ...
@overload
def run_sync(
    command: CommandLike, *, text: bool = False, encoding: str, **options: Unpack[RunOptions]
) -> Result[str]: ...
@overload
def run_sync(
    command: CommandLike,
    *,
    text: bool = False,
    encoding: str | None = None,
    **options: Unpack[RunOptions],
) -> Result[Any]: ...
def run_sync(command: CommandLike, **options: Any) -> Result[Any]:
    """`run` without an event loop. It blocks this thread, and stops the child on Ctrl-C."""
    settings = Settings(options)
    routes = settings.take_routes(options)
    commands = (as_command(command, options),)
    if routes is not USUAL or not settings.is_plain:
        _refuse_async(settings, routes)
    loop = BlockingLoop()
    execution = Execution(Monitor(loop), settings)
    loop.run(execution.run(commands, routes))
    return execution.conclude(execution.stage_results()[0])


def _refuse_async(settings: Settings, routes: Routes) -> None:
    if isinstance(settings.input, AsyncIterable):
        raise TypeError("run_sync() cannot take an async input: use run()")
    functions = [("on_stdout", settings.on_stdout), ("on_stderr", settings.on_stderr)]
    for name, route in (("stdout", routes.stdout), ("stderr", routes.stderr)):
        functions += [(name, getattr(each, "write", each)) for each in targets_of(route)]
    for name, function in functions:
        if callable(function) and is_async(function):
            raise TypeError(f"run_sync() cannot take an async function as {name}: use run()")
