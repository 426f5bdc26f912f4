"""`loop.subprocess_exec` and `loop.subprocess_shell`, with the standard library's checks."""

from __future__ import annotations

import asyncio
import os
from collections.abc import Awaitable, Callable
from functools import partial
from typing import Any

from .._engine import start as engine
from .._engine.shutdown import shut_down, until_started
from .._kernel import fds
from .._kernel.failure import Culprit
from .._kernel.identity import is_wanted
from .._kernel.process import Process
from .._loops.current import reactor_of
from .._loops.scope import Scope
from .options import Request, popen_identity
from .transport import Transport

_Factory = Callable[[], asyncio.SubprocessProtocol]
_Connection = tuple[asyncio.SubprocessTransport, asyncio.SubprocessProtocol]


def overrides(kind: type[asyncio.AbstractEventLoop]) -> tuple[Any, Any]:
    """Our two methods for a class of loop. A call with `preexec_fn` goes to its present ones."""
    stock_exec, stock_shell = kind.subprocess_exec, kind.subprocess_shell

    async def subprocess_exec(
        self: Any, protocol_factory: _Factory, program: Any, *args: Any, **options: Any
    ) -> _Connection:
        stock = partial(stock_exec, self, protocol_factory, program, *args, **options)
        return await _serve(self, protocol_factory, (program, *args), False, options, stock)

    async def subprocess_shell(
        self: Any, protocol_factory: _Factory, cmd: Any, **options: Any
    ) -> _Connection:
        if not isinstance(cmd, (bytes, str)):
            raise ValueError("cmd must be a string")
        stock = partial(stock_shell, self, protocol_factory, cmd, **options)
        return await _serve(self, protocol_factory, cmd, True, options, stock)

    return subprocess_exec, subprocess_shell


async def _serve(
    loop: asyncio.AbstractEventLoop,
    protocol_factory: _Factory,
    args: Any,
    shell: bool,
    options: dict[str, Any],
    stock: Callable[[], Awaitable[_Connection]],
) -> _Connection:
    """Only `stock` can run a `preexec_fn`, which needs a fork. A faked command runs none."""
    needs_fork = options.pop("preexec_fn", None) is not None
    if needs_fork and not engine.fakes:
        return await stock()
    _take_fixed(options, shell=shell)
    request = Request(args, shell=shell, **options)
    if (stand_in := engine.stand_in_for(request.command)) is not None:
        request.command = stand_in
    elif needs_fork:
        return await stock()
    protocol = protocol_factory()
    return await _start(loop, protocol, request), protocol


def _take_fixed(options: dict[str, Any], *, shell: bool) -> None:
    """Removes the options that may have one value only."""
    take = options.pop
    if take("universal_newlines", False):
        raise ValueError("universal_newlines must be False")
    if bool(take("shell", shell)) != shell:
        raise ValueError(f"shell must be {shell}")
    if take("bufsize", 0) != 0:
        raise ValueError("bufsize must be 0")
    if take("text", None):
        raise ValueError("text must be False")
    if take("encoding", None) is not None:
        raise ValueError("encoding must be None")
    if take("errors", None) is not None:
        raise ValueError("errors must be None")
    if take("startupinfo", None) is not None:
        raise ValueError("startupinfo is only supported on Windows platforms")
    if take("creationflags", 0) != 0:
        raise ValueError("creationflags is only supported on Windows platforms")


async def _start(
    loop: asyncio.AbstractEventLoop, protocol: asyncio.SubprocessProtocol, request: Request
) -> Transport:
    """Returns a connected transport, or raises as `Popen` would. Then no child is left."""
    scope, command = Scope(reactor_of(loop)), request.command
    ids = await popen_identity(scope.loop, command) if is_wanted(command) else None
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
