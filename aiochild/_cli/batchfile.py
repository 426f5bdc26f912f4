"""Reads the input of `batch`: all of it, so that a bad line is found before any job has run.

Batch files are a stored format. docs/command-line.md lists the forms that must go on working.
"""

from __future__ import annotations

import codecs
import os
import re
import select
from typing import NamedTuple

from . import shell_lines
from .exits import Failure

MOST_BYTES = 256 << 20
MOST_LINES = 10_000_000
_LONGEST_LINE = 32 * os.sysconf("SC_PAGE_SIZE") - 1  # the kernel's MAX_ARG_STRLEN, less the NUL

# A file that begins with one of these marks has named its encoding. Any other is left as bytes.
_ENCODING_BY_MARK = {
    codecs.BOM_UTF32_LE: "UTF-32",  # It begins with UTF-16's mark, so it comes first.
    codecs.BOM_UTF32_BE: "UTF-32",
    codecs.BOM_UTF16_LE: "UTF-16",
    codecs.BOM_UTF16_BE: "UTF-16",
}
_DOS_END = b"\x1a"
# Indentation, the no-break spaces of a web page, and the marks of files that were joined.
_MARGIN = re.compile(rb"\A(?:\s|\xc2\xa0|\xef\xbb\xbf)+")
_CONTROL = re.compile(rb"[\x01-\x08\x0e-\x1a\x1c-\x1f]")


class Entry(NamedTuple):
    """One job's shell command or argument."""

    line: int
    text: bytes  # Bytes reach the job as they are, whatever our locale.


class _BadLine(Exception):
    """Its arguments are the line's number and the cause."""


def load(path: str | None, *, are_commands: bool = True, nul: bool = False) -> list[Entry]:
    """The entries of a file, or of stdin for None or "-". Raises `Failure` for a bad input.

    Without `are_commands` they are arguments. With `nul`, a NUL ends each in place of a newline.
    """
    file = 0 if path is None or path == "-" else path
    name = "stdin" if file == 0 else file
    try:
        data = _read(file, ends=b"\0" if nul else b"\n\r")
        if nul:
            return _between_nuls(data, are_commands)
        return _commands(_lines(data)) if are_commands else _arguments(_lines(data))
    except OSError as error:
        raise Failure(f"cannot read {name}: {error.strerror}") from None
    except _BadLine as error:
        number, cause = error.args
        raise Failure(f"{name}, line {number}: {cause}") from None


def _read(file: str | int, ends: bytes) -> bytes:
    """Stops at the limits, since the input may have no end. Each of `ends` can end a line."""
    data, counts = bytearray(), dict.fromkeys(ends, 0)
    with open(file, "rb", buffering=0, closefd=file != 0) as stream:
        while (chunk := stream.read(1 << 16)) != b"":
            if chunk is None:  # Somebody else made our stdin non-blocking.
                select.select([stream], [], [])
                continue
            data += chunk
            counts = {end: count + chunk.count(end) for end, count in counts.items()}
            if (lines := max(counts.values())) > MOST_LINES or len(data) > MOST_BYTES:
                limit = f"{MOST_LINES:,} lines and {MOST_BYTES >> 20} MiB"
                cause = f"the input is too large: one batch takes at most {limit}"
                raise _BadLine(min(lines, MOST_LINES) + 1, cause)
    return bytes(data)


def _lines(data: bytes) -> list[Entry]:
    data = _as_utf8(data).removesuffix(_DOS_END)
    if (nul := data.find(b"\0")) >= 0:
        cause = "a NUL byte: this is a binary file, a list that needs -0, or UTF-16 without a BOM"
        raise _BadLine(data.count(b"\n", 0, nul) + 1, cause)
    if b"\n" not in data.rstrip():  # Beside LF line ends, a CR is part of its line.
        data = data.replace(b"\r", b"\n")
    return _split(data, b"\n")


def _as_utf8(data: bytes) -> bytes:
    for mark, encoding in _ENCODING_BY_MARK.items():
        if data.startswith(mark):
            try:
                return data.decode(encoding).encode()
            except UnicodeDecodeError as error:
                number = data[: error.start].decode(encoding, "replace").count("\n") + 1
                raise _BadLine(number, f"not valid {encoding} ({error.reason})") from None
    return data


def _split(data: bytes, separator: bytes) -> list[Entry]:
    return [Entry(*pair) for pair in enumerate(data.split(separator), 1)]


def _commands(lines: list[Entry]) -> list[Entry]:
    lines = [Entry(number, trimmed) for number, text in lines if (trimmed := _trim(text))]
    for number, text in lines:
        if _CONTROL.search(text) and text.decode(errors="ignore").encode() != text:
            raise _BadLine(number, "bytes that are not text: this is a binary file")
    commands = _check_lengths([line for line in lines if not line.text.startswith(b"#")])
    if fault := shell_lines.first_fault(lines, multiline=False):
        raise _BadLine(*fault)
    return commands


def _trim(line: bytes) -> bytes:
    line = _MARGIN.sub(b"", line).rstrip(b"\r")
    command = line.rstrip()
    keeps_a_space = shell_lines.ends_in_escape(command)  # as in `touch a\ `
    return line[: len(command) + keeps_a_space]


def _arguments(lines: list[Entry]) -> list[Entry]:
    # Files that were joined have a mark on a later line too.
    lines = [Entry(n, text.removeprefix(codecs.BOM_UTF8).rstrip(b"\r")) for n, text in lines]
    # `rm -r ./{}` must not run for a blank line.
    return _check_lengths([line for line in lines if line.text.strip()])


def _between_nuls(data: bytes, are_commands: bool) -> list[Entry]:
    entries = _split(data.removeprefix(codecs.BOM_UTF8), b"\0")
    if entries[-1].text in (b"\n", b"\r\n"):  # An editor ended the file with it.
        entries.pop()
    entries = _check_lengths([entry for entry in entries if entry.text])
    if are_commands and (fault := shell_lines.first_fault(entries, multiline=True)):
        raise _BadLine(*fault)
    return entries


def _check_lengths(entries: list[Entry]) -> list[Entry]:
    for number, text in entries:
        if len(text) > _LONGEST_LINE:
            sizes = f"{len(text)} bytes; the most is {_LONGEST_LINE}"
            raise _BadLine(number, f"too long for the kernel ({sizes})")
    return entries
