"""A Python file object is not always its descriptor: it may buffer, compress or encrypt.

One that unwraps to a `FileIO` or a plain socket is given to the child as a descriptor. We copy to
or from every other, through its own `read` or `write`.
"""

from __future__ import annotations

import codecs
import fcntl
import inspect
import io
import os
import socket
import stat
import sys
import tempfile
import termios
from collections.abc import Iterable
from contextlib import suppress
from typing import Any

from .._kernel import fds
from .._loops.reactor import Reactor
from .._loops.threads import in_thread

_BUFFERS = (io.BufferedWriter, io.BufferedReader, io.BufferedRandom)
_UTF_8_WRAPPERS: tuple[object, ...] = (codecs.getreader("utf-8"), codecs.getwriter("utf-8"))
_CODECS_BUFFERS = ("bytebuffer", "charbuffer", "linebuffer")  # what such a reader has read ahead
_TEXT_CHUNK = 8192  # the most that a TextIOWrapper holds on top of its buffer
# How long a start waits for a flush. After that the child's output may overtake the flushed text.
_FLUSH_TIME = 0.25


def unwrapped(file: Any, method: str) -> Any:
    """The file behind anyio's or trio's async one, or behind a proxy that only passes calls on."""
    function = getattr(file, method, None)
    if is_async(function) and hasattr(file, "wrapped"):
        return unwrapped(file.wrapped, method)
    if not inspect.ismethod(function):  # A method is the object's own doing.
        function = getattr(function, "__wrapped__", function)
    inner = getattr(function, "__self__", None)
    return inner if isinstance(inner, io.IOBase) and function == getattr(inner, method) else file


def is_its_descriptor(file: Any, method: str) -> bool:
    """Whether a child can use `fileno()` in place of our calling `method`, read or write."""
    if not hasattr(file, method) or is_async(getattr(file, method)):
        return hasattr(file, "fileno")
    if isinstance(file, tempfile.SpooledTemporaryFile):  # `fileno` moves it to a real file.
        return True
    if type(file) is codecs.StreamReaderWriter:
        file = file.writer if method == "write" else file.reader
    if type(file) in _UTF_8_WRAPPERS and not any(map(vars(file).get, _CODECS_BUFFERS)):
        return is_its_descriptor(file.stream, method)
    for wrapper, inner in ((io.TextIOWrapper, "buffer"), (_BUFFERS, "raw")):
        if isinstance(file, wrapper) and _is_built_in(file, method):
            file = getattr(file, inner)
    if isinstance(file, socket.SocketIO):  # A TLS socket is of a subclass.
        return socket.socket in map(type, vars(file).values())
    return isinstance(file, io.FileIO) and _is_built_in(file, method)


def _is_built_in(file: object, method: str) -> bool:
    """False if a subclass has a `method` of its own."""
    return inspect.isbuiltin(getattr(file, method))


def is_async(function: Any) -> bool:
    return inspect.iscoroutinefunction(function) or inspect.iscoroutinefunction(
        getattr(type(function), "__call__", None)  # noqa: B004
    )


async def line_up(
    loop: Reactor, objects: Iterable[tuple[str, Any]], timeout: float | None = None
) -> None:
    """Brings each object's descriptor to where the object's user believes it to be.

    `objects` pairs a stream's name with its file object, or with None for our own stream of that
    name. What the caller wrote then comes before what the child writes.
    """
    for stream, file in objects:
        if stream == "stdin":
            _rewind(file)
        elif file is not None:
            await _flush(loop, file, timeout)
        else:  # Ours may be closed, missing, in use or broken, and the child needs none of that.
            with suppress(AttributeError, OSError, RuntimeError, ValueError):
                await _flush(loop, getattr(sys, stream), timeout)


def _rewind(file: Any) -> None:
    """Gives back what Python has read ahead, where the file allows that."""
    if not getattr(file, "seekable", bool)():
        return
    try:
        position = file.tell()
    except OSError:
        raise ValueError("stdin has been read ahead by a loop: pass it as input") from None
    with suppress(OSError):  # Some files in /proc have no end to seek to.
        file.seek(0, os.SEEK_END)  # A seek within the buffer would not reach the descriptor.
    file.seek(position)


async def _flush(loop: Reactor, file: Any, timeout: float | None) -> None:
    """A reader that has stalled holds up neither the loop nor, for long, the start."""
    if not hasattr(file, "flush") or not fds.is_ready(number := file.fileno(), write=True):
        return
    if _is_sure_to_fit(file, number):
        file.flush()
        return
    time_limit = _FLUSH_TIME if timeout is None else min(_FLUSH_TIME, timeout)
    with suppress(TimeoutError, BlockingIOError):
        # No daemon: Python aborts if it ends while such a thread holds a file's lock.
        await in_thread(loop, file.flush, time_limit, daemon=False)


def _is_sure_to_fit(file: Any, number: int) -> bool:
    """Whether the descriptor has room for as much as the object could be holding."""
    mode = os.fstat(number).st_mode
    if not stat.S_ISFIFO(mode):
        return not (stat.S_ISSOCK(mode) or os.isatty(number))
    is_empty = not any(fcntl.ioctl(number, termios.FIONREAD, bytes(4)))
    most = _TEXT_CHUNK + sys.getsizeof(getattr(file, "buffer", file))
    return is_empty and most <= fcntl.fcntl(number, fcntl.F_GETPIPE_SZ)
