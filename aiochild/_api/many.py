"""`run_many`: any number of commands, a few at a time."""

from __future__ import annotations

from collections.abc import AsyncIterable, AsyncIterator, Awaitable, Callable, Iterable, Iterator
from contextlib import suppress
from functools import partial
from typing import Any, NamedTuple, Unpack

from .._engine.execution import Execution
from .._engine.schedule import Schedule, check_items, check_limit
from .._engine.settings import CHECKS, STREAMS, RunOptions, Settings
from .._io.pipes import Pipe
from .._io.routes import Fed, Routes
from .._loops.monitor import Monitor
from .._loops.reactor import Reactor
from .._model import checks
from .._model.command import Command, CommandLike, as_command
from .._model.options import check_options
from .._model.result import FinishedJob


class Job:
    """An item for `run_many` whose options are laid over the shared ones.

    `key` comes back in its `FinishedJob`.
    """

    def __init__(
        self,
        command: CommandLike,
        *,
        key: Any = None,
        text: bool | None = None,
        encoding: str | None = None,
        **options: Unpack[RunOptions],
    ) -> None:
        own: dict[str, Any] = dict(options)
        self._run_options = {name: own.pop(name) for name in (*CHECKS, *STREAMS) if name in own}
        if text is not None:
            self._run_options["text"] = text
        if encoding is not None or (text is not None and not text):
            self._run_options["encoding"] = encoding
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
    """Runs the commands, `limit` at a time. Use it with `async with`, then `async for`.

    Leaving the block stops those that still run.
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
    ) -> None:
        super().__init__(commands, limit, ordered, loop)
        self._run_options = {name: options[name] for name in (*CHECKS, *STREAMS) if name in options}
        self._settings = Settings(options)
        self._routes = self._settings.take_routes(options)
        if _is_read_once(self._settings, self._routes):
            raise ValueError("every job gets the same input, so it cannot be an iterator")
        if retries:
            _check_repeatable(self._settings, self._routes)
        self._command_options = check_options(options)
        self._retries = retries
        self._fail_fast = fail_fast
        self._executions: set[Execution] = set()
        self._files = {file.path for file in self._routes.files()}
        self._fresh_files = self._files.copy()  # that no job has truncated yet
        self._is_truncating = False

    def _prepare(
        self, monitor: Monitor, index: int, item: Any
    ) -> Callable[[], Awaitable[FinishedJob | None]]:
        try:
            return partial(self._run, monitor, self._order(index, item))
        except Exception as error:
            command, key = (item.command, item.key) if isinstance(item, Job) else (item, None)
            return partial(self._refuse, FinishedJob(index, command, None, error, key))

    def _order(self, index: int, item: Any) -> _Order:
        if not isinstance(item, Job):
            command = as_command(item, self._command_options)
            return _Order(index, None, command, self._settings, self._routes)
        command = item.command._with({**self._command_options, **item._command_options})
        options = {**self._run_options, **item._run_options}
        for name, rival in (("input", "stdin"), ("stdin", "input")):
            if name in item._run_options and rival not in item._run_options:
                options.pop(rival, None)
        settings = Settings(options)
        routes = settings.take_routes(options)
        if self._retries:
            _check_repeatable(settings, routes)
        if self._files:
            routes = routes.with_one_name_a_file(self._routes.files())
        return _Order(index, item.key, command, settings, routes)

    async def _refuse(self, job: FinishedJob) -> FinishedJob:
        self._on_final(job)
        return job

    async def _run(self, monitor: Monitor, order: _Order) -> FinishedJob | None:
        job = None
        for attempt in range(1, self._retries + 2):
            if (latest := await self._attempt(monitor, order, attempt)) is None:
                break
            job = latest
            if job.error is None:
                break
        if job is not None:
            self._on_final(job)
        return job

    def _on_final(self, job: FinishedJob) -> None:
        if job.error is not None and self._fail_fast:
            self._call_off()

    def _call_off(self) -> None:
        """Starts no more, and stops those that run, which are still reported."""
        self._start_no_more()
        for execution in list(self._executions):
            execution.stop()

    async def _attempt(self, monitor: Monitor, order: _Order, attempt: int) -> FinishedJob | None:
        """None if it was called off before it started."""
        routes, on_start, fresh = order.routes, None, set()
        if self._files:
            # One job at a time may be truncating a shared file, and the others then append.
            await monitor.until(lambda: not self._is_truncating)
            fresh = self._fresh_files & {file.path for file in routes.files()}
            routes = routes.appending_to(self._files, truncating=fresh)
            if fresh:
                self._is_truncating, on_start = True, partial(self._on_truncated, monitor, fresh)
        execution = Execution(Monitor(monitor.loop), order.settings)
        result = error = None
        self._executions.add(execution)
        try:
            if self._is_open:
                await execution.run((order.command,), routes, on_start)
            if not execution.lifecycles:
                return None
            result = execution.stage_results()[0]
            if result._outcome.always_raises or order.settings.check:
                result.check()
        except Exception as failure:
            error, started = failure, execution.lifecycles
            if result is None and started and started[0].process.failure is None:
                with suppress(Exception):  # To make it may be the very thing that failed.
                    result = execution.stage_results(has_failed=True)[0]
        finally:
            self._executions.discard(execution)
            if fresh & self._fresh_files:
                self._on_truncated(monitor, set(), None)
        return FinishedJob(order.index, order.command, result, error, order.key, attempt)

    def _on_truncated(self, monitor: Monitor, files: set[bytes], lifecycle: object) -> None:
        self._fresh_files -= files
        self._is_truncating = False
        monitor.notify()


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
