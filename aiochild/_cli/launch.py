"""Starts the command of `run` as a shell would have: same descriptors, signals and group."""

from __future__ import annotations

import errno
import math
import resource
import shutil
from argparse import Namespace
from collections.abc import Iterable

from .._engine import start
from .._engine.lifecycle import Lifecycle
from .._io.routes import Routes
from .._kernel.failure import Culprit
from .._kernel.plan import Plan
from .._loops.current import current_loop
from .._loops.monitor import Monitor
from .._model.command import Command
from . import inheritance
from .exits import CANNOT_EXECUTE, NOT_FOUND, OUR_FAILURE, Failure
from .output import explain

# The kernel turns CPU seconds into nanoseconds, in 64 bits.
_MOST_CPU = 2**32
_MOST_MEMORY = 2**62


def command_for(argv: list[str], options: Namespace) -> Command:
    limits = {}
    if options.cpu < _MOST_CPU:
        seconds = math.ceil(options.cpu)  # SIGXCPU, and a second later SIGKILL
        limits[resource.RLIMIT_CPU] = _within(resource.RLIMIT_CPU, seconds, seconds + 1)
    if options.memory < _MOST_MEMORY:
        size = math.ceil(options.memory)
        limits[resource.RLIMIT_AS] = _within(resource.RLIMIT_AS, size, size)
    return Command(
        argv,
        contain="tree",
        grace=options.grace,
        rlimits=limits,
        pass_fds=inheritance.extra_descriptors(),
        extra_env=inheritance.original_locale(),
    )


def _within(which: int, soft: int, hard: int) -> tuple[int, int]:
    """A stricter limit that we are under already stays."""
    our_soft, our_hard = (limit % 2**64 for limit in resource.getrlimit(which))
    return min(soft, our_soft), min(hard, our_hard)


def launch(
    command: Command, routes: Routes, mask: Iterable[int], *, share_group: bool
) -> Lifecycle:
    plan = Plan(command)
    plan.inherit_signals(mask=mask, ignored=inheritance.ignored_signals())
    plan.contain_as("tree", new_group=not share_group)
    return start.launch(Monitor(current_loop()), plan, routes)


def as_script(argv: list[str], error: BaseException | None) -> list[str] | None:
    """As `execvp` does, hands an executable file with no #! line to the shell."""
    if isinstance(error, OSError) and error.errno == errno.ENOEXEC:
        path = shutil.which(argv[0])
        with open(path or argv[0], "rb") as file:
            if b"\0" not in file.readline(256):
                return ["/bin/sh", "--", path or argv[0], *argv[1:]]
    return None


def start_failure(error: OSError, culprit: Culprit | None) -> Failure:
    code = OUR_FAILURE
    if culprit == "program":
        code = NOT_FOUND if error.errno == errno.ENOENT else CANNOT_EXECUTE
    return Failure(explain(error), code)
