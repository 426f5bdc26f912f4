"""The caller's half of pickling: it dumps the call, and loads the value or the exception."""

from __future__ import annotations

import io
import operator
import pickle
import sys
from collections.abc import Callable, Sequence
from typing import Any

import cloudpickle  # type: ignore[import-untyped]

from ..protocol import wire
from ..protocol.outcomes import ERROR, Unpicklable, summary

_RANDOM_MODULES = ("random", "numpy.random")


class ChildTraceback(Exception):
    """The `__cause__` of an exception from another process. It prints as its traceback there."""


class _Parts(list[bytes]):
    """A file for a pickler, which hands it large `bytes` as they are, with no copy."""

    def write(self, part: bytes) -> None:
        self.append(bytes(part))


class _CallPickler(cloudpickle.Pickler):  # type: ignore[misc]
    def __init__(self, file: _Parts) -> None:
        super().__init__(file)
        self.classes: list[type] = []  # those that travel by value

    def reducer_override(self, value: object) -> Any:
        # `random.random` is a method of a hidden generator: a copy would repeat the caller's.
        for name in _RANDOM_MODULES:
            module = sys.modules.get(name)
            if getattr(getattr(module, "random", None), "__self__", self) is value:
                return operator.attrgetter("random.__self__"), (module,)
        reduced = super().reducer_override(value)
        if isinstance(value, type) and reduced is not NotImplemented:
            self.classes.append(value)
        return reduced


class Call:
    """A function and its arguments, as they are now."""

    def __init__(self, function: Callable[..., Any], args: tuple[Any, ...]) -> None:
        if not callable(function):
            raise TypeError(f"function must be callable, not {type(function).__name__}")
        pickler = _CallPickler(parts := _Parts())
        try:
            pickler.dump((function, args, pickler.classes))  # It is whole when its turn comes.
        except MemoryError:
            raise
        except Exception as error:
            message = f"cannot pickle the function or an argument: {summary(error)}"
            raise Unpicklable(message) from error
        self.message = wire.framed(*parts)
        self.classes = pickler.classes

    @property
    def needs_cloudpickle(self) -> bool:
        return any(b"cloudpickle" in part for part in self.message)


class _OutcomeUnpickler(pickle.Unpickler):
    def __init__(self, file: io.BytesIO, classes: Sequence[type]) -> None:
        super().__init__(file)
        self._classes = classes

    def find_class(self, module: str, name: str) -> Any:
        if module.startswith(f"{wire.PACKAGE}."):
            return {"callers_class": self._classes.__getitem__, "Unpicklable": Unpicklable}[name]
        return super().find_class(module, name)


def load_outcome(file: io.BytesIO, classes: Sequence[type] = ()) -> Any:
    """Returns the value, or raises the exception."""
    what, cause = "result", None
    try:
        if file.read(1) == ERROR:
            brief, text = pickle.load(file)
            what, cause = f"exception, {brief}", ChildTraceback(text)
        else:
            file.seek(0)
        outcome = _OutcomeUnpickler(file, classes).load()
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
