"""Reads the input of `batch`, as whatever editor or system saved it."""

from __future__ import annotations

import codecs
import json
import os
import select
from collections.abc import Iterator
from contextlib import contextmanager
from itertools import chain
from typing import NamedTuple

from . import shell_lines
from .exits import Failure

_LONGEST = 32 * os.sysconf("SC_PAGE_SIZE") - 1  # the kernel's MAX_ARG_STRLEN, less the NUL
_MARK = codecs.BOM_UTF8  # Files that were joined have one on a later line too.
_DOS_END = b"\x1a"
_NUL = "a NUL byte: this is a binary file, a list that needs -0, or UTF-16 without a BOM"


class Entry(NamedTuple):
    line: int
    text: bytes  # Bytes reach the job as they are, whatever our locale.


class _BadLine(Exception):
    """Its arguments are the number and the cause."""


def commands(path: str | None) -> list[Entry]:
    """Lines of shell. All are read, so that a bad one is found before any job has run."""
    with _opened(path) as chunks:
        trimmed = [Entry(number, shell_lines.trim(text)) for number, text in _lines(chunks)]
        entries = _fitting([entry for entry in trimmed if shell_lines.is_command(entry.text)])
        if fault := shell_lines.first_fault([entry.text for entry in trimmed]):
            raise _BadLine(*fault)
        return entries


def arguments(path: str | None) -> list[Entry]:
    """Lines that are taken as they are."""
    with _opened(path) as chunks:
        entries = [Entry(n, text.removeprefix(_MARK).rstrip(b"\r")) for n, text in _lines(chunks)]
        # `rm -r ./{}` must not run for a blank line.
        return _fitting([entry for entry in entries if entry.text.strip()])


def nul_separated(path: str | None, *, are_commands: bool = False) -> list[Entry]:
    with _opened(path) as chunks:
        entries = _split(b"".join(chunks).removeprefix(_MARK), b"\0")
        if entries[-1].text in (b"\n", b"\r\n"):  # An editor ended the file with it.
            entries.pop()
        entries = _fitting([entry for entry in entries if entry.text])
        for number, text in entries if are_commands else ():
            if cause := shell_lines.not_whole(text, "between two NULs"):
                raise _BadLine(number, cause)
        return entries


@contextmanager
def _opened(path: str | None) -> Iterator[Iterator[bytes]]:
    is_stdin = path is None or path == "-"
    name = "stdin" if is_stdin else path
    try:
        with open(0 if is_stdin else str(path), "rb", buffering=0, closefd=not is_stdin) as file:
            yield _chunks(file.fileno())
    except OSError as error:
        raise Failure(f"cannot read {name}: {error.strerror}") from None
    except _BadLine as error:
        number, cause = error.args
        raise Failure(f"{name}, line {number}: {cause}") from None


def _chunks(fd: int) -> Iterator[bytes]:
    while True:
        try:
            if not (chunk := os.read(fd, 1 << 16)):
                return
            yield chunk
        except BlockingIOError:
            select.select([fd], [], [])


def _text(chunks: Iterator[bytes]) -> bytes:
    """As UTF-8, in which stray bytes stay what they were. A binary file may have no end."""
    head = b""
    while len(head) < 4 and (chunk := next(chunks, b"")):
        head += chunk
    encoding = json.detect_encoding(head)
    if encoding.endswith(("-le", "-be")):  # A guess, which `find . -print0` would fit too.
        raise _BadLine(1, _NUL)
    data = bytearray()
    try:
        for text in codecs.iterdecode(chain([head], chunks), encoding, "surrogateescape"):
            before, nul, _ = text.partition("\0")
            data += before.encode(errors="surrogateescape")
            if nul:
                raise _BadLine(data.count(b"\n") + 1, _NUL)
    except UnicodeDecodeError as error:
        data += error.object[: error.start].decode(error.encoding, "replace").encode()
        cause = f"not valid {encoding.upper()} ({error.reason})"
        raise _BadLine(data.count(b"\n") + 1, cause) from None
    return bytes(data).removesuffix(_DOS_END)


def _lines(chunks: Iterator[bytes]) -> list[Entry]:
    data = _text(chunks)
    return _split(data if b"\n" in data.rstrip() else data.replace(b"\r", b"\n"), b"\n")


def _split(data: bytes, separator: bytes) -> list[Entry]:
    return [Entry(*pair) for pair in enumerate(data.split(separator), 1)]


def _fitting(entries: list[Entry]) -> list[Entry]:
    for number, text in entries:
        if len(text) > _LONGEST:
            sizes = f"{len(text)} bytes; the most is {_LONGEST}"
            raise _BadLine(number, f"too long for the kernel ({sizes})")
    return entries
