"""How the outcome of a call is pickled.

An outcome is the pickled value. Or it is `ERROR`, the exception's pickled text, and the pickled
exception. A pickle may name what is in this module, which the caller finds under its own name.
"""

from __future__ import annotations

import sys
from _pickle import PicklingError
from copyreg import dispatch_table
from types import FunctionType, MemberDescriptorType

from .wire import PACKAGE

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any

ERROR = b"!"  # No pickle begins with this.


class Unpicklable(PicklingError, TypeError):
    """Something could not be pickled. `pickle` itself raises either base, by the kind of object."""


def callers_class(index: int) -> type:
    """Stands in a pickle for a class that the call brought. The caller's unpickler replaces it."""
    raise NotImplementedError


def summary(error: BaseException) -> str:
    try:
        return f"{type(error).__qualname__}: {error}".removesuffix(": ")
    except Exception:
        return type(error).__qualname__


# ---- Exceptions

_PICKLE_HOOKS = ("__reduce__", "__reduce_ex__", "__setstate__")


def reduce_error(value: object) -> Any:
    """A `reducer_override` by which an exception arrives as itself, whatever its constructor takes.

    `pickle` would call the class with `args`. That fails, or garbles the message, if the class
    takes something other than what it passes to its base.
    """
    kind = type(value)
    if not issubclass(kind, BaseException) or kind in dispatch_table:
        return NotImplemented
    if FunctionType not in (type(kind.__init__), type(kind.__new__)):
        return NotImplemented
    own = [each for each in kind.__mro__ if each.__module__ != "builtins"]
    if any(hook in vars(each) for each in own for hook in _PICKLE_HOOKS):
        return NotImplemented
    reduced: Any = value.__reduce__()
    attributes = dict(reduced[2] or {}) if len(reduced) > 2 else {}
    for each in (*own, OSError) if isinstance(value, OSError) else own:
        for name, slot in vars(each).items():
            is_set = type(slot) is MemberDescriptorType and hasattr(value, name)
            # An OSError prints a filename of None, unless the attribute was never set.
            if is_set and (each is not OSError or getattr(value, name) is not None):
                attributes[name] = getattr(value, name)
    return _shared.make_error, (kind, reduced[1]), attributes, None, None, _shared.fill_error


def make_error(kind: Any, args: tuple[Any, ...]) -> Any:
    """Makes an instance of `kind` with the constructor of its nearest built-in base."""
    base = kind
    while base.__module__ != "builtins":
        base = base.__base__
    try:
        error = base.__new__(kind, *args)
    except TypeError:  # Only the class itself can make one, as when a part of it is in C.
        return kind(*args)
    try:
        base.__init__(error, *args)
    except TypeError:  # The original was not made that way either.
        error.args = args
    return error


def fill_error(error: BaseException, attributes: dict[str, Any]) -> None:
    for name, value in attributes.items():
        BaseException.__setattr__(error, name, value)  # A frozen dataclass refuses `setattr`.


# Pickles name the two functions above, and this module has one name in the caller and another in
# the server. So both sides also list it under a third. A child that is a caller too loads the
# file twice, and then uses the functions that it loaded first.
make_error.__module__ = fill_error.__module__ = f"{PACKAGE}_outcomes"
_shared = sys.modules.setdefault(make_error.__module__, sys.modules[__name__])
