"""Finds the reactor of the loop that runs the calling task."""

from __future__ import annotations

import sys
import weakref
from functools import partial
from typing import Any

from .._kernel import fds
from .hosted import HostedReactor
from .on_asyncio import AsyncioLoop
from .on_trio import TrioLoop

# By the id of the loop, which each reactor keeps alive. Only its users keep a reactor alive.
_reactors: dict[int, weakref.ref[HostedReactor]] = {}
fds.after_fork.append(_reactors.clear)


def current_loop() -> HostedReactor:
    """Neither library is imported here unless the host already has."""
    get_loop = getattr(sys.modules.get("asyncio"), "_get_running_loop", None)
    native = get_loop and get_loop()
    if "trio" in sys.modules and (token := _trio_token(native)) is not None:
        return reactor_of(token, TrioLoop)
    if native is None:
        raise RuntimeError("aiochild needs a running asyncio or trio event loop, or use run_sync()")
    return reactor_of(native)


def reactor_of(native: Any, kind: type[HostedReactor] = AsyncioLoop) -> HostedReactor:
    known = _reactors.get(key := id(native))
    reactor = None if known is None else known()
    if reactor is None or reactor.has_ended:
        reactor = kind(native)
        # The entry goes before the loop can, so it is never another loop's by then.
        _reactors[key] = weakref.ref(reactor, partial(_reactors.pop, key))
    return reactor


def _trio_token(asyncio_loop: Any) -> object | None:
    """Either library can run inside a task of the other's. The innermost task decides."""
    try:
        lowlevel = sys.modules["trio"].lowlevel
        task = lowlevel.current_task()
    except (RuntimeError, AttributeError):  # AttributeError: another thread is importing it
        return None
    if asyncio_loop is not None and (other := sys.modules["asyncio"].current_task()) is not None:
        trios, asyncios = task.coro.cr_frame, getattr(other.get_coro(), "cr_frame", None)
        frame: Any = sys._getframe()
        while frame is not None and frame is not trios and frame is not asyncios:
            frame = frame.f_back
        if frame is not trios or asyncios is None:
            return None
    token: object = lowlevel.current_trio_token()
    return token
