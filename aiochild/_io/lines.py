"""Cuts output into what its reader asked for: text or bytes, in chunks or in lines."""

from __future__ import annotations

import codecs
import re
from operator import add
from typing import Any

MAX_LINE = 64 * 2**20


class LineTooLong(Exception):
    """A line passed the splitter's limit. Each user of the splitter has its own error for that."""


class LineSplitter:
    """Any one character of `ends` ends a line, and CR LF counts once if both do.

    Take the lines from the end of `ready`, and feed it only when that is empty.
    """

    def __init__(self, ends: str, *, text: bool, keepends: bool = False, most: int) -> None:
        self.ready: list[Any] = []
        self._keepends, self._most = keepends, most

        def own(string: str) -> Any:
            return string if text else string.encode("utf-8", "surrogateescape")

        self._nothing, self._cr, self._lf = own(""), own("\r"), own("\n")
        self._pairs = "\r" in ends and "\n" in ends
        marks = [own(mark) for mark in ["\r\n"] * self._pairs + [*dict.fromkeys(ends)]]
        self._only = marks[0] if len(marks) == 1 else None
        self._pattern = re.compile(own("(%s)") % own("|").join(map(re.escape, marks)))
        self._overlap = max(map(len, marks)) - 1  # An end of several bytes can itself be cut.
        self._marks: list[Any] = []  # what ended each line that was in `ready`, in that order
        self._partial: list[Any] = []
        self._partial_size = 0
        self.awaits_lf = False  # An LF that comes next belongs to the CR that came last.

    def feed(self, piece: Any) -> None:
        """A piece may be `most` + 1 long. If its first line is too long, nothing changes."""
        if not piece:
            return
        if self.awaits_lf and piece.startswith(self._lf):
            piece = piece[1:]
        held, overlap = self._nothing, self._overlap
        if overlap:
            held = held.join(self._partial[-overlap:])[-overlap:]
        block, waiting = held + piece, self._nothing
        if self._keepends and self._pairs and block.endswith(self._cr):
            block, waiting = block[:-1], self._cr  # Its LF would be part of this line.
        if self._only is None:
            parts = self._pattern.split(block)
            lines, marks = parts[::2], parts[1::2]
        else:
            lines = block.split(self._only)
            marks = [self._only] * (len(lines) - 1)
        earlier = self._partial_size - len(held)
        if earlier + len(lines[0]) > self._most + (0 if marks else overlap):
            raise LineTooLong
        self.awaits_lf = self._pairs and not waiting and block.endswith(self._cr)
        if not marks:
            self._partial += [piece] if piece else []
            self._partial_size += len(piece)
            return
        lines[0] = self._nothing.join(self._partial)[:earlier] + lines[0]
        rest = lines.pop() + waiting
        self._partial, self._partial_size = [rest], len(rest)
        if self._keepends:
            lines = list(map(add, lines, marks))
        self.ready[:], self._marks = reversed(lines), marks[::-1]

    def finish(self) -> None:
        """The stream has ended, so an unterminated line is a line too."""
        if line := self._nothing.join(self._partial):
            if len(line) - (self._pairs and line.endswith(self._cr)) > self._most:
                raise LineTooLong
            self.ready.insert(0, line)
            self._marks.insert(0, self._nothing)
        self._partial, self._partial_size = [], 0

    def sizes(self) -> list[int]:
        """How much of the input each line in `ready` takes up, with its end."""
        sizes = map(len, self.ready)
        return list(sizes if self._keepends else map(add, sizes, map(len, self._marks)))

    def give_back(self) -> Any:
        """Returns all that was fed and not taken, and forgets it."""
        lines = self.ready if self._keepends else list(map(add, self.ready, self._marks))
        rest = self._nothing.join([*reversed(lines), *self._partial])
        self.ready.clear()
        self._partial, self._partial_size = [], 0
        return rest


class Cutter:
    """Decodes a stream's chunks as they come, and splits them into lines if it has `line_ends`.

    Take the pieces from the end of `ready`, and feed it only when that is empty.
    """

    def __init__(self, encoding: str | None, errors: str, line_ends: str | None = None) -> None:
        self.settings = encoding, errors, line_ends
        self.ready: list[Any] = []
        self.bad_end: UnicodeDecodeError | None = None  # The stream ended in mid-character.
        self._decoder = None if encoding is None else codecs.getincrementaldecoder(encoding)(errors)
        self._splitter = None
        if line_ends is not None:
            self._splitter = LineSplitter(line_ends, text=encoding is not None, most=MAX_LINE)
            self.ready = self._splitter.ready

    def feed(self, chunk: bytes) -> None:
        """An empty chunk is the end of the stream. Raises `LineTooLong` or `UnicodeError`."""
        piece = self._decode(chunk)
        if self._splitter is not None:
            self._splitter.feed(piece)
            if not chunk:
                self._splitter.finish()
        elif piece:
            self.ready.append(piece)

    def _decode(self, chunk: bytes) -> Any:
        if self._decoder is None:
            return chunk
        try:
            return self._decoder.decode(chunk, final=not chunk)
        except UnicodeDecodeError as error:
            if chunk:
                raise
            self.bad_end = error.with_traceback(None)  # Why it ended may be the better error.
        self._decoder.reset()
        return "\ufffd"

    def give_back(self, unfed: bytes) -> bytes:
        """The lines that were not taken, as the child wrote them, and then `unfed`."""
        assert self._splitter is not None
        rest, (encoding, errors, _) = self._splitter.give_back(), self.settings
        if self._decoder is not None and encoding is not None:
            rest = rest.encode(encoding, errors) + self._decoder.getstate()[0]
        if self._splitter.awaits_lf and not rest:
            unfed = unfed.removeprefix(b"\n")
        return b"".join([rest, unfed])
