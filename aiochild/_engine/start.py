"""From a `Command` to a running child. Every child of every call starts in `start`."""

from __future__ import annotations

import os
import sys
import time
from collections.abc import Callable
from functools import partial
from typing import TYPE_CHECKING, NamedTuple, TypeAlias, TypeVar

from .._io import file_objects
from .._io.routes import DEVNULL, Routes
from .._io.stdio import Stdio
from .._kernel import blocks, fds, identity
from .._kernel.failure import start_error
from .._kernel.launch import LOCAL, Launcher, check, prepare
from .._kernel.plan import Plan
from .._kernel.process import Process
from .._loops.reactor import Reactor
from .._loops.scope import Scope
from .._loops.threads import in_thread
from .._model.command import Command, check_not_hidden
from . import logs, pacing
from .deadlines import Countdown
from .lifecycle import Lifecycle

if TYPE_CHECKING:
    from .._network.relay import Relay

T = TypeVar("T")
_MakeRelay: TypeAlias = Callable[[Scope, Plan], "Relay"]

# One for each open block of `aiochild.testing.fake()`, the innermost last: see `stand_in_for`.
fakes: list[Callable[[Command], Command | None]] = []


class Started(NamedTuple):
    """A child, and our ends of its streams. The lifecycle closes both."""

    lifecycle: Lifecycle
    stdio: Stdio


async def start(
    scope: Scope,
    command: Command | Plan,
    routes: Routes,
    *,
    countdown: Countdown | None = None,
    confirm: bool = True,
    launcher: Launcher | None = None,
    can_be_faked: bool = False,
    on_launch: Callable[[Process], object] | None = None,
) -> Started:
    """Returns before the exec, with no await after the clone: the caller owns the child at once.

    Args:
        command: A front end that sets its child up in its own way gives a `Plan`.
        countdown: Begins when this start's place in a burst comes, and bounds all later waits.
        confirm: Has the scope notified of the exec. Otherwise it may hear nothing until the exit.
        launcher: For a child that another process makes, which needs no pacing.
        can_be_faked: Whether this launcher's child runs a program of the user's, which a test may
            replace with a local stand-in. With no launcher, every `Command` can be faked.
        on_launch: Gets the kernel's `Process`, for a front end that needs more than a `Lifecycle`.
    """
    countdown = countdown or Countdown(None)
    named = command.command if isinstance(command, Plan) else command  # what results will show
    is_users_program = can_be_faked or (launcher is None and isinstance(command, Command))
    if is_users_program and (stand_in := stand_in_for(named)) is not None:
        command, launcher = stand_in, None
    if launcher is None:
        await pacing.wait_for_permit(scope)
    make_relay = None
    sandbox = (command.command if isinstance(command, Plan) else command).sandbox
    if sandbox is not None and not isinstance(sandbox.network, bool):  # not on the child's time
        load = partial(_load_relay, sandbox.network)
        make_relay = await look_up(scope.loop, load, "the host's names", "sandbox.network", None)
    countdown.begin()
    if isinstance(command, Plan):
        plan = command
    else:
        plan = _plan(command, routes, await identity_of(scope.loop, command, countdown.left()))
    if routes.objects:
        await file_objects.line_up(scope.loop, routes.objects, countdown.left())
    await scope.loop.raise_if_cancelled()
    scope.raise_any_error()

    launcher = launcher or LOCAL
    check(plan.command, launcher)
    _audit(plan)
    is_logged = logs.is_wanted()
    if confirm or is_logged:
        plan.confirm_exec()
    started = _launch(scope, named, plan, routes, launcher, on_launch, make_relay)
    if is_logged:
        started.lifecycle.observe(logs.Narrator(scope.context))
    return started


def stand_in_for(command: Command) -> Command | None:
    """What a test wants started in place of `command`, if anything. It may raise to refuse it."""
    innermost = fakes[-1:]  # a copy, since another thread may leave its block
    return innermost[0](command) if innermost else None


def check_ahead(command: Command) -> None:
    """Raises now if a later stage of a pipeline would be refused, before an earlier one starts."""
    check_not_hidden(command)
    if not fakes:  # A stand-in does not need the sandbox that its command asks for.
        check(command)


async def identity_of(
    loop: Reactor, command: Command, timeout: float | None
) -> identity.Identity | None:
    """The ids for `user`, `group` and `extra_groups`, or None if the command has none of them."""
    if not identity.is_wanted(command):
        return None
    if not identity.needs_lookup(command):
        return identity.resolve(command)
    who = str(command.group if command.user is None else command.user)
    return await look_up(loop, lambda: identity.resolve(command), "the user or group", who, timeout)


async def look_up(
    loop: Reactor, ask: Callable[[], T], what: str, name: str, timeout: float | None
) -> T:
    """Asks the name service in a thread, since the answer may be a network away."""
    try:
        return await in_thread(loop, ask, timeout)
    except (TimeoutError, BlockingIOError) as error:
        raise start_error(error.errno or 0, f"cannot look up {what}", name) from None


def _load_relay(network: tuple[str, ...]) -> _MakeRelay:
    """Only a sandbox with a list pays for the relay's libraries. It takes time, so use a thread."""
    from .._network import relay

    return relay.prepare(network)


def _plan(command: Command, routes: Routes, ids: identity.Identity | None) -> Plan:
    check_not_hidden(command)
    plan = Plan(command)
    if ids is not None:
        plan.become(ids)
    keeps_terminal = (
        routes.stdin != DEVNULL
        and command.contain in ("auto", "tree")
        and routes.terminal_on_stdin() is not None
    )
    plan.contain_as_asked(keeps_terminal=keeps_terminal)
    return plan


def _audit(plan: Plan) -> None:
    command = plan.command
    has_own = command.env is not None or command.extra_env
    variables = plan.environment.variables.copy() if has_own else None
    sys.audit("aiochild.spawn", os.fsdecode(plan.program), command.argv, command.cwd, variables)


def _launch(
    scope: Scope,
    command: Command,
    plan: Plan,
    routes: Routes,
    launcher: Launcher,
    on_launch: Callable[[Process], object] | None,
    make_relay: _MakeRelay | None,
) -> Started:
    """Tries again if descriptors ran short and some of ours could give way."""
    while True:
        attempt, stdio, process, lifecycle = plan.copy(), Stdio(scope, routes), None, None
        relay = None
        try:
            stdio.wire(attempt)
            attempt.execs = launcher.execs
            prepare(attempt)
            if make_relay is not None:
                relay = make_relay(scope, attempt)
            began = time.monotonic()
            with fds.lock:
                process = launcher.launch(attempt)
            stdio.connect(process.pipes)
            if on_launch is not None:
                on_launch(process)
            if relay is not None:
                relay.open(process.record_denial)
            lifecycle = Lifecycle(scope, command, plan.contain, process, stdio, began, relay)
            with fds.lock:
                blocks.await_closing()
            return Started(lifecycle, stdio)
        except BaseException as error:
            if lifecycle is not None:  # A signal handler raised.
                lifecycle.end_now()
                raise
            stdio.close()
            if relay is not None:
                relay.close()
            if process is not None:
                process.abandon()
            if not isinstance(error, OSError):
                raise
            with fds.lock:
                if process is not None or not fds.make_room(error):
                    raise _explained(error, plan) from None
        finally:
            attempt.close_handed()


def _explained(error: OSError, plan: Plan) -> OSError:
    if not error.errno or error.filename is not None:
        return error
    has_own_words = error.strerror != os.strerror(error.errno)
    context = str(error.strerror) if has_own_words else "cannot create the process"
    return start_error(error.errno, context, plan.program)
