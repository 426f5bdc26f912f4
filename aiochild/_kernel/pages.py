"""Fresh memory costs less in one request than in a page fault for each page."""

from __future__ import annotations

import io
import sys

from .native import ffi, lib

_HEADERS = 1024  # more than `getsizeof` counts beside the buffer


def prepare(data: io.BytesIO, size: int) -> None:
    """`data` is about to grow to `size`. This maps that in, as far as it has spare room."""
    with data.getbuffer() as view, ffi.from_buffer(view) as start:
        if (missing := min(size, sys.getsizeof(data) - _HEADERS) - len(view)) > 0:
            lib.ac_populate(start + len(view), missing)
