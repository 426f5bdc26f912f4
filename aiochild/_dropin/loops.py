"""Puts our two methods on loop classes, and takes them off again."""

from __future__ import annotations

import asyncio
from typing import Any

from .._kernel import fds
from .methods import overrides

_ABSENT = object()

# For each patch: the class, the attribute's name, and what the class had under that name.
# `fds.lock` guards the list, so that a fork cannot copy it half changed.
_replaced: list[tuple[type, str, object]] = []


def install() -> None:
    """Has asyncio start its children through aiochild, with no change to the code that uses it.

    That code then gets signals that cannot reach a recycled pid, true exit statuses, and a start
    that does not block the loop. It covers `asyncio.create_subprocess_exec` and `_shell`, the
    loop's `subprocess_exec` and `_shell`, and libraries that are built on them, such as anyio.

    It patches asyncio's loop class and uvloop's, for the whole process. So it also covers loops
    that already run, and a uvloop that is imported later. A second call does nothing.

    asyncio's options, defaults and errors stay, so nothing stops a child's descendants: use `run`
    or `spawn` for that. There is one new error. If other code reaps a child and the kernel keeps
    no copy of its status, `wait()` raises `ExitStatusLost` where asyncio would return 255. A call
    with `preexec_fn` is left to asyncio.

    Example:
        aiochild.install()
        process = await asyncio.create_subprocess_exec("make")
    """
    with fds.lock:
        if _replaced:
            return
        _cover(asyncio.SelectorEventLoop)
        # uvloop.Loop derives from AbstractEventLoop, so this tells us if uvloop is imported later.
        _replace(asyncio.AbstractEventLoop, "__init_subclass__", classmethod(_on_new_loop_class))
        for kind in asyncio.AbstractEventLoop.__subclasses__():
            _cover_if_uvloop(kind)


def uninstall() -> None:
    """Undoes `install`, however often that was called, and does nothing if it was not.

    Children that already run are not disturbed. Loops from `new_event_loop` go on using aiochild.

    Example:
        aiochild.install()
        try:
            asyncio.run(main())
        finally:
            aiochild.uninstall()
    """
    with fds.lock:
        while _replaced:
            kind, name, original = _replaced.pop()
            if original is _ABSENT:
                delattr(kind, name)
            else:
                setattr(kind, name, original)


def new_event_loop() -> asyncio.AbstractEventLoop:
    """Returns a new asyncio loop that starts its children through aiochild.

    The loop behaves as every loop does after `install`, but nothing is patched, so other loops
    are left as they are. As with `asyncio.new_event_loop`, the caller must close the loop.

    Example:
        with asyncio.Runner(loop_factory=aiochild.new_event_loop) as runner:
            runner.run(main())
    """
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
