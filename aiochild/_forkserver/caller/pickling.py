"""The caller's half of pickling: it dumps the call, and loads the value or the exception."""

from __future__ import annotations

import io
import operator
import pickle
import sys
from collections.abc import Callable, Sequence
from typing import Any

from ..protocol import by_value, outcomes, wire
from ..protocol.outcomes import ERROR, Unpicklable, summary

_RANDOM_MODULES = ("random", "numpy.random")


class ChildTraceback(Exception):
    """The `__cause__` of a function's exception. Its message is the traceback in the child."""


class _Parts(list[bytes]):
    """A file for a pickler, which hands it large `bytes` as they are, with no copy."""

    def write(self, part: bytes) -> None:
        self.append(bytes(part))


class _CallPickler(by_value.Pickler):
    """Notes in `copies` the classes that go by value, and the functions of `__main__`."""

    def __init__(self, file: _Parts) -> None:
        super().__init__(file)
        self.copies: list[object] = []

    def reducer_override(self, value: Any) -> Any:
        # `random.random` is a method of a hidden generator. A copy of that generator would
        # repeat the caller's numbers, so the child uses its own.
        for name in _RANDOM_MODULES:
            module = sys.modules.get(name)
            if getattr(getattr(module, "random", None), "__self__", self) is value:
                return operator.attrgetter("random.__self__"), (module,)
        reduced = super().reducer_override(value)
        if reduced is not NotImplemented and (isinstance(value, type) or _is_in_main(value)):
            self.copies.append(value)
        return reduced


def _is_in_main(value: object) -> bool:
    return getattr(sys.modules["__main__"], getattr(value, "__qualname__", ""), None) is value


def check_function(function: object) -> None:
    if not callable(function):
        raise TypeError(f"function must be callable, not {type(function).__name__}")


class Call:
    """A function and its arguments, pickled at once so that later changes miss the child."""

    def __init__(self, function: Callable[..., Any], args: tuple[Any, ...]) -> None:
        check_function(function)
        pickler = _CallPickler(parts := _Parts())
        try:
            # The list of copies comes last, so it is complete when its turn comes.
            pickler.dump((function, args, pickler.copies))
        except MemoryError:
            raise
        except Exception as error:
            message = f"cannot pickle the function or an argument: {summary(error)}"
            raise Unpicklable(message) from error
        self.function = function
        self.message = wire.framed(*parts)
        self.copies = pickler.copies

    @property
    def needs_cloudpickle(self) -> bool:
        """Whether the child has to import cloudpickle to load this call."""
        return any(b"cloudpickle" in part for part in self.message)


class _OutcomeUnpickler(pickle.Unpickler):
    """Finds what a child names under the server's name for this package."""

    copies: Sequence[object]

    def find_class(self, module: str, name: str) -> Any:
        if module.startswith(f"{wire.PACKAGE}."):
            return self.copies.__getitem__ if name == "callers_class" else getattr(outcomes, name)
        return super().find_class(module, name)


def load_outcome(data: bytes, copies: Sequence[object] = ()) -> Any:
    """Returns the value, or raises the exception."""
    what, cause = "result", None
    try:
        if not (copies or data.startswith(ERROR)):
            return pickle.loads(data)
        if (file := io.BytesIO(data)).read(1) == ERROR:
            brief, text = pickle.load(file)
            what, cause = f"exception, {brief}", ChildTraceback(text)
        else:
            file.seek(0)
        unpickler = _OutcomeUnpickler(file)
        unpickler.copies = copies
        outcome = unpickler.load()
    except MemoryError:
        raise
    except Exception as error:
        message = f"cannot unpickle the function's {what} ({summary(error)})"
        raise pickle.UnpicklingError(message) from cause or error
    if cause is None:
        return outcome
    try:
        raise outcome from cause
    finally:
        del outcome
