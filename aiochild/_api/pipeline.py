"""`pipeline`: commands joined by kernel pipes."""

from __future__ import annotations

from typing import Any, Literal, Unpack, overload

from .._engine import results
from .._engine.execution import Execution
from .._engine.settings import RunOptions, Settings
from .._loops.current import current_loop
from .._loops.monitor import Monitor
from .._model.command import CommandLike, as_command
from .._model.result import Result


@overload
async def pipeline(
    *commands: CommandLike,
    text: Literal[False] = False,
    encoding: None = None,
    **options: Unpack[RunOptions],
) -> Result[bytes]: ...
@overload
async def pipeline(
    *commands: CommandLike,
    text: Literal[True],
    encoding: str | None = None,
    **options: Unpack[RunOptions],
) -> Result[str]: ...
@overload
async def pipeline(
    *commands: CommandLike, text: bool = False, encoding: str, **options: Unpack[RunOptions]
) -> Result[str]: ...
@overload
async def pipeline(
    *commands: CommandLike,
    text: bool = False,
    encoding: str | None = None,
    **options: Unpack[RunOptions],
) -> Result[Any]: ...
async def pipeline(*commands: CommandLike, **options: Any) -> Result[Any]:
    """Runs `a | b | c` under one timeout, with the options of `run`.

    It fails as its last failing stage does, but an earlier stage may die of SIGPIPE.
    """
    if not commands:
        raise ValueError("a pipeline needs at least one command")
    settings = Settings(options)
    routes = settings.take_routes(options)
    if routes.pty is not None:
        raise ValueError("a pipeline cannot have a pty: its stages are joined by pipes")
    stages = [as_command(command, options) for command in commands]
    execution = Execution(Monitor(current_loop()), settings)
    await execution.run(stages, routes)
    return execution.conclude(results.of_pipeline(execution.stage_results(), execution.lifecycles))
