"""Whole reads and writes, on descriptors that block."""

from __future__ import annotations

import os

SIZE_BYTES = 8  # of the size that goes ahead of the server's first report


def read_exactly(fd: int, size: int) -> bytearray:
    data = bytearray(size)
    rest = memoryview(data)
    while rest:
        if not (count := os.readv(fd, [rest])):
            raise EOFError
        rest = rest[count:]
    return data


def write_all(fd: int, data: bytes | memoryview) -> None:
    rest = memoryview(data)
    while rest:
        rest = rest[os.write(fd, rest) :]
