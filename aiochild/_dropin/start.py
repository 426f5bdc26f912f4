"""From a `Request` to a connected transport, or to the error that `Popen` would raise."""

from __future__ import annotations

import asyncio
import os

from .._engine.shutdown import shut_down
from .._engine.start import launch, until_started
from .._kernel import fds
from .._kernel.failure import Culprit
from .._kernel.identity import is_wanted
from .._loops.current import reactor_of
from .._loops.monitor import Monitor
from . import identity
from .options import Request
from .transport import Transport


async def start(
    loop: asyncio.AbstractEventLoop, protocol: asyncio.SubprocessProtocol, request: Request
) -> Transport:
    """If it fails or is cancelled, no child is left."""
    monitor, command = Monitor(reactor_of(loop, "asyncio")), request.command
    ids = await identity.resolve(monitor.loop, command) if is_wanted(command) else None
    ours: dict[int, fds.Fd] = {}
    try:
        lifecycle = None
        try:
            plan = request.plan()
            if ids is not None:
                plan.become(ids)
            lifecycle = launch(monitor, plan, request.routes)
            ours = lifecycle.stdio.give_up_pipes()  # The loop's transports serve them.
            await until_started(lifecycle)
        except OSError as error:
            if error.errno is None or error.filename is None:  # not the engine's wording
                raise
            culprit = None if lifecycle is None else lifecycle.process.culprit
            raise _as_from_popen(error, error.errno, culprit, request) from None
        transport = Transport(loop, protocol, lifecycle, request.args)
        try:
            await transport._connect(ours)
        except BaseException as error:
            transport.close()
            await shut_down([lifecycle], error)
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
