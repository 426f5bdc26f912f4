"""The child's half of pickling: it loads the call, and dumps the value or the exception."""

from __future__ import annotations

from _pickle import PicklingError, UnpicklingError, dumps, loads
from sys import modules

from ..protocol.outcomes import ERROR, Unpicklable, summary

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable, Sequence
    from typing import Any

_PROTOCOL = 5
_PLAIN = frozenset({type(None), bool, int, float, str, bytes})


def _trace(error: BaseException) -> str:
    try:
        import traceback

        return "\n" + "".join(traceback.format_exception(error)).rstrip()
    except Exception:  # The function may have used up the descriptors or the memory.
        return summary(error)


def load_call(
    call: list[bytes | bytearray],
) -> tuple[Callable[..., Any], tuple[Any, ...], list[type]]:
    """Takes the pickle, which may be large, out of its list."""
    try:
        function, args, classes = loads(call.pop())
    except Exception as error:
        message = f"the child cannot unpickle the function or an argument: {summary(error)}"
        raise UnpicklingError(message) from error
    return function, args, classes


def _dump(value: object, classes: Sequence[type]) -> bytes:
    if "cloudpickle" not in modules:  # Then nothing came by value, and little has to go so.
        try:
            return dumps(value, _PROTOCOL)
        except (PicklingError, AttributeError, TypeError):
            pass
    from . import by_value

    return by_value.dump(value, classes)


def dump_value(value: object, classes: Sequence[type] = ()) -> bytes:
    try:
        return dumps(value, _PROTOCOL) if type(value) in _PLAIN else _dump(value, classes)
    except MemoryError:
        raise
    except Exception as error:
        raise Unpicklable(f"cannot pickle the function's result: {summary(error)}") from error


def dump_error(error: Exception, classes: Sequence[type] = ()) -> bytes:
    """The text goes first and apart, so that it arrives even if the exception cannot."""
    head = ERROR + dumps((summary(error), _trace(error)))
    try:
        return head + _dump(error, classes)
    except Exception as problem:
        message = f"cannot pickle the function's exception, {summary(error)} ({summary(problem)})"
        return head + dumps(Unpicklable(message))
