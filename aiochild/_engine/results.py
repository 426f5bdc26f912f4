"""From lifecycles that are over to a `Result`."""

from __future__ import annotations

import dataclasses
import signal
from collections.abc import Mapping, Sequence
from typing import Any

from .._model.outcome import UNEVENTFUL, Outcome
from .._model.result import Result
from .._model.status import Usage
from .lifecycle import Lifecycle
from .settings import Settings


def stage_results(
    lifecycles: Sequence[Lifecycle],
    breaches: Mapping[Lifecycle, Outcome],
    settings: Settings,
    has_failed: bool = False,
) -> list[Result[Any]]:
    """Output that does not decode must not hide the real error, so it then gets "replace"."""
    try:
        return _read(lifecycles, breaches, settings.encoding, settings.errors)
    except UnicodeError:
        stages = _read(lifecycles, breaches, settings.encoding, "replace")
        if has_failed or not decisive(stages).ok or any(stage.truncated for stage in stages):
            return stages
        raise


def _read(
    lifecycles: Sequence[Lifecycle],
    breaches: Mapping[Lifecycle, Outcome],
    encoding: str | None,
    errors: str,
) -> list[Result[Any]]:
    stages = []
    for lifecycle in lifecycles:
        stdio = lifecycle.stdio
        # We cannot see who was writing to the next stage.
        truncated = lifecycle.left_something and lifecycle is not lifecycles[-1]
        stdout = stderr = None
        for output in stdio.outputs:
            for sink in (*output.targets, output.lines):
                if sink is not None and sink.bad_end is not None and errors != "replace":
                    raise sink.bad_end
            capture = output.capture or output.snapshot(encoding)
            if output is stdio.stdout:
                stdout = capture.value(errors) if output.is_piped else None
            else:
                stderr = capture.value(errors) if output.is_piped else None
            if output.cut or capture.omitted:  # `value` has made the last trim.
                truncated = True
        stages.append(
            lifecycle.result(stdout, stderr, breaches.get(lifecycle, UNEVENTFUL), truncated)
        )
    return stages


def decisive(stages: Sequence[Result[Any]]) -> Result[Any]:
    """The stage that passed a bound; or else the last to fail; or else the last."""
    last, backwards = stages[-1], stages[::-1]
    if breached := [stage for stage in backwards if stage._outcome.breach is not None]:
        return next((stage for stage in breached if stage._outcome.always_raises), breached[0])
    for stage in backwards:
        is_excused = stage is not last and stage.returncode == -signal.SIGPIPE
        if stage.returncode not in stage.command.ok_codes and not is_excused:
            return stage
    return next((stage for stage in backwards if stage._outcome.is_error), last)


def of_pipeline(stages: Sequence[Result[Any]], lifecycles: Sequence[Lifecycle]) -> Result[Any]:
    decider, last = decisive(stages), stages[-1]
    errors = [stage.stderr for stage in stages if stage.stderr is not None]
    sizes = [stage.stderr_size for stage in stages if stage.stderr_size is not None]
    ends = (each.began + stage.duration for each, stage in zip(lifecycles, stages, strict=True))
    return dataclasses.replace(
        decider,
        stdout=last.stdout,
        stderr=errors[0][:0].join(errors) if errors else None,
        duration=max(ends) - lifecycles[0].began,
        usage=_total([stage.usage for stage in stages]),
        truncated=any(stage.truncated for stage in stages),
        stages=tuple(stages),
        stdout_size=last.stdout_size,
        stderr_size=sum(sizes) if sizes else None,
        leftovers=tuple(each for stage in stages for each in stage.leftovers),
        _outcome=decider._outcome._replace(joined=last._outcome.joined),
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
        max(filter(None, [usage.peak_memory for usage in known]), default=None),
    )
