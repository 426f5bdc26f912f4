"""Checks of plain arguments. Each returns the value in the form that we keep."""

from __future__ import annotations

import math
import operator
import os
import signal
import sys
from collections.abc import Iterable, Mapping
from typing import Any, TypeAlias

Word: TypeAlias = str | bytes | os.PathLike[str] | os.PathLike[bytes]

FS_ENCODING = sys.getfilesystemencoding()
FS_ERRORS = sys.getfilesystemencodeerrors()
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
    return 0.0 if isinstance(value, (int, float)) and value < 0 else optional_seconds(name, value)


def integer(name: str, value: Any, lowest: int, highest: int = sys.maxsize) -> int:
    if isinstance(value, bool) or not hasattr(value, "__index__"):
        raise TypeError(f"{name} must be an integer, not {type(value).__name__}")
    number = operator.index(value)
    if not lowest <= number <= highest:
        is_open_ended = highest == sys.maxsize and number < lowest
        allowed = f"at least {lowest}" if is_open_ended else f"from {lowest} to {highest}"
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
    if hasattr(value, "fileno"):
        try:
            value = value.fileno()
        except (OSError, ValueError) as error:
            raise ValueError(f"{name} is closed, or has no descriptor: {error}") from None
        if value == -1:
            raise ValueError(f"{name} is closed")
    return integer(name, value, 0, INT_MAX - 1)


def function(name: str, value: Any) -> Any:
    if value is not None and not callable(value):
        raise TypeError(f"{name} must be a function, not {type(value).__name__}")
    return value


def line_ends(name: str, value: object) -> str:
    if not isinstance(value, str):
        raise TypeError(f"{name} must be a str, not {type(value).__name__}")
    if not value:
        raise ValueError(f"{name} is empty: it needs the characters that end a line")
    return value


def choice(name: str, value: Any, *choices: object) -> Any:
    if value not in choices:
        *others, last = map(repr, choices)
        raise ValueError(f"{name} must be {', '.join(others)} or {last}, not {value!r}")
    return value


def items(name: str, value: object) -> Iterable[Any]:
    if isinstance(value, (str, bytes)) or not isinstance(value, Iterable):
        raise TypeError(f"{name} must be a sequence, not {type(value).__name__}")
    return value


def mapping(name: str, value: object) -> dict[Any, Any]:
    if not isinstance(value, Mapping):
        raise TypeError(f"{name} must be a mapping, not {type(value).__name__}")
    return dict(value)
