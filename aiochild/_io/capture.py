"""The sink that keeps output for a `Result`: all of it, its head, its tail, or both ends."""

from __future__ import annotations

import codecs
import io
import os
import sys
from collections.abc import Callable
from typing import Any, Literal, TypeAlias

from .._kernel import pages
from .pipes import CHUNK
from .sink import Sink

Keep: TypeAlias = Literal["head", "tail", "ends"]

_LONGEST_CHARACTER = 8


class Capture(Sink):
    """Without `keep`, it keeps the head and calls `on_overflow`."""

    omitted = 0  # also by an earlier taker
    is_cut = has_overflowed = False

    # It grows in place, and getvalue() does not copy. What lies past its position is spare.
    _data: io.BytesIO | None = None
    _scout: codecs.IncrementalDecoder | None = None  # has seen all that precedes the tail

    def __init__(self, limit: int | None, keep: Keep | None, encoding: str | None) -> None:
        self.on_overflow: Callable[[], object] | None = None
        self.settings = limit, keep, encoding
        self._limit = self._head = self._trim_at = sys.maxsize if limit is None else limit
        if keep is not None and keep != "head":
            self._head = 0 if keep == "tail" else self._limit // 2
            # The tail is moved down in steps, or every chunk would move all of it.
            tail = self._limit - self._head
            self._trim_at += max(tail // 4, min(tail, 16 * CHUNK), CHUNK)

    def write(self, chunk: bytes) -> None:
        if (data := self._data) is None:
            data = self._data = io.BytesIO()
        try:
            data.write(chunk)
        except MemoryError:
            self._lose_all()
            raise
        if data.tell() > self._trim_at:
            self._trim(data)

    def read_from(self, fd: int, most: int) -> int:
        """Spares bulk output a copy, and returns its size. Follow it with an empty `write`."""
        data = self._data = self._data or io.BytesIO()
        at = data.tell()
        end = at + most
        try:
            if data.seek(0, io.SEEK_END) < end:
                pages.prepare(data, end)
                data.seek(end - 1)
                data.write(b"\0")
            with data.getbuffer() as view, view[at:end] as room:
                at += (size := os.readv(fd, [room]))
            return size
        except MemoryError:
            self._lose_all()
            raise
        finally:
            if self._data is data:
                data.seek(at)

    def decode_as(self, encoding: str | None) -> None:
        limit, keep, before = self.settings
        self.settings = limit, keep, encoding
        if codecs.lookup(encoding or "utf-8").name != codecs.lookup(before or "utf-8").name:
            self._scout = None

    def _lose_all(self) -> None:
        """A BytesIO that could not grow has lost what it held."""
        self._data, self.omitted = None, self.omitted + 1

    def _trim(self, data: io.BytesIO) -> None:
        head, limit, size = self._head, self._limit, data.tell()
        excess = size - limit
        if head < limit:
            with data.getbuffer() as view:
                self._scan(view[head if self.omitted else 0 : head + excess].toreadonly())
                view[head:limit] = view[head + excess : size]
        data.seek(limit)
        self.omitted, self.is_cut = self.omitted + excess, True
        self.has_overflowed = self.settings[1] is None
        if self.has_overflowed and self.on_overflow is not None:
            self.on_overflow()

    def _scan(self, passed: memoryview) -> None:
        """Follows the text, to know where the tail's first whole character begins."""
        with passed:
            encoding = self.settings[2] or "utf-8"  # A later call may ask for text.
            if self._scout is None:
                self._scout = codecs.getincrementaldecoder(encoding)("replace")
            if len(passed) > 3 and codecs.lookup(encoding).name == "utf-8":
                self._scout.reset()  # Only its last bytes can matter.
                self._scout.decode(bytes(passed[-3:]))
            else:
                self._scout.decode(bytes(passed))

    def kept(self) -> bytes:
        if (data := self._data) is None:
            return b""
        if data.tell() > self._limit:
            self._trim(data)
        data.truncate()
        return data.getvalue()

    def marked(self, *keeps: Keep) -> bytes:
        """What is kept, with a line at the cut if `keep` is one of these."""
        kept = self.kept()
        if not self.omitted or self.settings[1] not in keeps:
            return kept
        return b"".join((kept[: self._head], gap(self.omitted).encode(), kept[self._head :]))

    def value(self, errors: str) -> Any:
        """Bytes, or text in which no cut splits a character."""
        if (encoding := self.settings[2]) is None:
            return b"" if self._data is None else self.marked("ends")
        try:
            return self._text(encoding, errors)
        except UnicodeError:  # Piece by piece, UTF-16 and UTF-32 insist on a BOM.
            if errors != "replace" or self._data is None:
                raise
            return self._data.getvalue()[: self._data.tell()].decode(encoding, errors)

    def _text(self, encoding: str, errors: str) -> str:
        kept, keep = self.kept(), self.settings[1]
        if not self.omitted:
            return kept.decode(encoding, errors)
        decoder = codecs.getincrementaldecoder(encoding)(errors)
        head = decoder.decode(kept[: self._head])
        omitted, tail = self.omitted + len(decoder.getstate()[0]), kept[self._head :]
        if self._scout is not None:
            skipped, state = _skip_split_character(self._scout, tail)
            omitted, tail = omitted + skipped, tail[skipped:]
            decoder.setstate((b"", state))
        else:
            decoder.reset()
        return head + (gap(omitted) if keep == "ends" else "") + decoder.decode(tail, final=True)


def gap(omitted: int) -> str:
    return f"\n[... {omitted} bytes omitted ...]\n"


def _skip_split_character(scout: codecs.IncrementalDecoder, tail: bytes) -> tuple[int, int]:
    """How many bytes finish the character that `scout` is in, and its state after them."""
    pending, state = before = scout.getstate()
    skipped, scout.errors = 0, "strict"
    while pending and skipped < min(len(tail), _LONGEST_CHARACTER):
        scout.setstate((pending, state))
        skipped += 1
        try:
            scout.decode(tail[skipped - 1 : skipped])
            pending, state = scout.getstate()
        except UnicodeDecodeError as error:  # It was no character, and the next may have begun.
            pending = error.object[error.end :]
            if len(pending) <= skipped:
                skipped, pending = skipped - len(pending), b""
    scout.errors = "replace"
    scout.setstate(before)
    return skipped, state
