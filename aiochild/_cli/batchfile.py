"""Reads a batch file, as whatever editor or system saved it."""

from __future__ import annotations

import codecs
import os
import re
import select
from typing import NamedTuple

from .exits import Failure

# UTF-32's little-endian mark begins with UTF-16's, so it comes first.
_WIDE_ENCODINGS = {
    codecs.BOM_UTF32_LE: "UTF-32",
    codecs.BOM_UTF32_BE: "UTF-32",
    codecs.BOM_UTF16_LE: "UTF-16",
    codecs.BOM_UTF16_BE: "UTF-16",
}
_LONGEST = 32 * os.sysconf("SC_PAGE_SIZE") - 1  # the kernel's MAX_ARG_STRLEN, less the NUL
_CONTROL = re.compile(rb"[\x01-\x08\x0e-\x1a\x1c-\x1f]")
# Indentation, the no-break spaces of a web page, and the marks of files that were joined.
_MARGIN = re.compile(rb"(?:\s|\xc2\xa0|\xef\xbb\xbf)*")
_DOS_END = b"\x1a"


class Entry(NamedTuple):
    line: int
    script: bytes  # Bytes reach the shell as they are, whatever our locale.


class _BadLine(Exception):
    """Its arguments are the number and the cause."""


def load(path: str | None) -> list[Entry]:
    """All of it, so that a bad line is found before any job has run."""
    is_stdin = path is None or path == "-"
    name = "stdin" if is_stdin else path
    try:
        with open(0 if is_stdin else str(path), "rb", buffering=0, closefd=not is_stdin) as file:
            return _parse(_read(file.fileno()))
    except OSError as error:
        raise Failure(f"cannot read {name}: {error.strerror}") from None
    except _BadLine as error:
        number, cause = error.args
        raise Failure(f"{name}, line {number}: {cause}") from None


def _read(fd: int) -> bytes:
    data = bytearray()
    while True:
        try:
            chunk = os.read(fd, 1 << 16)
        except BlockingIOError:
            select.select([fd], [], [])
            continue
        data += chunk
        # A binary file is refused anyway, and may have no end.
        if not chunk or (b"\0" in chunk and len(data) >= 4 and not _wide_encoding(data)):
            return bytes(data)


def _wide_encoding(data: bytes | bytearray) -> str | None:
    return next((name for mark, name in _WIDE_ENCODINGS.items() if data.startswith(mark)), None)


def _parse(data: bytes) -> list[Entry]:
    if encoding := _wide_encoding(data):
        try:
            data = data.decode(encoding).encode()
        except UnicodeDecodeError as error:
            number = data[: error.start].decode(encoding, "replace").count("\n") + 1
            raise _BadLine(number, f"not valid {encoding} ({error.reason})") from None
    data = data.removesuffix(_DOS_END)
    # Beside LF line ends, a CR within a line is part of its command.
    lines = data.split(b"\n" if b"\n" in data.rstrip() else b"\r")
    entries = []
    for number, line in enumerate(lines, 1):
        if b"\0" in line:
            raise _BadLine(number, "a NUL byte: this is a binary file, or UTF-16 without a BOM")
        if _CONTROL.search(line) and not _is_utf8(line):
            raise _BadLine(number, "bytes that are not text: this is a binary file")
        script = _trim(line)
        if not script or script.startswith(b"#"):
            continue
        if len(script) > _LONGEST:
            cause = f"too long for the kernel ({len(script)} bytes; the most is {_LONGEST})"
            raise _BadLine(number, f"{cause}: put the command in a script")
        if _ends_in_escape(script):
            raise _BadLine(number, "it ends in a backslash, but a command must fit on one line")
        entries.append(Entry(number, script))
    return entries


def _trim(line: bytes) -> bytes:
    margin = _MARGIN.match(line)
    line = line[margin.end() if margin else 0 :].rstrip(b"\r\n")
    script = line.rstrip()
    return line[: len(script) + 1] if _ends_in_escape(script) else script  # an escaped space


def _ends_in_escape(script: bytes) -> bool:
    return (len(script) - len(script.rstrip(b"\\"))) % 2 == 1


def _is_utf8(line: bytes) -> bool:
    return line.decode(errors="ignore").encode() == line
