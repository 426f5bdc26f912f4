"""The flags for limits and the sandbox, as options of `Command`."""

from __future__ import annotations

import math
from argparse import Namespace

from .._engine.start import check_ahead
from .._model.command import Command
from .._model.options import CommandOptions
from .exits import Failure, explain
from .units import finite

MOST_MEMORY = 2**62


def confinement(options: Namespace) -> CommandOptions:
    """Fails now if they cannot be had, and not once for each job."""
    chosen: CommandOptions = {}
    memory = math.ceil(options.max_memory) if options.max_memory < MOST_MEMORY else None
    limits = memory, options.max_processes, finite(options.max_cpu_time), options.cgroup
    if any(limits):
        from .._model.limits import Limits

        chosen["limits"] = Limits(*limits)
        _check("--cgroup", {"limits": chosen["limits"]})
    if options.sandbox or options.write or options.read or options.network:
        from .._model.sandbox import Sandbox

        chosen["sandbox"] = Sandbox(options.write or (), options.read, options.network)
        _check("--sandbox", {"sandbox": chosen["sandbox"]})
    return chosen


def _check(flag: str, option: CommandOptions) -> None:
    try:
        check_ahead(Command(["true"], **option))
    except OSError as error:
        raise Failure(f"{flag}: {explain(error)}") from None
