"""What a `Result` keeps of a stream: all of it, its head, its tail, or both ends."""

from __future__ import annotations

import codecs
import sys
from typing import Literal, TypeAlias

from .buffer import Buffer, marker
from .pipes import CHUNK

Keep: TypeAlias = Literal["head", "tail", "ends"]


class Capture:
    """Holds a buffer to `limit` bytes, and makes the result's bytes or text of it.

    With no `keep` it keeps the head, and a cut counts as an overflow.
    """

    def __init__(self, buffer: Buffer, limit: int | None, keep: Keep | None) -> None:
        self.limit = sys.maxsize if limit is None else limit
        self.keep = keep
        self.has_cut = False
        self._buffer = buffer
        self._head = {"tail": 0, "ends": self.limit // 2}.get(keep or "head", self.limit)
        # A cut moves the whole tail down, so some excess is left to gather between cuts.
        tail = self.limit - self._head
        self._slack = max(tail // 4, min(tail, 16 * CHUNK), CHUNK) if tail else 0
        self._encoding: str | None = None
        self._decoder: codecs.IncrementalDecoder | None = None  # has read up to the tail

    @property
    def has_overflowed(self) -> bool:
        return self.has_cut and self.keep is None

    def decode_as(self, encoding: str | None) -> None:
        """`None` gives bytes."""
        if encoding != self._encoding:
            self._encoding, self._decoder = encoding, None

    def after_write(self) -> None:
        if len(self._buffer) > self.limit + self._slack:
            self.cut()

    def cut(self) -> None:
        """Drops whatever is past the limit."""
        if (excess := len(self._buffer) - self.limit) <= 0:
            return
        if self._encoding is not None and self._head < self.limit:
            # In many encodings, only what comes before tells where a character begins.
            start = 0 if self._decoder is None else self._head
            self._decoder = self._decoder or _decoder(self._encoding, "replace")
            try:
                self._decoder.decode(self._buffer.peek(start, self._head + excess))
            except UnicodeError:  # UTF-16 or UTF-32 with no BOM, which `value` reports
                self._decoder = None
        self._buffer.drop(self._head, excess)
        self.has_cut = True

    def value(self, errors: str) -> bytes | str:
        """What is kept. In text, no cut splits a character."""
        self.cut()
        buffer, encoding = self._buffer, self._encoding
        head, omitted = buffer.peek(0, buffer.readable), buffer.omitted
        if not omitted:
            return head if encoding is None else head.decode(encoding, errors)
        tail = buffer.peek(len(head), len(buffer))
        if encoding is None:
            return head + (marker(omitted).encode() if self.keep == "ends" else b"") + tail
        try:
            return self._text_around_gap(head, tail, _decoder(encoding, errors))
        except UnicodeError:
            if errors != "replace":
                raise
            return (head + tail).decode(encoding, errors)  # Only a whole text may lack its BOM.

    def _text_around_gap(self, head: bytes, tail: bytes, decoder: codecs.IncrementalDecoder) -> str:
        text = decoder.decode(head)
        unfinished, mode = decoder.getstate()
        skipped = 0
        if self._decoder is not None:
            skipped, mode = _rest_of_character(self._decoder, tail)
        if self.keep == "ends":
            text += marker(len(unfinished) + self._buffer.omitted + skipped)
        decoder.setstate((b"", mode))
        return text + decoder.decode(tail[skipped:], final=True)


def _decoder(encoding: str, errors: str) -> codecs.IncrementalDecoder:
    return codecs.getincrementaldecoder(encoding)(errors)


def _rest_of_character(decoder: codecs.IncrementalDecoder, tail: bytes) -> tuple[int, int]:
    """How many bytes of `tail` finish the character that `decoder` is in, and its mode then."""
    before = pending, mode = decoder.getstate()
    size = 0
    while pending and size < len(tail):
        size += 1
        if "\ufffd" in decoder.decode(tail[size - 1 : size]):  # They were no character together.
            size, mode = 0, before[1]
            break
        pending, mode = decoder.getstate()
    decoder.setstate(before)  # More output may come, after a cancelled `collect`.
    return size, mode
