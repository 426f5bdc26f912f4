"""From a `Command` to a `Lifecycle`. Every spawn passes through `launch`."""

from __future__ import annotations

import os
import sys
import time

from .._io.routes import DEVNULL, Routes
from .._io.stdio import Stdio
from .._kernel import blocks, fds, identity
from .._kernel.failure import start_error
from .._kernel.launch import LOCAL, Launcher, check, prepare
from .._kernel.plan import Plan
from .._loops.monitor import Monitor
from .._model import checks
from .._model.command import Command
from . import logs, lookup
from .lifecycle import Lifecycle
from .shutdown import shut_down


async def start(
    monitor: Monitor,
    command: Command,
    routes: Routes,
    confirm: bool = True,
    timeout: float | None = None,
    launcher: Launcher | None = None,
) -> Lifecycle:
    """Returns before the exec, and with no await after the clone: the caller owns it at once.

    Without `confirm`, the monitor may hear nothing until the exit. `timeout` bounds the
    look-up of a user's name.
    """
    ids = None
    if command._options and identity.is_wanted(command):
        ids = await lookup.identity_of(monitor.loop, command, timeout)
    plan = Plan(command)
    if ids is not None:
        plan.become(ids)
    if confirm:
        plan.confirm_exec()
    keeps_terminal = (
        routes.stdin != DEVNULL
        and command.contain in ("auto", "tree")
        and routes.terminal_on_stdin() is not None
    )
    plan.contain_as_asked(keeps_terminal=keeps_terminal)
    return launch(monitor, plan, routes, launcher)


def check_ahead(command: Command) -> None:
    """Raises now if its limits or its sandbox cannot be had, before an earlier stage starts."""
    check(command)


def launch(
    monitor: Monitor, plan: Plan, routes: Routes, launcher: Launcher | None = None
) -> Lifecycle:
    command = plan.command
    launcher = launcher or LOCAL
    check(command, launcher)
    variables = None
    if command.env is not None or command.extra_env:
        variables = plan.environment.variables.copy()
    program = plan.program.decode(checks.FS_ENCODING, checks.FS_ERRORS)
    sys.audit("aiochild.spawn", program, command.argv, command.cwd, variables)
    if is_logged := logs.is_wanted():
        plan.confirm_exec()
    while True:
        attempt, stdio, process, lifecycle = plan.copy(), Stdio(monitor, routes), None, None
        try:
            with fds.lock:
                stdio.wire(attempt)
            prepare(attempt)
            with fds.lock:
                began = time.monotonic()
                process = launcher.launch(attempt)
                stdio.connect(process.pipes)
                lifecycle = Lifecycle(monitor, command, plan.contain, process, stdio, began)
                blocks.await_closing()
            break
        except BaseException as error:
            if lifecycle is not None:  # A signal handler raised.
                lifecycle.end_now()
                raise
            stdio.close()
            if process is not None:
                process.abandon()
            if not isinstance(error, OSError):
                raise
            with fds.lock:
                if process is not None or not fds.make_room(error):
                    raise _explained(error, plan) from None
        finally:
            attempt.close_handed()
    if is_logged:
        lifecycle.observe(logs.Narrator())
    return lifecycle


def _explained(error: OSError, plan: Plan) -> OSError:
    if not error.errno or error.filename is not None:
        return error
    is_plain = error.strerror == os.strerror(error.errno)
    context = "cannot create the process" if is_plain else str(error.strerror)
    return start_error(error.errno, context, plan.program)


async def until_started(lifecycle: Lifecycle, timeout: float | None = None) -> bool:
    """Waits for the exec. If that fails or is cut short, nothing is left.

    Returns False, and leaves the child as it is, after `timeout`.
    """
    try:
        on_time = await lifecycle.monitor.until_within(
            lifecycle.has_settled, timeout, as_owner=True
        )
        if lifecycle.process.failure is not None:
            raise lifecycle.process.failure
    except BaseException as error:
        await shut_down([lifecycle], error)
        raise
    return on_time
