"""`run_many`: any number of commands, a few at a time."""

from __future__ import annotations

import os
from collections.abc import AsyncIterable, AsyncIterator, Iterable, Iterator
from dataclasses import dataclass
from functools import partial
from types import TracebackType
from typing import Any, Self, Unpack

from . import _checks as check
from ._command import Command, CommandLike, as_command, check_options
from ._job import Job, conclude
from ._life import can_await
from ._loops import Condition, Task, current_loop
from ._options import RunOptions, split_run_options
from ._result import Result
from ._run import execute


@dataclass(frozen=True)
class FinishedJob:
    """`error` is what `run` would have raised. `result` is `None` if it could not start."""

    index: int
    command: Command
    result: Result[Any] | None
    error: Exception | None


def run_many(
    commands: Iterable[CommandLike] | AsyncIterable[CommandLike],
    *,
    limit: int | None = None,
    ordered: bool = False,
    text: bool = False,
    encoding: str | None = None,
    **options: Unpack[RunOptions],
) -> Jobs:
    """Runs the commands, `limit` at a time. Use it with `async with`, then `async for`.

    Leaving the block stops those that still run.
    """
    if isinstance(commands, (str, bytes)) or not isinstance(commands, (Iterable, AsyncIterable)):
        raise TypeError(f"commands must be an iterable of commands, not {type(commands).__name__}")
    limit = len(os.sched_getaffinity(0)) if limit is None else check.integer("limit", limit, 1)
    return Jobs(commands, limit, ordered, {**options, "text": text, "encoding": encoding})


class Jobs(AsyncIterator[FinishedJob]):
    """Yields each job as it finishes, or with `ordered` in the order given."""

    def __init__(self, commands: Any, limit: int, ordered: bool, options: dict[str, Any]) -> None:
        self._settings, self._routes = split_run_options(options)
        if isinstance(self._settings.input, (Iterator, AsyncIterator)):
            raise ValueError("every job gets the same input, so it cannot be an iterator")
        self._options = check_options(options)
        self._commands = commands
        self._limit = limit
        # Results that nobody has taken hold the next jobs back, which bounds the memory.
        self._window = limit * (4 if ordered else 2)
        self._ordered = ordered
        self._changed: Condition | None = None
        self._running: dict[int, Task] = {}
        self._finished: dict[int, FinishedJob] = {}
        self._started = self._taken = 0
        self._files_are_open = not self._routes.writes_a_file()
        self._interruption: BaseException | None = None
        self._left = False

    async def __aenter__(self) -> Self:
        if self._changed is not None:
            raise RuntimeError("a run_many() can be entered only once")
        await (loop := current_loop()).checkpoint()
        self._changed = changed = Condition(loop)
        self._owner = os.getpid()
        self._driver = loop.start_task(partial(self._drive, changed), changed.notify)
        return self

    async def __aexit__(
        self,
        kind: type[BaseException] | None,
        error: BaseException | None,
        trace: TracebackType | None,
    ) -> None:
        self._left = True
        if self._changed is None or self._owner != os.getpid():
            return
        for task in (self._driver, *self._running.values()):
            task.cancel()
        if can_await(error):
            await self._changed.until_shielded(self._is_idle)

    async def __anext__(self) -> FinishedJob:
        if self._changed is None or self._left:
            raise RuntimeError("iterate inside the block: `async with run_many(...) as jobs:`")
        await self._changed.loop.share()
        await self._changed.until(lambda: self._has_next() or self._interruption or self._is_idle())
        if self._has_next() and not self._interruption:
            job = self._finished.pop(self._taken if self._ordered else next(iter(self._finished)))
            self._taken += 1
            self._changed.notify()
            return job
        # An error of the iterable comes last, so that the jobs before it are not lost.
        error = self._interruption or self._driver.error
        self._interruption = self._driver.error = None
        raise error or StopAsyncIteration

    def _has_next(self) -> bool:
        return self._taken in self._finished if self._ordered else bool(self._finished)

    def _is_idle(self) -> bool:
        return self._driver.done and not self._running

    def _has_room(self) -> bool:
        limit = self._limit if self._files_are_open else 1
        return len(self._running) < limit and self._started - self._taken < self._window

    async def _drive(self, changed: Condition) -> None:
        if isinstance(self._commands, AsyncIterable):
            async for command in self._commands:
                await self._begin(changed, command)
        else:
            for command in self._commands:
                await self._begin(changed, command)

    async def _begin(self, changed: Condition, command: CommandLike) -> None:
        """Starts a job, and returns when there is room for the next."""
        if self._left:  # The iterable swallowed the cancellation.
            raise RuntimeError("run_many() has ended")
        checked: Command | Exception
        try:  # at once, since the iterable may reuse its list
            checked = as_command(command, self._options)
        except Exception as error:
            checked = error
        index, self._started = self._started, self._started + 1
        self._running[index] = changed.loop.start_task(
            partial(self._run, changed, index, command, checked),
            partial(self._on_done, changed, index),
        )
        await changed.until(self._has_room)

    def _on_done(self, changed: Condition, index: int) -> None:
        self._interruption = self._running.pop(index).error or self._interruption
        changed.notify()

    async def _run(
        self, changed: Condition, index: int, command: Any, checked: Command | Exception
    ) -> None:
        if isinstance(checked, Exception):
            self._finished[index] = FinishedJob(index, command, None, checked)
            return
        first = not self._files_are_open
        routes = self._routes.shared(first=first) if self._routes.writes_a_file() else self._routes
        job = Job(Condition(changed.loop), self._settings)
        result = error = None
        try:
            on_start = partial(self._on_first_start, changed) if first else None
            result = job.result(await execute(job, checked, routes, on_start))
            conclude(result, self._settings)
        except Exception as failure:
            error = failure
            if result is None and job.lives and job.lives[0].process.failure is None:
                result = job.result(job.lives[0], failed=True)
        self._finished[index] = FinishedJob(index, checked, result, error)

    def _on_first_start(self, changed: Condition, life: object) -> None:
        """The first child has truncated the output files, so others may now append."""
        self._files_are_open = True
        changed.notify()
