"""Checks of plain arguments. Each returns the value in the form that we keep."""

from __future__ import annotations

import math
import operator
import os
import signal
import sys
from typing import Any

FS_ENCODING = sys.getfilesystemencoding()
INT_MAX = 2**31 - 1


def seconds(name: str, value: object) -> float:
    if isinstance(value, bool) or not isinstance(value, (int, float)):
        raise TypeError(f"{name} must be a number of seconds, not {type(value).__name__}")
    if math.isnan(value) or value < 0:
        raise ValueError(f"{name} must be zero or more seconds, not {value!r}")
    return value


def optional_seconds(name: str, value: object) -> float | None:
    return None if value is None else seconds(name, value)


def timeout(name: str, value: object) -> float | None:
    """As `optional_seconds`, but a time that has already passed means zero."""
    if isinstance(value, (int, float)) and value < 0:
        return 0.0
    return optional_seconds(name, value)


def integer(name: str, value: Any, lowest: int, highest: int = sys.maxsize) -> int:
    if isinstance(value, bool) or not hasattr(value, "__index__"):
        raise TypeError(f"{name} must be an integer, not {type(value).__name__}")
    number = operator.index(value)
    if not lowest <= number <= highest:
        allowed = f"at least {lowest}" if highest == sys.maxsize else f"from {lowest} to {highest}"
        raise ValueError(f"{name} must be {allowed}, not {number}")
    return number


def flag(name: str, value: object) -> bool:
    if not isinstance(value, int):
        raise TypeError(f"{name} must be True or False, not {type(value).__name__}")
    return bool(value)


def signal_number(name: str, value: object, lowest: int = 1) -> int:
    number = integer(name, value, lowest, signal.NSIG - 1)
    try:
        return signal.Signals(number)
    except ValueError:
        return number


def c_string(name: str, value: Any) -> bytes:
    """The bytes that the kernel gets. Errors leave the value out: it may be a secret."""
    try:
        encoded = os.fsencode(value)
    except TypeError:
        raise TypeError(
            f"{name} must be str, bytes or a path, not {type(value).__name__}"
        ) from None
    except UnicodeEncodeError:
        raise ValueError(f"{name} has a character that {FS_ENCODING} cannot encode") from None
    if b"\0" in encoded:
        raise ValueError(f"{name} contains a null byte (NUL)")
    return encoded


def descriptor(name: str, value: Any) -> int:
    return integer(name, value.fileno() if hasattr(value, "fileno") else value, 0, INT_MAX - 1)
