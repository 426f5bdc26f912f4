"""From a `Request` to a connected transport, or to the error that `Popen` would raise."""

from __future__ import annotations

import asyncio
import os

from .._engine import start as engine
from .._engine.shutdown import shut_down, until_started
from .._kernel import fds
from .._kernel.failure import Culprit
from .._kernel.identity import is_wanted
from .._kernel.process import Process
from .._loops.current import reactor_of
from .._loops.scope import Scope
from . import identity
from .options import Request
from .transport import Transport


async def start(
    loop: asyncio.AbstractEventLoop, protocol: asyncio.SubprocessProtocol, request: Request
) -> Transport:
    """If it fails or is cancelled, no child is left."""
    scope, command = Scope(reactor_of(loop)), request.command
    ids = await identity.resolve(scope.loop, command) if is_wanted(command) else None
    ours: dict[int, fds.Fd] = {}
    try:
        child, processes = None, list[Process]()
        try:
            plan = request.plan()
            if ids is not None:
                plan.become(ids)
            child = await engine.start(scope, plan, request.routes, on_launch=processes.append)
            ours = child.stdio.give_up_pipes()  # The loop's transports serve them.
            await until_started(scope, child)
        except OSError as error:
            if error.errno is None or error.filename is None:  # not the engine's wording
                raise
            culprit = None if child is None else child.lifecycle.culprit
            raise _as_from_popen(error, error.errno, culprit, request) from None
        transport = Transport(loop, protocol, scope, child.lifecycle, processes[0], request.args)
        try:
            await transport._connect(ours)
        except BaseException as error:
            transport.close()
            await shut_down(scope, [child], error)
            raise
        return transport
    finally:
        for fd in ours.values():  # those that the loop has not taken over
            fd.close()


def _as_from_popen(
    error: OSError, number: int, culprit: Culprit | None, request: Request
) -> OSError:
    """The standard type, text and `filename`. The engine's fuller account becomes a note."""
    if culprit == "program":
        plain = OSError(number, os.strerror(number), request.program)
    elif culprit == "cwd":
        plain = OSError(number, os.strerror(number), request.cwd)
    else:
        plain = OSError(number, os.strerror(number))
    plain.add_note(f"aiochild: {error.strerror}: {error.filename!r}")
    return plain
