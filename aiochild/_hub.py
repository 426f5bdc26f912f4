"""One epoll set for the pipes that a loop is capturing.

Registering a descriptor with asyncio or trio costs ten times what epoll itself does,
and a short child's two pipes would be a fifth of its whole cost. The loop watches
the set instead, which exists only while a pipe is in it.
"""

from __future__ import annotations

import weakref
from collections.abc import Callable

from ._kernel import fds
from ._kernel.native import ffi, lib
from ._loops import Loop, Timer

_hubs: dict[int, weakref.ref[_Hub]] = {}  # by the id of the loop, which each hub keeps alive
fds.after_fork.append(_hubs.clear)


class _Hub:
    def __init__(self, loop: Loop) -> None:
        self._loop = loop
        self.callbacks: dict[int, Callable[[], object]] = {}
        self._ready = ffi.new("int[]", lib.AC_READY_CAPACITY)
        with fds.lock:
            self.fd = fds.Fd(fds.checked(lib.ac_set_new()))
        try:
            self._watch = loop.watch(self.fd.number, self._dispatch)
        except BaseException:
            self.fd.close()
            raise
        _hubs[id(loop.native)] = weakref.ref(self)

    def _dispatch(self) -> None:
        ready, callbacks = self._ready, self.callbacks
        for index in range(lib.ac_set_poll(self.fd.number, ready)):
            if (callback := callbacks.get(ready[index])) is not None:
                callback()

    def close(self) -> None:
        if self.fd.number >= 0:  # A forked copy shares the loop's own set with the original.
            del _hubs[id(self._loop.native)]
            self._watch.cancel()
            self.fd.close()


class _Member:
    __slots__ = ("_fd", "_hub")

    def __init__(self, hub: _Hub, fd: int) -> None:
        self._hub = hub
        self._fd = fd

    def cancel(self) -> None:
        hub, fd, self._fd = self._hub, self._fd, -1
        if fd >= 0:
            lib.ac_set_change(hub.fd.number, fd, False)
            del hub.callbacks[fd]
            if not hub.callbacks:
                hub.close()


def watch(loop: Loop, fd: int, callback: Callable[[], object]) -> Timer:
    """As `loop.watch`, which it falls back on when there is no descriptor to spare."""
    known = _hubs.get(id(loop.native))
    try:
        hub = (known and known()) or _Hub(loop)
    except OSError:
        return loop.watch(fd, callback)
    if lib.ac_set_change(hub.fd.number, fd, True) < 0:
        if not hub.callbacks:
            hub.close()
        return loop.watch(fd, callback)
    hub.callbacks[fd] = callback
    return _Member(hub, fd)
