"""What makes the kernel quicker with hundreds of megabytes of output."""

from __future__ import annotations

import io
import os
import sys

from . import fds
from .native import ffi, lib

HUGE = 32 * 2**20  # From this size on, malloc gives a buffer a mapping of its own.


def read(pipe: int, size: int) -> bytes:
    """As `os.read`, but the writer can go on meanwhile.

    A pipe is locked while a read copies from it. So its pages are first moved, which copies
    nothing, to a pipe that is gone again before any spawn could want its descriptors.
    """
    number = ffi.new("int *")
    with fds.lock:
        if (moved := lib.ac_move_aside(pipe, size, number)) <= 0:
            return os.read(pipe, size)
        with fds.Fd(number[0], precious=True) as aside:
            chunk = b""
            while len(chunk) < moved:  # If the writer set O_DIRECT, each read gives one packet.
                chunk += os.read(aside.number, moved)
            return chunk


def prefer_huge_pages(data: io.BytesIO) -> None:
    """It holds as the buffer grows, which then takes a quarter of the page faults."""
    with data.getbuffer() as view, ffi.from_buffer(view) as start:
        # Its spare room too: realloc has to copy a mapping whose parts differ.
        lib.ac_prefer_huge_pages(start, sys.getsizeof(data))
