"""From a `Command` to a `Life`. Every spawn passes through `launch_plan`."""

from __future__ import annotations

import errno
import logging
import os
import sys
import threading
import time
from collections.abc import Callable
from typing import TypeAlias

from ._command import Command
from ._errors import printable
from ._kernel import fds, identity
from ._kernel.failure import start_error
from ._kernel.keeper import launch_tree
from ._kernel.launch import launch
from ._kernel.native import lib
from ._kernel.plan import Plan, plan_for
from ._kernel.process import Process
from ._life import Life, shut_down
from ._loops import Condition, Flag, Loop
from ._stdio import Routes, Stdio

# Starts a plan under the given containment. It runs with `fds.lock` held, so it must not block.
Launcher: TypeAlias = Callable[[Plan, str], Process]

log = logging.getLogger("aiochild")

_JOIN_PATIENCE = 0.02  # enough for a thread that is ending; one that hangs is left behind


def launch_here(plan: Plan, contain: str) -> Process:
    return launch_tree(plan) if contain == "tree" else launch(plan, leads_group=contain == "group")


async def start(
    changed: Condition,
    command: Command,
    routes: Routes,
    *,
    confirm: bool = True,
    timeout: float | None = None,
    launcher: Launcher = launch_here,
) -> Life:
    """Returns before the exec, and with no await after the clone: the caller owns it at once.

    Without `confirm`, `changed` may hear nothing until the exit. `timeout` bounds the
    look-up of a user's name.
    """
    ids = await look_up(changed.loop, command, timeout) if identity.is_wanted(command) else None
    plan = plan_for(command)
    plan.confirm = confirm or log.isEnabledFor(logging.DEBUG)
    if ids is not None:
        plan.become(ids)
    contain = command.contain
    keeps_terminal = contain in ("auto", "tree") and routes.reads_a_terminal()
    if contain == "auto":
        contain = "process" if keeps_terminal else "group"
    if contain != "process" and not keeps_terminal:
        plan.flags |= lib.AC_NEW_GROUP
    return launch_plan(changed, command, plan, routes, contain, launcher)


def launch_plan(
    changed: Condition,
    command: Command,
    plan: Plan,
    routes: Routes,
    contain: str,
    launcher: Launcher = launch_here,
) -> Life:
    inherits = command.env is None and not command.extra_env
    variables = None if inherits else plan.environment.decoded()
    sys.audit("aiochild.spawn", os.fsdecode(plan.program), command.argv, command.cwd, variables)
    stdio, process, began = Stdio(), None, time.monotonic()
    with fds.lock:
        try:
            stdio.connect(changed.loop, routes, plan)
            plan.confirm = plan.confirm or bool(stdio.borrowed)
            process = launcher(plan, contain)
            stdio.launched()
        except BaseException as error:
            if process is not None:
                process.abandon()
            stdio.close()
            if isinstance(error, OSError) and error.errno and error.filename is None:
                raise start_error(error.errno, _context(error), plan.program) from None
            raise
    life = Life(changed, command, contain, process, stdio, began)
    if log.isEnabledFor(logging.DEBUG):
        life.observers.append(_Narrator())
    return life


def _context(error: OSError) -> str:
    is_plain = error.errno is not None and error.strerror == os.strerror(error.errno)
    return "cannot create the process" if is_plain else str(error.strerror)


class _Narrator:
    """Logs a child's start and its exit, without the environment."""

    def __init__(self) -> None:
        self._start_told = self._exit_told = False

    def __call__(self, life: Life) -> None:
        process = life.process
        if not self._start_told and (process.started or process.failure):
            self._start_told = True
            self._exit_told = process.failure is not None
            outcome = f"could not start ({process.failure})" if process.failure else "started"
            log.debug("process %d %s: %s", process.pid, outcome, printable(str(life.command)))
        if not self._exit_told and life.has_ended:
            self._exit_told = True
            status = process.status
            log.debug(
                "process %d %s", process.pid, life.trouble if status is None else status.describe()
            )


async def until_started(life: Life, timeout: float | None = None) -> bool:
    """Waits for the exec. If that fails, is late (False) or is cut short, nothing is left."""
    try:
        on_time = await life.changed.until_within(lambda: life.has_settled, timeout)
        if life.process.failure is not None:
            raise life.process.failure
    except BaseException as error:
        await shut_down([life], error)
        raise
    if not on_time:
        await shut_down([life])
    return on_time


async def look_up(loop: Loop, command: Command, timeout: float | None) -> identity.Identity:
    """Resolves names in a thread, since the name service may be a network away."""
    if not identity.needs_lookup(command):
        return identity.resolve(command)
    outcome: list[identity.Identity | Exception] = []
    done = Flag(loop)

    def work() -> None:
        try:
            outcome.append(identity.resolve(command))
        except Exception as error:
            outcome.append(error)
        loop.call_from_anywhere(done.set)

    thread = threading.Thread(target=work, name="aiochild-lookup", daemon=True)
    who = str(command.group if command.user is None else command.user)
    try:
        thread.start()
    except RuntimeError:
        raise start_error(errno.EAGAIN, "cannot look up the user or group", who) from None
    try:
        await done.until_within(lambda: done.is_set, timeout)
    finally:
        thread.join(_JOIN_PATIENCE)
    if not outcome:
        raise start_error(errno.ETIMEDOUT, "cannot look up the user or group", who)
    if isinstance(found := outcome.pop(), Exception):
        raise found
    return found
