"""Durations, sizes, counts and signals, as people type and read them."""

from __future__ import annotations

import math
import re
import signal
from argparse import ArgumentTypeError

_NUMBER = r"((?:\d+\.?\d*|\.\d+)(?:e[+-]?\d+)?)"
_DURATION = re.compile(_NUMBER + "(ms|[smhd]?)", re.ASCII)
_SIZE = re.compile(_NUMBER + "(?:([kmgt])i?)?b?", re.ASCII | re.IGNORECASE)
_SIGNAL = re.compile(
    r"(?P<number>[0-9]{1,3})|(?:SIG)?(?P<name>\w+)(?P<offset>(?<=RTMIN)\+\d\d?|(?<=RTMAX)-\d\d?)?"
)
_SECONDS = {"ms": 0.001, "": 1, "s": 1, "m": 60, "h": 3600, "d": 86400}
_PREFIXES = "KMGT"


def duration(text: str) -> float:
    """Seconds. As for GNU timeout, 0 means no limit, which is infinity here."""
    if text in ("inf", "infinity"):
        return math.inf
    if not (match := _DURATION.fullmatch(text)):
        raise ArgumentTypeError(f"{text!r} is not a duration such as 1.5, 500ms, 90s, 2m, 1h or 1d")
    return float(match[1]) * _SECONDS[match[2]] or math.inf


def size(text: str) -> float:
    """Bytes, or infinity for 0."""
    if not (match := _SIZE.fullmatch(text)):
        raise ArgumentTypeError(f"{text!r} is not a size such as 64K, 512M or 1.5G")
    unit: int = 1024 ** (_PREFIXES.index(match[2].upper()) + 1) if match[2] else 1
    return float(match[1]) * unit or math.inf


def count(text: str, least: int = 1) -> int:
    if not re.fullmatch("[0-9]{1,9}", text) or int(text) < least:
        raise ArgumentTypeError(f"{text!r} is not a whole number from {least} up")
    return int(text)


def count_from_zero(text: str) -> int:
    return count(text, 0)


def signal_number(text: str) -> int:
    """A name in any case, with or without SIG, or a number."""
    number = 0
    if match := _SIGNAL.fullmatch(text.upper()):
        named = signal.Signals.__members__.get(f"SIG{match['name']}", 0)
        number = int(match["number"] or named) + int(match["offset"] or 0)
    if number not in signal.valid_signals():
        raise ArgumentTypeError(f"{text!r} is not a signal such as TERM, SIGINT or 9")
    return number


def show_signal(number: int) -> str:
    return signal.Signals(number).name[3:] if number in set(signal.Signals) else str(number)


def show_size(amount: float) -> str:
    for prefix in _PREFIXES:
        amount /= 1024
        if amount < 1024 or prefix == _PREFIXES[-1]:
            break
    return f"{amount:.1f} {prefix}iB"
