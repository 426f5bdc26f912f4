"""The little that we need from an event loop, for asyncio and for trio."""

from __future__ import annotations

import sys

from .base import Condition, Flag, Loop, Task, Timer, uninterrupted

__all__ = ["Condition", "Flag", "Loop", "Task", "Timer", "current_loop", "uninterrupted"]

_adapters: dict[str, type[Loop]] = {}


def current_loop() -> Loop:
    """Neither library is imported here unless the host already has."""
    # trio comes first: in guest mode its tasks run inside a running asyncio loop.
    trio = sys.modules.get("trio")
    if trio is not None and _in_trio_task(trio):
        return _adapter("trio")(trio.lowlevel.current_trio_token())
    asyncio = sys.modules.get("asyncio")
    if asyncio is not None and (running := asyncio._get_running_loop()) is not None:
        return _adapter("asyncio")(running)
    raise RuntimeError("aiochild needs a running asyncio or trio event loop")


def _in_trio_task(trio: object) -> bool:
    try:
        trio.lowlevel.current_task()  # type: ignore[attr-defined]
    except (RuntimeError, AttributeError):  # AttributeError: another thread is importing it
        return False
    return True


def _adapter(library: str) -> type[Loop]:
    if library not in _adapters:
        if library == "trio":
            from .on_trio import TrioLoop

            _adapters[library] = TrioLoop
        else:
            from .on_asyncio import AsyncioLoop

            _adapters[library] = AsyncioLoop
    return _adapters[library]
