"""The one place where a stream's output waits for its reader."""

from __future__ import annotations

import io
import re

from .pipes import CHUNK


def marker(omitted: int) -> str:
    """The line that stands for output that was dropped."""
    return f"\n[... {omitted} bytes omitted ...]\n"


class Buffer:
    """Bytes in the order that the child wrote them, with at most one gap where some were dropped.

    Readers consume from the front, and see only what precedes the gap until `show_gap` puts a
    marker in its place. Offsets count from the first byte that has not been consumed.
    """

    def __init__(self) -> None:
        self.consumed = 0  # in all. Adding to it is the quick way to `skip` a line.
        self.omitted = 0  # the size of the gap
        self.has_lost = False  # There is a gap, or there was one.
        # It changes with all but `write`, so a reader can tell if lines that it found still stand.
        self.revision = 0
        # A BytesIO grows in place, and hands over all that it holds without a copy.
        self._file = io.BytesIO()
        # These are in the terms of `consumed`, so that consuming need not change them.
        self._file_begins = self._file_ends = 0
        self._gap_begins = 0
        self._shown_until = 0  # the end of the line that follows the latest marker
        self._skips_lf = False

    def __len__(self) -> int:
        return self._file_ends - self.consumed

    @property
    def readable(self) -> int:
        """How many bytes precede the gap, or the end if there is no gap."""
        return self._gap_begins - self.consumed if self.omitted else len(self)

    def write(self, chunk: bytes) -> bytes:
        """Returns what it added, which lacks a line feed that `skip_lf` was waiting for."""
        if self._skips_lf:
            chunk, self._skips_lf = chunk.removeprefix(b"\n"), False
        try:
            if self.consumed - self._file_begins >= len(self):  # It is mostly consumed bytes.
                self._hold(self.peek(0, len(self)) + chunk)
            else:
                self._file_ends += self._file.write(chunk)
        except MemoryError:  # A BytesIO that could not grow has lost what it held.
            self._hold(b"")
            self.omitted, self.has_lost = 0, True
            raise
        return chunk

    def _hold(self, data: bytes) -> None:
        self._file, self._file_begins = io.BytesIO(data), self.consumed
        self._file_ends = self.consumed + self._file.seek(len(data))

    # ---- Reading

    def peek(self, start: int, end: int) -> bytes:
        first = self.consumed - self._file_begins
        if first + start == 0 and end >= len(self):
            return self._file.getvalue()
        with self._file.getbuffer() as view:
            return view[first + start : first + end].tobytes()

    def find(self, needle: bytes | bytearray, start: int, end: int) -> int:
        """As `bytes.find`, in what is readable."""
        first, end = self.consumed - self._file_begins, min(end, self.readable)
        with self._file.getbuffer() as view:
            match = re.compile(re.escape(bytes(needle))).search(view, first + start, first + end)
            found, match = -1 if match is None else match.start() - first, None
        return found

    def skip(self, size: int) -> None:
        self.consumed += size
        self.revision += 1
        if not len(self):
            self._hold(b"")

    def take(self, size: int) -> bytes:
        data = self.peek(0, min(size, self.readable))
        self.skip(len(data))
        return data

    def skip_lf(self) -> None:
        """Consumes the next byte if it is a line feed, even if it has yet to come."""
        if self.readable and self.peek(0, 1) == b"\n":
            self.skip(1)
        self._skips_lf = not len(self) and not self.omitted

    # ---- The gap

    def drop(self, start: int, size: int) -> None:
        """Makes a gap of these bytes, which takes the place of an earlier one and counts it."""
        at, end = self.consumed - self._file_begins + start, self._file.tell()
        with self._file.getbuffer() as view:
            view[at : end - size] = view[at + size : end]
        self._file.truncate(self._file.seek(end - size))
        self._file_ends -= size
        self._gap_begins = self.consumed + start
        self.omitted += size
        self.has_lost = True
        self.revision += 1

    def drop_oldest(self, keep: int) -> None:
        """Drops all but about the newest `keep` bytes, up to the end of a line if one is near.

        A marker that has been shown stays, and so does the line after it. A reader that falls
        behind at every line therefore gets output, and not only markers.
        """
        start = self.readable if self.omitted else max(0, self._shown_until - self.consumed)
        if (end := len(self) - keep) > start:
            self.drop(start, self._line_end(end) - start)

    def show_gap(self) -> bool:
        """Puts the marker in the gap's place. Returns False if there is no gap."""
        if not self.omitted:
            return False
        at, line = self.readable, marker(self.omitted).encode()
        self._shown_until = self.consumed + len(line) + self._line_end(at)
        self._hold(b"".join((self.peek(0, at), line, self.peek(at, len(self)))))
        self.omitted = 0
        self.revision += 1
        return True

    def _line_end(self, start: int) -> int:
        ahead = self.peek(start, start + CHUNK)
        return start + (ahead.find(b"\n") + 1 or len(ahead))
