"""A Python file object is not always its descriptor: it may buffer, compress or encrypt."""

from __future__ import annotations

import codecs
import inspect
import io
import os
import sys
from contextlib import suppress
from typing import Any

from .._kernel import fds

_BUFFERS = (io.BufferedWriter, io.BufferedReader, io.BufferedRandom)


def unwrapped(file: Any, method: str) -> Any:
    """The file behind anyio's or trio's async one, or behind a proxy that only passes calls on."""
    function = getattr(file, method, None)
    if is_async(function) and hasattr(file, "wrapped"):
        return unwrapped(file.wrapped, method)
    inner = getattr(function, "__self__", None)
    return inner if isinstance(inner, io.IOBase) and function == getattr(inner, method) else file


def is_its_descriptor(file: Any, method: str) -> bool:
    """Whether a child can use `fileno()` in place of our calling `method`, read or write."""
    if not hasattr(file, "fileno"):
        return False
    if not hasattr(file, method) or is_async(getattr(file, method)):
        return True
    if type(file).__module__ == "tempfile":  # Its wrappers add nothing to what they hold.
        file = getattr(file, "_file", None) or getattr(file, "file", file)
        if isinstance(getattr(file, "buffer", file), io.BytesIO):  # `fileno` moves it to disk.
            return True
    if type(file) is codecs.StreamReaderWriter:
        file = file.writer if method == "write" else file.reader
    if _leaves_bytes_alone(file):
        return is_its_descriptor(file.stream, method)
    for wrapper, inner in ((io.TextIOWrapper, "buffer"), (_BUFFERS, "raw")):
        if isinstance(file, wrapper) and _adds_nothing(file, method):
            file = getattr(file, inner)
    if type(file).__name__ == "SocketIO":
        return not hasattr(getattr(file, "_sock", None), "cipher")
    return isinstance(file, io.FileIO) and _adds_nothing(file, method)


def _leaves_bytes_alone(file: object) -> bool:
    """Of the `codecs` wrappers, a reader of text does, as a `TextIOWrapper` does, and UTF-8's."""
    kind = type(file)
    if isinstance(file, codecs.StreamReader) and kind.__module__.startswith("encodings."):
        has_read_ahead = any(map(vars(file).get, ("bytebuffer", "charbuffer", "linebuffer")))
        return getattr(kind, "charbuffertype", str) is str and not has_read_ahead
    return isinstance(file, codecs.StreamWriter) and kind.__module__ == "encodings.utf_8"


def _adds_nothing(file: object, method: str) -> bool:
    return getattr(getattr(type(file), method), "__objclass__", None) is not None


def is_async(function: Any) -> bool:
    return inspect.iscoroutinefunction(function) or inspect.iscoroutinefunction(
        getattr(type(function), "__call__", None)  # noqa: B004
    )


def line_up(option: str, file: Any) -> None:
    """Brings the descriptor to where the object's user believes it to be."""
    if option != "stdin":
        # A reader that has stalled must not block the loop, even if the order suffers.
        if hasattr(file, "flush") and fds.is_ready(file.fileno(), write=True):
            file.flush()
    elif getattr(file, "seekable", bool)():
        try:
            position = file.tell()
        except OSError:
            raise ValueError("stdin has been read ahead by a loop: pass it as input") from None
        with suppress(OSError):  # Some files in /proc have no end to seek to.
            file.seek(0, os.SEEK_END)  # A seek within the buffer would not reach the descriptor.
        file.seek(position)


def flush_own(option: str) -> None:
    """What we printed comes before what a child writes to the same stream."""
    try:
        line_up(option, getattr(sys, option))
    except (AttributeError, OSError, RuntimeError, ValueError):
        pass
