"""From a `Request` to a connected transport, or to the error that `Popen` would raise."""

from __future__ import annotations

import asyncio
import fcntl
import os

from .._kernel import fds
from .._kernel.identity import Identity, is_wanted
from .._kernel.native import lib
from .._life import Life, shut_down
from .._loops import Condition
from .._loops.on_asyncio import AsyncioLoop
from .._start import launch_plan, until_started
from .._stdio import PIPE, Routes
from . import identity
from .options import Request
from .transport import Transport


async def start(
    loop: asyncio.AbstractEventLoop, protocol: asyncio.SubprocessProtocol, request: Request
) -> Transport:
    """If it fails or is cancelled, no child is left."""
    changed, command = Condition(AsyncioLoop(loop)), request.command
    ids = await identity.resolve(changed.loop, command) if is_wanted(command) else None
    ours: dict[int, fds.Fd] = {}
    try:
        life = None
        try:
            life = _launch(changed, request, ids, ours)
            await until_started(life)
        except OSError as error:
            if error.errno is None or error.filename is None:  # not the engine's wording
                raise
            step = lib.AC_STEP_NONE if life is None else life.process.failed_step
            raise _as_from_popen(error, error.errno, step, request) from None
        transport = Transport(loop, protocol, life, request.args)
        try:
            await transport._connect(ours)
        except BaseException as error:
            transport.close()
            await shut_down([life], error)
            raise
        return transport
    finally:
        for fd in ours.values():  # those that the loop has not taken over
            fd.close()


def _launch(
    changed: Condition, request: Request, ids: Identity | None, ours: dict[int, fds.Fd]
) -> Life:
    """Adds our end of each pipe to `ours`. The loop's transports serve them, not the engine."""
    plan = request.plan()
    if ids is not None:
        plan.become(ids)
    routes, childs_ends = list(request.streams), []
    try:
        for target, route in enumerate(routes):
            if route == PIPE:
                reads, writes = fds.pipe()
                ours[target], childs = (reads, writes) if target else (writes, reads)
                childs_ends.append(childs)
                routes[target] = childs.number
                if request.pipesize > 0:
                    fcntl.fcntl(childs.number, fcntl.F_SETPIPE_SZ, request.pipesize)
        stdin, stdout, stderr = routes
        return launch_plan(changed, request.command, plan, Routes(stdin, stdout, stderr), "process")
    finally:
        for fd in childs_ends:
            fd.close()


def _as_from_popen(error: OSError, number: int, step: int, request: Request) -> OSError:
    """The standard type, text and `filename`. The engine's fuller account becomes a note."""
    if step in (lib.AC_STEP_EXEC, lib.AC_STEP_INTERPRETER):
        plain = OSError(number, os.strerror(number), request.program)
    elif step == lib.AC_STEP_CHDIR:
        plain = OSError(number, os.strerror(number), request.cwd)
    else:
        plain = OSError(number, os.strerror(number))
    plain.add_note(f"aiochild: {error.strerror}: {error.filename!r}")
    return plain
