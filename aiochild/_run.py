"""`run`: one command, from start to `Result`."""

from __future__ import annotations

import sys
from collections.abc import Callable
from typing import Any, Literal, Unpack, overload

from ._child import Child
from ._command import Command, CommandLike, as_command
from ._feed import Input
from ._job import Job, conclude
from ._life import Life
from ._loops import Condition, current_loop, uninterrupted
from ._options import MAX_OUTPUT, JobOptions, RunOptions, TaskStatus
from ._result import Result
from ._start import start
from ._stdio import DEVNULL, PIPE, Pty, Redirect, Routes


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
    command: CommandLike,
    *,
    input: Input | None = None,
    stdin: Redirect = DEVNULL,
    stdout: Redirect = PIPE,
    stderr: Redirect = PIPE,
    pty: Pty = False,
    text: bool = False,
    encoding: str | None = None,
    errors: str = "surrogateescape",
    check: bool = True,
    timeout: float | None = None,
    idle_timeout: float | None = None,
    max_output: int | None = MAX_OUTPUT,
    on_stdout: Callable[[Any], object] | None = None,
    on_stderr: Callable[[Any], object] | None = None,
    task_status: TaskStatus | None = None,
    **options: Any,
) -> Result[Any]:
    """Runs a command to its end, and captures its output.

    Raises `ChildFailed` for a status other than 0 (unless `check=False`), `ChildTimeout`
    past a timeout, and `OSError` if it cannot start. However it ends, nothing is left running.
    """
    settings = JobOptions(
        input,
        text,
        encoding,
        errors,
        check,
        timeout,
        idle_timeout,
        max_output,
        on_stdout,
        on_stderr,
    )
    routes = settings.routes(stdin, stdout, stderr, pty)
    checked = as_command(command, options)
    job = Job(Condition(current_loop()), settings)
    if task_status is None or _is_ignored(task_status):
        life = await execute(job, checked, routes)
    else:
        life = await execute(
            job,
            checked,
            routes,
            lambda life: task_status.started(Child._of(life, served=True)),
            feed=input is not None,
        )
    return conclude(job.result(life), settings, stop_was_asked=life.stop_was_asked)


@uninterrupted
async def execute(
    job: Job,
    command: Command,
    routes: Routes,
    on_start: Callable[[Life], object] | None = None,
    *,
    feed: bool = True,
) -> Life:
    """Starts the job's one child, and closes the job when that is over."""
    await job.take_turn()
    try:
        life = await start(
            job.changed, command, routes, confirm=on_start is not None, timeout=job.options.timeout
        )
        job.add(life, feed=feed)
        if on_start is not None and await job.until_started(life):
            on_start(life)
        await job.wait()
    except BaseException as error:
        await job.close(error)
        raise
    await job.close(None)
    return life


def _is_ignored(task_status: object) -> bool:
    """Nobody would get the `Child`, so nobody could close its stdin."""
    return any(
        task_status is getattr(sys.modules.get(library), "TASK_STATUS_IGNORED", None)
        for library in ("trio", "anyio")
    )
