"""Puts our two methods on loop classes, and takes them off again."""

from __future__ import annotations

import asyncio
from typing import Any

from .._kernel import fds
from .methods import overrides

_ABSENT = object()

# The class, the name, and what the class itself had there. `fds.lock` guards it.
_replaced: list[tuple[type, str, object]] = []


def install() -> None:
    """Sends asyncio's subprocess calls through aiochild, on asyncio's loops and on uvloop's.

    It is idempotent, and covers loops that already run.
    """
    with fds.lock:
        if _replaced:
            return
        _cover(asyncio.SelectorEventLoop)
        # uvloop.Loop derives from AbstractEventLoop, so we hear of it with no import hook.
        _replace(asyncio.AbstractEventLoop, "__init_subclass__", classmethod(_on_new_loop_class))
        for kind in asyncio.AbstractEventLoop.__subclasses__():
            _cover_if_uvloop(kind)


def uninstall() -> None:
    """Undoes `install`. Children that already run are not disturbed."""
    with fds.lock:
        while _replaced:
            kind, name, original = _replaced.pop()
            if original is _ABSENT:
                delattr(kind, name)
            else:
                setattr(kind, name, original)


def new_event_loop() -> asyncio.AbstractEventLoop:
    """A `loop_factory`: an asyncio loop whose subprocess calls go through aiochild."""
    return EventLoop()


class EventLoop(asyncio.SelectorEventLoop):
    subprocess_exec, subprocess_shell = overrides(asyncio.SelectorEventLoop)


def _on_new_loop_class(kind: type[Any], /, **options: Any) -> None:
    super(asyncio.AbstractEventLoop, kind).__init_subclass__(**options)
    with fds.lock:
        if _replaced:
            _cover_if_uvloop(kind)


def _cover_if_uvloop(kind: type[asyncio.AbstractEventLoop]) -> None:
    if (kind.__module__, kind.__name__) == ("uvloop", "Loop"):
        _cover(kind)


def _cover(kind: type[asyncio.AbstractEventLoop]) -> None:
    for method in overrides(kind):
        _replace(kind, method.__name__, method)


def _replace(kind: type, name: str, value: object) -> None:
    _replaced.append((kind, name, vars(kind).get(name, _ABSENT)))
    setattr(kind, name, value)
