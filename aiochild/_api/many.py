"""`run_many`: any number of commands, a few at a time."""

from __future__ import annotations

from collections.abc import AsyncIterable, AsyncIterator, Awaitable, Callable, Iterable, Iterator
from contextlib import suppress
from functools import partial
from typing import Any, NamedTuple, Unpack

from .._engine.execution import Execution, StoppedBeforeStart
from .._engine.schedule import Schedule, check_items, check_limit
from .._engine.settings import CHECKS, STREAMS, RunOptions, Settings
from .._io.pipes import Pipe
from .._io.routes import Fed, Routes
from .._loops.reactor import Reactor
from .._loops.scope import Scope
from .._model import checks
from .._model.command import Command, CommandLike, as_command, with_options
from .._model.errors import ChildFailed
from .._model.options import check_options
from .._model.result import FinishedJob, Result, outcome_of
from .child import on_start_of


class _JobOptions(RunOptions, total=False):
    text: bool | None
    encoding: str | None


class Job:
    """An item for `run_many` that has options of its own.

    Args:
        command: A `Command`, or a list of arguments.
        key: Any value. It comes back in the job's `FinishedJob`.
        options: Those of `run`. They are laid over the ones that all jobs share.

    Raises:
        TypeError, ValueError: An argument is wrong. The message names it.

    Example:
        jobs = [Job(["ruff", "check"], key="lint"), Job(["pytest"], key="test", timeout=600)]
    """

    def __init__(
        self,
        command: CommandLike,
        *,
        key: Any = None,
        **options: Unpack[_JobOptions],
    ) -> None:
        own: dict[str, Any] = dict(options)
        if own.get("text") is None:
            own.pop("text", None)
        elif not own["text"]:
            own.setdefault("encoding", None)  # A shared one would make it text after all.
        self._run_options = {name: own.pop(name) for name in (*CHECKS, *STREAMS) if name in own}
        for name in self._run_options.keys() & CHECKS.keys():
            CHECKS[name](name, self._run_options[name])
        self._command_options = check_options(own)
        self.command = as_command(command, self._command_options)
        self.key = key

    def __repr__(self) -> str:
        return f"Job({self.command!r}, key={self.key!r})"


def run_many(
    commands: Iterable[CommandLike | Job] | AsyncIterable[CommandLike | Job],
    *,
    limit: int | None = None,
    ordered: bool = False,
    retries: int = 0,
    fail_fast: bool = False,
    text: bool = False,
    encoding: str | None = None,
    **options: Unpack[RunOptions],
) -> Jobs:
    """Runs any number of commands, a few at a time, and gives a `FinishedJob` for each.

    Use it with `async with`, and then `async for`. Leaving the block stops the jobs that still run.
    A job's failure is not raised: it is the job's `error`.

    Args:
        commands: An iterable or async iterable of commands or `Job`s. It is read lazily.
        limit: How many run at once, up to 100,000. The default is one for each usable CPU.
        ordered: Gives the jobs in the order of the input, and not as they finish.
        retries: How often a job that has an error is run again, unless you ended it yourself.
        fail_fast: At the first final failure, starts no more jobs and stops those that run.
        options: Those of `run`, for every job.

    Raises:
        TypeError, ValueError: An argument is wrong. The message names it.
        Whatever `commands` raises, after the jobs that it gave before.

    Example:
        async with run_many((["gzip", path] for path in paths), limit=4) as jobs:
            async for job in jobs:
                print(job.index, job.error)
    """
    check_items("commands", commands)
    return Jobs(
        commands,
        check_limit("limit", limit),
        ordered,
        checks.integer("retries", retries, 0),
        checks.flag("fail_fast", fail_fast),
        {**options, "text": text, "encoding": encoding},
    )


class _Order(NamedTuple):
    index: int  # type: ignore[assignment]
    key: Any
    command: Command
    settings: Settings
    routes: Routes


class Jobs(Schedule[FinishedJob]):
    _call = "run_many"

    def __init__(
        self,
        commands: Any,
        limit: int,
        ordered: bool,
        retries: int,
        fail_fast: bool,
        options: dict[str, Any],
        loop: Reactor | None = None,
        judge: Callable[[Result[Any]], Result[Any]] = lambda result: result,
    ) -> None:
        """`judge` may change each attempt's result, before it counts as a failure or not."""
        super().__init__(commands, limit, ordered, loop)
        self._run_options = {name: options[name] for name in (*CHECKS, *STREAMS) if name in options}
        self._settings = Settings(options)
        self._routes = self._settings.take_routes(options).shared()
        if _is_read_once(self._settings, self._routes):
            raise ValueError("every job gets the same input, so it cannot be an iterator")
        if retries:
            _check_repeatable(self._settings, self._routes)
        self._command_options = check_options(options)
        self._judge = judge
        self._retries = retries
        self._fail_fast = fail_fast
        self._executions: set[Execution] = set()

    def _prepare(
        self, loop: Reactor, index: int, item: Any
    ) -> Callable[[], Awaitable[FinishedJob | None]]:
        try:
            return partial(self._run, loop, self._order(index, item))
        except Exception as error:
            command, key = (item.command, item.key) if isinstance(item, Job) else (item, None)
            return partial(self._refuse, FinishedJob(index, command, None, error, key))

    def _order(self, index: int, item: Any) -> _Order:
        if not isinstance(item, Job):
            command = as_command(item, self._command_options)
            return _Order(index, None, command, self._settings, self._routes)
        command = with_options(item.command, {**self._command_options, **item._command_options})
        options = {**self._run_options, **item._run_options}
        for name, rival in (("input", "stdin"), ("stdin", "input")):
            if name in item._run_options and rival not in item._run_options:
                options.pop(rival, None)
        settings = Settings(options)
        routes = settings.take_routes(options)
        if self._retries:
            _check_repeatable(settings, routes)
        routes = routes.with_one_name_a_file(self._routes.files())
        return _Order(index, item.key, command, settings, routes)

    async def _refuse(self, job: FinishedJob) -> FinishedJob:
        self._on_final(job)
        return job

    async def _run(self, loop: Reactor, order: _Order) -> FinishedJob | None:
        job = latest = None
        try:
            for attempt in range(1, self._retries + 2):
                if (latest := await self._attempt(loop, order, attempt)) is None:
                    break
                job = latest
                if job.error is None or _was_ended_by_caller(job.error):
                    break
            if job is not None:
                self._on_final(job)
            return job
        finally:
            del job, latest  # The traceback of its error leads back here.

    def _on_final(self, job: FinishedJob) -> None:
        if job.error is not None and self._fail_fast:
            self.call_off()

    def call_off(self) -> None:
        """Starts no more, and stops those that run, which are still reported."""
        self._start_no_more()
        for execution in list(self._executions):
            execution.stop()

    async def _attempt(self, loop: Reactor, order: _Order, attempt: int) -> FinishedJob | None:
        """Returns None if the job was called off before it started."""
        if not self._is_open:
            return None
        scope = Scope(loop)
        execution = Execution(scope, order.settings)
        result = None
        finished = partial(FinishedJob, order.index, order.command, key=order.key, attempts=attempt)
        self._executions.add(execution)
        try:
            await execution.run([order.command], order.routes, on_start_of(scope, order.settings))
            result = self._judge(execution.result())
            if outcome_of(result).always_raises or order.settings.check:
                result.check()
        except StoppedBeforeStart:
            return None
        except Exception as error:
            stages = execution.stages
            if result is None and stages and stages[0].lifecycle.start_error is None:
                with suppress(Exception):  # To make it may be the very thing that failed.
                    result = execution.result(has_failed=True)
            return finished(result, error)  # A variable would make a cycle with its traceback.
        finally:
            self._executions.discard(execution)
        return finished(result, None)


def _was_ended_by_caller(error: Exception) -> bool:
    return isinstance(error, ChildFailed) and error.result.stopped_by == "request"


def _is_read_once(settings: Settings, routes: Routes) -> bool:
    return isinstance(settings.input, (Iterator, AsyncIterator)) or isinstance(routes.stdin, Fed)


def _check_repeatable(settings: Settings, routes: Routes) -> None:
    stdin = routes.stdin
    is_open_file = isinstance(stdin, int) and stdin >= 0 and routes.terminal_on_stdin() is None
    if is_open_file or isinstance(stdin, Pipe) or _is_read_once(settings, routes):
        raise ValueError(
            "with retries, input and stdin must be readable again: "
            "give the data or a Path, not an iterator, an open file or a stream"
        )
