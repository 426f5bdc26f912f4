"""Starts the command of `run` as a shell would have: as if aiochild were not in between."""

from __future__ import annotations

import errno
import os
import shutil
from argparse import ArgumentTypeError
from collections.abc import Iterable
from contextlib import suppress

from .._engine.start import Started, start
from .._io.routes import Routes
from .._kernel.plan import Plan
from .._loops.scope import Scope
from .._model.command import Command
from . import signals, units
from .exits import CANNOT_EXECUTE, NOT_FOUND, Failure, explain


async def launch(
    scope: Scope,
    command: Command,
    routes: Routes,
    mask: Iterable[int],
    chosen_signal: int | None,
    *,
    share_group: bool,
) -> Started:
    """`mask` is the signal mask that we began with, and `chosen_signal` that of `-s`."""
    plan = Plan(command)
    plan.contain_as("tree", new_group=not share_group)
    # A script's `&` ignores SIGINT, which would leave `-s INT` with no effect.
    plan.inherit_signals(mask=mask, ignored=signals.ignored() - {chosen_signal})
    return await start(scope, plan, routes, confirm=False)


def as_script(argv: list[str], error: OSError) -> list[str] | None:
    """As `execvp` does, hands an executable file with no #! line to the shell."""
    if error.errno == errno.ENOEXEC:
        path = shutil.which(argv[0])
        with open(path or argv[0], "rb") as file:
            if b"\0" not in file.readline(256):
                return ["/bin/sh", "--", path or argv[0], *argv[1:]]
    return None


def start_failure(error: OSError, program_is_at_fault: bool) -> Failure:
    if not program_is_at_fault:
        return Failure.of(error)
    if error.errno != errno.ENOENT:
        return Failure(explain(error), CANNOT_EXECUTE)
    hint = ""
    with suppress(ArgumentTypeError):  # GNU timeout takes a duration in the place of our command.
        units.duration(str(error.filename))
        hint = f"; for a time limit, write -t {error.filename}"
    return Failure(explain(error) + hint, NOT_FOUND)


def extra_descriptors() -> list[int]:
    """The descriptors of `3<file`, `<(...)` or make's job server. Our own are close-on-exec."""
    found = []
    with suppress(FileNotFoundError):  # The keeper has the better message for a missing /proc.
        for fd in map(int, os.listdir("/proc/self/fd")):
            with suppress(OSError):  # the listing's own
                if fd > 2 and os.get_inheritable(fd):
                    found.append(fd)
    return found
