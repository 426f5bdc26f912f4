"""The child's half of pickling: it loads the call, and dumps the value or the exception."""

from __future__ import annotations

from _pickle import Pickler, PicklingError, UnpicklingError, dumps, loads
from io import BytesIO
from sys import modules

from ..protocol.outcomes import ERROR, Unpicklable, reduce_error, summary

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable, Sequence
    from typing import Any

_PROTOCOL = 5
_PLAIN = frozenset({type(None), bool, int, float, str, bytes})


class _Pickler(Pickler):
    reducer_override = staticmethod(reduce_error)


def _trace(error: BaseException) -> str:
    try:
        import traceback

        return "\n" + "".join(traceback.format_exception(error)).rstrip()
    except Exception:  # The function may have used up the descriptors or the memory.
        return summary(error)


def load_call(
    call: list[bytes | bytearray],
) -> tuple[Callable[..., Any], tuple[Any, ...], list[Any]]:
    """Takes the pickle, which may be large, out of its list."""
    try:
        function, args, copies = loads(call.pop())
    except MemoryError:
        raise
    except Exception as error:
        message = f"the child cannot unpickle the function or an argument: {summary(error)}"
        raise UnpicklingError(message) from error
    if copies:
        _add_to_main(copies)
    return function, args, copies


def _add_to_main(copies: list[Any]) -> None:
    """Puts the copies where plain `pickle` looks, as when the function uses `multiprocessing`."""
    for each in copies:
        if each.__module__ == "__main__" and each.__qualname__.isidentifier():
            setattr(modules["__main__"], each.__qualname__, each)
    # Only a forked process has the copies too. From Python 3.14 "fork" is no longer the default.
    if (contexts := modules.get("multiprocessing.context")) is not None:
        contexts._default_context._default_context = contexts._concrete_contexts["fork"]


def _dump(value: object, copies: Sequence[object]) -> bytes:
    if "cloudpickle" not in modules:  # Then nothing came by value, and `pickle` may well do.
        try:
            _Pickler(file := BytesIO(), _PROTOCOL).dump(value)
            return file.getvalue()
        except (PicklingError, AttributeError, TypeError):
            pass
    from ..protocol.by_value import ReplyPickler

    ReplyPickler(file := BytesIO(), copies).dump(value)
    return file.getvalue()


def dump_value(value: object, copies: Sequence[object] = ()) -> bytes:
    try:
        return dumps(value, _PROTOCOL) if type(value) in _PLAIN else _dump(value, copies)
    except MemoryError:
        raise
    except Exception as error:
        raise Unpicklable(f"cannot pickle the function's result: {summary(error)}") from error


def dump_error(error: Exception, copies: Sequence[object] = ()) -> bytes:
    """The text goes first and apart, so that it arrives even if the exception cannot."""
    head = ERROR + dumps((summary(error), _trace(error)))
    try:
        return head + _dump(error, copies)
    except Exception as problem:
        message = f"cannot pickle the function's exception, {summary(error)} ({summary(problem)})"
        return head + dumps(Unpicklable(message))
