"""`pipeline`: commands joined by kernel pipes."""

from __future__ import annotations

from contextlib import ExitStack, closing
from dataclasses import replace
from typing import Any, Literal, Unpack, overload

from ._command import Command, CommandLike, as_command
from ._job import Job, conclude
from ._kernel import fds
from ._loops import Condition, current_loop, uninterrupted
from ._options import RunOptions, split_run_options
from ._pipes import Pipe, Reader
from ._result import Result, failing_stage
from ._start import start
from ._status import Usage
from ._stdio import PIPE, STDOUT, File, Route, Routes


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
    *commands: CommandLike,
    text: bool = False,
    encoding: str | None = None,
    **options: Unpack[RunOptions],
) -> Result[Any]: ...
@uninterrupted
async def pipeline(*commands: CommandLike, **options: Any) -> Result[Any]:
    """Runs `a | b | c` under one timeout, with the options of `run`.

    It fails as its last failing stage does, but an earlier stage may die of SIGPIPE.
    """
    if not commands:
        raise ValueError("a pipeline needs at least one command")
    settings, routes = split_run_options(options)
    if routes.terminal is not None:
        raise ValueError("a pipeline cannot have a pty: its stages are joined by pipes")
    stages = [as_command(command, options) for command in commands]
    job = Job(Condition(current_loop()), settings)
    await job.take_turn()
    try:
        await _start_stages(job, stages, routes)
        await job.wait()
    except BaseException as error:
        await job.close(error)
        raise
    await job.close(None)
    return conclude(_combine(job), settings)


async def _start_stages(job: Job, stages: list[Command], routes: Routes) -> None:
    """Each stage starts only once the one before has, so a failure stops as few as it can."""
    with ExitStack() as ours:
        merged: fds.Fd | None = None
        if routes.stderr == STDOUT:  # as in `(a | b) 2>&1`: never into the next stage's input
            output, merged = _final_output(routes.stdout, ours)
            routes = routes._replace(stdout=output, stderr=1 if output is None else output)
        elif isinstance(routes.stderr, Pipe):
            routes = routes._replace(
                stderr=ours.enter_context(closing(routes.stderr.lend())).number
            )
        source, previous = routes.stdin, None
        for position, command in enumerate(stages):
            is_last = position == len(stages) - 1
            stage = routes.shared(first=position == 0)._replace(stdin=source)
            if is_last and isinstance(routes.stdout, File) and routes.stdout != routes.stderr:
                stage = stage._replace(stdout=routes.stdout)
            if not is_last:
                following, into = (ours.enter_context(closing(end)) for end in fds.pipe())
                stage = stage._replace(stdout=into.number)
            life = await start(job.changed, command, stage, timeout=job.time_left())
            if is_last and merged is not None:
                life.stdio.adopt_stdout(Reader(job.changed.loop, merged.moved()))
                life.share_pipes_with(job.lives.copy())
            life.feeds_another = not is_last
            job.add(life)
            if previous is not None:
                previous.close()
            if not is_last:
                into.close()
                source, previous = following.number, following
                if not await job.until_started(life):
                    job.cut_short()
                    return


def _final_output(stdout: Route, ours: ExitStack) -> tuple[Route, fds.Fd | None]:
    """A route to the pipeline's stdout that every stage can have, and our end of it."""
    if isinstance(stdout, Pipe):
        return ours.enter_context(closing(stdout.lend())).number, None
    if stdout != PIPE:
        return stdout, None
    read_end, write_end = (ours.enter_context(closing(end)) for end in fds.pipe())
    return write_end.number, read_end


def _combine(job: Job) -> Result[Any]:
    stages = tuple(job.result(life) for life in job.lives)
    decisive = failing_stage(stages)
    errors = [stage.stderr for stage in stages if stage.stderr is not None]
    nothing: Any = "" if job.options.encoding else b""
    return replace(
        decisive,
        stdout=stages[-1].stdout,
        stderr=nothing.join(errors) if errors else None,
        duration=max(life.began + life.duration for life in job.lives) - job.lives[0].began,
        truncated=any(stage.truncated for stage in stages),
        stages=stages,
        usage=_total([stage.usage for stage in stages]),
    )


def _total(usages: list[Usage | None]) -> Usage | None:
    known = [usage for usage in usages if usage is not None]
    if len(known) < len(usages):
        return None
    peaks = [usage.max_rss for usage in known if usage.max_rss is not None]
    return Usage(
        sum(usage.user_time for usage in known),
        sum(usage.system_time for usage in known),
        max(peaks, default=None),
    )
