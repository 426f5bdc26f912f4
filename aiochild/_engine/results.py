"""From children that are over to a `Result`."""

from __future__ import annotations

import dataclasses
import signal
from collections.abc import Callable, Sequence
from typing import Any

from .._kernel.process import MOST_DENIALS
from .._model.result import Result, outcome_of, with_outcome
from .._model.status import Usage
from .start import Started


def of_stages(
    stages: Sequence[Started], encoding: str | None, errors: str, has_failed: bool = False
) -> list[Result[Any]]:
    """Output that does not decode must not hide a worse error, so it then gets "replace"."""
    try:
        results = _read(stages, encoding, errors)
        if (bad_end := undecoded_end(stages)) is not None:
            raise bad_end
    except UnicodeError:
        results = _read(stages, encoding, "replace")
        if not has_failed and decisive(results).ok and not any(each.truncated for each in results):
            raise
    return results


def add_to(error: BaseException | None, result_so_far: Callable[[], Result[Any]]) -> None:
    """Completes the error of a target that could not be written. Other errors are left alone."""
    if isinstance(error, OSError) and vars(error).get("result", ()) is None:
        vars(error)["result"] = result_so_far()


def undecoded_end(stages: Sequence[Started]) -> UnicodeDecodeError | None:
    """The error of a callback or a target whose text ended in the middle of a character."""
    sinks = (sink for _, stdio in stages for output in stdio.outputs for sink in output.sinks)
    return next((sink.bad_end for sink in sinks if sink.bad_end is not None), None)


def _read(stages: Sequence[Started], encoding: str | None, errors: str) -> list[Result[Any]]:
    results = []
    for position, (lifecycle, stdio) in enumerate(stages, 1):
        stdout = stdio.stdout and stdio.stdout.value(encoding, errors)
        stderr = stdio.stderr and stdio.stderr.value(encoding, errors)
        result = lifecycle.result(stdout, stderr)
        # We cannot see whether a leftover was writing to the next stage.
        if lifecycle.had_leftovers and position < len(stages):
            result = dataclasses.replace(result, truncated=True)
        results.append(result)
    return results


def decisive(stages: Sequence[Result[Any]]) -> Result[Any]:
    """The stage that passed a bound; or else the last to fail; or else the last."""
    last, backwards = stages[-1], stages[::-1]
    if breached := [stage for stage in backwards if outcome_of(stage).breach is not None]:
        return next((stage for stage in breached if outcome_of(stage).always_raises), breached[0])
    for stage in backwards:
        is_excused = stage is not last and stage.returncode == -signal.SIGPIPE
        if stage.returncode not in stage.command.ok_codes and not is_excused:
            return stage
    return next((stage for stage in backwards if outcome_of(stage).is_error), last)


def of_pipeline(stages: Sequence[Result[Any]], began: Sequence[float]) -> Result[Any]:
    """`began` has the time of each stage's start."""
    decider, last = decisive(stages), stages[-1]
    errors = [stage.stderr for stage in stages if stage.stderr is not None]
    sizes = [stage.stderr_size for stage in stages if stage.stderr_size is not None]
    ends = (start + stage.duration for start, stage in zip(began, stages, strict=True))
    whole = dataclasses.replace(
        decider,
        stdout=last.stdout,
        stderr=errors[0][:0].join(errors) if errors else None,
        duration=max(ends) - began[0],
        usage=_total([stage.usage for stage in stages]),
        truncated=any(stage.truncated for stage in stages),
        stages=tuple(stages),
        stdout_size=last.stdout_size,
        stderr_size=sum(sizes) if sizes else None,
        leftovers=tuple(each for stage in stages for each in stage.leftovers),
        denials=tuple({each: None for stage in stages for each in stage.denials})[:MOST_DENIALS],
    )
    has_lost_work = any(outcome_of(stage).lost_work for stage in stages)
    return with_outcome(whole, joined=outcome_of(last).joined, lost_work=has_lost_work)


def _total(usages: list[Usage | None]) -> Usage | None:
    known = [usage for usage in usages if usage is not None]
    if len(known) < len(usages):
        return None

    def figures(name: str) -> list[int]:
        return [figure for usage in known if (figure := getattr(usage, name)) is not None]

    return Usage(
        sum(usage.user_time for usage in known),
        sum(usage.system_time for usage in known),
        max(figures("max_rss"), default=None),
        max(figures("peak_memory"), default=None),
        sum(written) if (written := figures("disk_written")) else None,
    )
