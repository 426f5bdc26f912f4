"""`run`, `run_sync` and `pipeline`: from commands to a `Result`. `Execution.run` does the work."""

from __future__ import annotations

import sys
from collections.abc import AsyncIterable
from typing import Any, Literal, Protocol, Unpack, overload

from .._engine.execution import Execution
from .._engine.settings import RunOptions, Settings
from .._io.file_objects import is_async
from .._io.routes import Routes, targets_of
from .._loops.blocking import BlockingLoop
from .._loops.current import current_loop
from .._loops.scope import Scope
from .._model.command import CommandLike, as_command
from .._model.result import Result
from .child import Child, announcer, on_start_of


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
    """Runs a command to its end, captures its output, and returns its `Result`.

    However the call ends, even by a cancellation, nothing of the command is left running. Times are
    seconds.

    Args:
        command: A `Command`, or a list of arguments.
        input: What to write to the child's stdin: bytes, text, or an iterable or async iterable
            of them.
        stdin: `DEVNULL` by default. It also takes `INHERIT`, a file, a `Path` or another child's
            output.
        stdout, stderr: `PIPE` by default, which captures. They also take `DEVNULL`, `INHERIT`, a
            file, a `Path`, a function, or a list of these. `stderr=STDOUT` joins the two.
        pty: `True`, `(rows, columns)` or a `Pty`, to put all three streams on a terminal.
        text, encoding: Either one gives `str` in place of bytes, by default from UTF-8.
        errors: The codec's error handler, by default "surrogateescape".
        check: False returns the result in place of `ChildFailed`, `LimitExceeded` and
            `LeftoversStopped`.
        timeout: The limit for the whole call.
        idle_timeout: The longest silence on the streams that aiochild reads.
        max_output: The bytes to keep of each stream, by default 256 MiB. `None` lifts the cap.
        keep: Past `max_output`, keep the "head", the "tail" or both "ends", and let the child run.
        on_stdout, on_stderr: Called with each line.
        line_ends: The characters that end a line, for those two.
        on_start: Called with the `Child` once it runs. If you end the child through that, from any
            thread, the call returns its result.
        task_status: For a nursery's `start`, which then returns the `Child`.
        options: The options of `Command`, such as `cwd`, `env`, `limits` and `sandbox`.

    Raises:
        ChildFailed: The status is not among `ok_codes`.
        ChildTimeout: `timeout` or `idle_timeout` passed.
        OutputLimitExceeded: A stream passed `max_output`.
        LimitExceeded: The tree passed one of its `limits`.
        LeftoversStopped: The child succeeded, but left processes that had to be stopped.
        ExitStatusLost: The status cannot be known.
        OSError: The child could not start, or a target could not be written.
        TypeError, ValueError: An argument is wrong. Nothing has started.

    Example:
        result = await run(["git", "status", "--short"], text=True, timeout=30)
        print(result.stdout)
    """
    settings = Settings(options)
    routes = settings.take_routes(options)
    commands = [as_command(command, options)]
    scope = Scope(current_loop())
    on_start = on_start_of(scope, settings)
    if task_status is not None and not _is_ignored(task_status):

        def tell(child: Child) -> object:
            task_status.started(child)
            return settings.on_start and settings.on_start(child)

        settings.leaves_stdin = settings.input is None
        on_start = announcer(scope, settings, tell)
    execution = Execution(scope, settings)
    await execution.run(commands, routes, on_start)
    return execution.checked(execution.result())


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
    """`run` for code with no event loop. It has the same options, result and errors.

    It blocks the calling thread, and refuses async callbacks and async input with a `TypeError`.
    In the main thread, Ctrl-C stops the child. Python delivers Ctrl-C to no other thread, so there
    use `on_start` to get the `Child`, and call its `terminate()`.

    Example:
        result = run_sync(["uname", "-r"], text=True, timeout=5)
    """
    settings = Settings(options)
    routes = settings.take_routes(options)
    commands = [as_command(command, options)]
    _refuse_async(settings, routes)
    loop = BlockingLoop()
    scope = Scope(loop)
    execution = Execution(scope, settings)
    loop.run(execution.run(commands, routes, on_start_of(scope, settings)))
    return execution.checked(execution.result())


def _refuse_async(settings: Settings, routes: Routes) -> None:
    if isinstance(settings.input, AsyncIterable):
        raise TypeError("run_sync() cannot take an async input: use run()")
    functions = [(name, getattr(settings, name)) for name in ("on_stdout", "on_stderr", "on_start")]
    for name, route in (("stdout", routes.stdout), ("stderr", routes.stderr)):
        functions += [(name, getattr(each, "write", each)) for each in targets_of(route)]
    for name, function in functions:
        if callable(function) and is_async(function):
            raise TypeError(f"run_sync() cannot take an async function as {name}: use run()")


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
    """Runs the commands as `a | b | c`, joined by kernel pipes and under one timeout.

    Args:
        commands: Each is a `Command`, or a list of arguments.
        options: Those of `run`, but for `pty`. `on_start` is called for each stage.

    Returns:
        A `Result` with the last stage's stdout, and each stage's own result in `stages`.

    Raises:
        What `run` would for the last stage that fails. An earlier stage may die of SIGPIPE.

    Example:
        result = await pipeline(["git", "ls-files"], ["wc", "-l"], text=True)
    """
    if not commands:
        raise ValueError("a pipeline needs at least one command")
    settings = Settings(options)
    routes = settings.take_routes(options)
    if routes.pty is not None:
        raise ValueError("a pipeline cannot have a pty: its stages are joined by pipes")
    stages = [as_command(command, options) for command in commands]
    scope = Scope(current_loop())
    execution = Execution(scope, settings)
    await execution.run(stages, routes, on_start_of(scope, settings))
    return execution.checked(execution.result(as_pipeline=True))
