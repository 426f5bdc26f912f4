"""Takes an exception apart so that it arrives as itself, whatever its constructor takes."""

from __future__ import annotations

from copyreg import dispatch_table
from types import FunctionType, MemberDescriptorType

from .makers import fill_error, make_error

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any

_HOOKS = ("__reduce__", "__reduce_ex__", "__setstate__")


def reduce_error(value: object) -> Any:
    """`pickle` would call the class with `args`, which need not be what the class was given."""
    kind = type(value)
    if not issubclass(kind, BaseException) or kind in dispatch_table:
        return NotImplemented
    if FunctionType not in (type(kind.__init__), type(kind.__new__)):
        return NotImplemented
    own = [each for each in kind.__mro__ if each.__module__ != "builtins"]
    if any(hook in vars(each) for each in own for hook in _HOOKS):
        return NotImplemented
    reduced: Any = value.__reduce__()
    attributes = dict(reduced[2] or {}) if len(reduced) > 2 else {}
    for each in (*own, OSError) if isinstance(value, OSError) else own:
        for name, slot in vars(each).items():
            is_set = type(slot) is MemberDescriptorType and hasattr(value, name)
            # To an OSError, a filename of None is not the same as none.
            if is_set and (each is not OSError or getattr(value, name) is not None):
                attributes[name] = getattr(value, name)
    return make_error, (kind, reduced[1]), attributes, None, None, fill_error
