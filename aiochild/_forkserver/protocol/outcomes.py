"""An outcome is the pickled value. Or it is `ERROR`, the exception's text, and the exception.

Its pickle may name what is here, which the caller finds under aiochild's own name.
"""

from __future__ import annotations

from _pickle import PicklingError

ERROR = b"!"  # No pickle begins with this.


class Unpicklable(PicklingError, TypeError):
    """`pickle` raises either, depending on the object."""


def callers_class(index: int) -> type:
    """Only a name, which the caller's unpickler gives its meaning."""
    raise NotImplementedError


def summary(error: BaseException) -> str:
    try:
        return f"{type(error).__qualname__}: {error}".removesuffix(": ")
    except Exception:
        return type(error).__qualname__
