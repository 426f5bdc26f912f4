"""Starts the command of `run` as a shell would have: same descriptors, signals and group."""

from __future__ import annotations

import errno
import math
import resource
import signal
from argparse import ArgumentTypeError, Namespace
from collections.abc import Iterable
from contextlib import suppress

from .._engine.start import Started, start
from .._io.routes import Routes
from .._kernel.plan import Plan
from .._loops.scope import Scope
from .._model.command import Command
from . import inheritance, units
from .confinement import MOST_MEMORY, confinement
from .exits import CANNOT_EXECUTE, NOT_FOUND, Failure, explain

# The kernel turns CPU seconds into nanoseconds, in 64 bits.
_MOST_CPU = 2**32


def command_for(argv: list[str], options: Namespace) -> Command:
    limits = {}
    if options.cpu < _MOST_CPU:
        seconds = math.ceil(options.cpu)  # SIGXCPU, and a second later SIGKILL
        limits[resource.RLIMIT_CPU] = _within(resource.RLIMIT_CPU, seconds, seconds + 1)
    if options.memory < MOST_MEMORY:
        size = math.ceil(options.memory)
        limits[resource.RLIMIT_AS] = _within(resource.RLIMIT_AS, size, size)
    return Command(
        argv,
        contain="tree",
        stop_signal=options.signal or signal.SIGTERM,
        grace=options.grace,
        rlimits=limits,
        pass_fds=inheritance.extra_descriptors(),
    ).replace(**confinement(options))


def _within(which: int, soft: int, hard: int) -> tuple[int, int]:
    """A stricter limit that we are under already stays."""
    our_soft, our_hard = (limit % 2**64 for limit in resource.getrlimit(which))
    return min(soft, our_soft), min(hard, our_hard)


async def launch(
    scope: Scope,
    command: Command,
    routes: Routes,
    mask: Iterable[int],
    chosen_signal: int | None,
    *,
    share_group: bool,
) -> Started:
    plan = Plan(command)
    plan.contain_as("tree", new_group=not share_group)
    # A script's `&` ignores SIGINT, which would leave `-s INT` with no effect.
    plan.inherit_signals(mask=mask, ignored=inheritance.ignored_signals() - {chosen_signal})
    return await start(scope, plan, routes, confirm=False)


def as_script(argv: list[str], error: OSError) -> list[str] | None:
    """As `execvp` does, hands an executable file with no #! line to the shell."""
    if error.errno == errno.ENOEXEC:
        import shutil

        path = shutil.which(argv[0])
        with open(path or argv[0], "rb") as file:
            if b"\0" not in file.readline(256):
                return ["/bin/sh", "--", path or argv[0], *argv[1:]]
    return None


def start_failure(error: OSError, is_the_programs: bool) -> Failure:
    if not is_the_programs:
        return Failure.of(error)
    if error.errno != errno.ENOENT:
        return Failure(explain(error), CANNOT_EXECUTE)
    hint = ""
    with suppress(ArgumentTypeError):  # GNU timeout takes it with no flag.
        units.duration(str(error.filename))
        hint = f"; for a time limit, write -t {error.filename}"
    return Failure(explain(error) + hint, NOT_FOUND)
