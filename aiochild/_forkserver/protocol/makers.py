"""What the pickles of both sides call, to make a function or an exception from its parts."""

from __future__ import annotations

import builtins
import marshal
import sys
from types import CellType, FunctionType

from .wire import PACKAGE

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any

__all__ = ["fill_error", "fill_function", "make_error", "make_function"]

MODULE = f"{PACKAGE}_makers"


def make_function(marshalled: bytes, namespace: dict[str, Any]) -> FunctionType:
    """It is filled in afterwards, since what it refers to may refer to it."""
    code = marshal.loads(marshalled)
    namespace["__builtins__"] = vars(builtins)
    return FunctionType(code, namespace, None, None, tuple([CellType() for _ in code.co_freevars]))


def fill_function(function: FunctionType, state: tuple[Any, ...]) -> None:
    (
        function.__name__,
        function.__qualname__,
        function.__module__,
        function.__doc__,
        function.__defaults__,
        function.__kwdefaults__,
        function.__annotations__,
        variables,
        contents,
        _submodules,
    ) = state
    function.__globals__.update(variables)
    for cell, value in zip(function.__closure__ or (), contents, strict=True):
        cell.cell_contents = value


def make_error(kind: Any, args: tuple[Any, ...]) -> Any:
    """As the built-in exception beneath `kind` would, with no constructor of its own."""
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
        BaseException.__setattr__(error, name, value)  # Its own may refuse, if it is frozen.


def _publish() -> None:
    """Under a name that both sides know: with the caller's, each child would import aiochild.

    A child that is a caller too loads this file twice, and a name can have only one meaning.
    """
    first = sys.modules.setdefault(MODULE, sys.modules[__name__])
    for name in __all__:
        globals()[name] = function = getattr(first, name)
        function.__module__ = MODULE


_publish()
