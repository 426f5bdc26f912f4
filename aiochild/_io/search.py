"""Looks for a literal or a pattern in output as it comes, in steps that keep the loop running."""

from __future__ import annotations

import codecs
import itertools
import math
import re
import time
from typing import Any, TypeAlias

from .._loops.reactor import Reactor

Pattern: TypeAlias = str | bytes | re.Pattern[str] | re.Pattern[bytes]

REACH = 8 * 1024  # how far before the newest piece a pattern's match may begin
_CONTEXT = 256  # what a look-behind can see before that
_SLOW = 0.02  # seconds of CPU time for one search
_STARTS_AT_A_TIME = 64


class SearchTooSlow(Exception):
    """A search has passed its deadline."""


def check_pattern(pattern: object) -> tuple[re.Pattern[Any], int]:
    """The compiled pattern, and how far back its match can begin, in bytes or in characters."""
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
    """Searches a window on the latest output, so that its time is linear in the output's size.

    Nothing can interrupt `re`, and a pattern such as `(\\w+)!` takes time with the square of a long
    word. So a window is small, and once a search has been slow, the next ones try a few starting
    points at a time.
    """

    def __init__(self, loop: Reactor, pattern: object, encoding: str = "utf-8") -> None:
        self.pattern, self.reach = check_pattern(pattern)
        self.is_literal = self.pattern is not pattern
        self.deadline = math.inf  # by `time.monotonic`. A slow search then gives up.
        self.searched_from = 0  # where the latest search began, in the whole of the output
        self._loop = loop
        self._window = self.pattern.pattern[:0]
        self._passed = 0  # characters, or bytes, that have left the window
        self._is_slow = False
        self._decoder = None
        if isinstance(self._window, str):
            is_utf_8 = codecs.lookup(encoding).name == "utf-8"
            errors = "surrogateescape" if is_utf_8 else "replace"  # so that neither can fail
            self._decoder = codecs.getincrementaldecoder(encoding)(errors)

    async def feed(self, chunk: bytes) -> bool:
        """Returns whether there is now a match."""
        step = max(len(chunk), 1) if self.is_literal else REACH
        for at in range(0, max(len(chunk), 1), step):
            piece = chunk[at : at + step]
            excess = max(0, len(self._window) - self.reach - _CONTEXT)
            start = max(0, len(self._window) - excess - self.reach)
            self._passed += excess
            self.searched_from = self._passed + start
            self._window = self._window[excess:] + (
                piece if self._decoder is None else self._decoder.decode(piece)
            )
            if await self.find(self._window, start):
                return True
        return False

    async def find(self, string: Any, start: int) -> re.Match[Any] | None:
        """As `pattern.search`, for a string of any length."""
        await self._loop.share()
        is_short = len(string) - start <= 3 * REACH
        if self.is_literal or (is_short and not self._is_slow):
            began = time.thread_time()
            match = self.pattern.search(string, start)
            self._is_slow = time.thread_time() - began > _SLOW
            return match
        starts = range(start, len(string) + 1)
        for first in range(0, len(starts), _STARTS_AT_A_TIME):
            some = starts[first : first + _STARTS_AT_A_TIME]
            for match in filter(None, map(self.pattern.match, itertools.repeat(string), some)):
                return match
            if time.monotonic() > self.deadline:
                raise SearchTooSlow
            await self._loop.share()
        return None
