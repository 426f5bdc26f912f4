"""Looks for a literal or a pattern in output as it comes, in time linear in its size."""

from __future__ import annotations

import codecs
import re
from collections.abc import Callable
from typing import Any, TypeAlias

from .sink import Sink

Pattern: TypeAlias = str | bytes | re.Pattern[str] | re.Pattern[bytes]

REACH = 8 * 1024  # how far before the newest chunk a pattern's match may begin
_CONTEXT = 256  # what a look-behind can see before that


def check_pattern(pattern: object) -> tuple[re.Pattern[Any], int]:
    """It compiled, and how far back its match can begin, in bytes or in characters."""
    if isinstance(pattern, re.Pattern):
        return pattern, REACH
    if not isinstance(pattern, (str, bytes, bytearray)):
        kind = type(pattern).__name__
        raise TypeError(f"pattern must be str, bytes or a compiled pattern, not {kind}")
    if not pattern:
        raise ValueError("pattern is empty")
    literal: Any = pattern if isinstance(pattern, str) else bytes(pattern)
    size = len(pattern.encode(errors="surrogatepass") if isinstance(pattern, str) else pattern)
    return re.compile(re.escape(literal)), size - 1


class Search:
    """It keeps only a window on the latest output."""

    def __init__(self, pattern: object, encoding: str = "utf-8") -> None:
        self.pattern, self.reach = check_pattern(pattern)
        self._window = self.pattern.pattern[:0]
        self._decoder = None
        if isinstance(self._window, str):
            is_utf_8 = codecs.lookup(encoding).name == "utf-8"
            errors = "surrogateescape" if is_utf_8 else "replace"  # so that neither can fail
            self._decoder = codecs.getincrementaldecoder(encoding)(errors)
        self.passed = 0  # characters, or bytes, that have left the window

    def feed(self, chunk: bytes | bytearray) -> re.Match[Any] | None:
        """The match is in the window, so its place in the whole is `passed` further on."""
        piece = bytes(chunk) if self._decoder is None else self._decoder.decode(chunk)
        excess = max(0, len(self._window) - self.reach - _CONTEXT)
        self.passed += excess
        start = max(0, len(self._window) - excess - self.reach)
        self._window = self._window[excess:] + piece
        return self.pattern.search(self._window, start)


class SearchSink(Sink):
    """Calls back at the first match, unless it is spent by then."""

    def __init__(self, search: Search, on_match: Callable[[], object]) -> None:
        self._search = search
        self._on_match = on_match

    def write(self, chunk: bytes) -> None:
        if not self.is_spent and self._search.feed(chunk):
            self.is_spent = True
            self._on_match()
