"""The caller's half of pickling: it dumps the call, and loads the value or the exception."""

from __future__ import annotations

import io
import operator
import pickle
import sys
from collections.abc import Callable, Sequence
from types import BuiltinFunctionType, FunctionType
from typing import Any

import cloudpickle  # type: ignore[import-untyped]

from ..protocol import makers, outcomes, wire
from ..protocol.errors import reduce_error
from ..protocol.outcomes import ERROR, Unpicklable, summary
from .functions import reduce_function

_SMALL = 4096
_modules_to_copy = cloudpickle.list_registry_pickle_by_value
_RANDOM_MODULES = ("random", "numpy.random")
_MAKERS = frozenset(getattr(makers, name) for name in makers.__all__)


class ChildTraceback(Exception):
    """The `__cause__` of an exception from another process. It prints as its traceback there."""


class _Parts(list[bytes]):
    """A file for a pickler, which hands it large `bytes` as they are, with no copy."""

    def write(self, part: bytes) -> None:
        self.append(bytes(part))


class _CallPickler(cloudpickle.Pickler):  # type: ignore[misc]
    """It is used again, since making one takes as long as pickling a small call."""

    def __init__(self) -> None:
        self._parts = _Parts()
        super().__init__(self._parts)

    def dump_call(self, function: object, args: object) -> tuple[list[bytes], list[object], bool]:
        """The message, the copies, and whether a function went by value. It keeps none of them."""
        copies: list[object] = []  # the classes that go by value, and `__main__`'s functions
        self.copies, self.has_copied = copies, False
        pickle.Pickler.dump(
            self, (function, args, copies)
        )  # That list is whole when its turn comes.
        message = wire.framed(*self._parts)
        del self.copies, self._parts[:]
        self.clear_memo()
        self.globals_ref.clear()
        return message, copies, self.has_copied

    def reducer_override(self, value: Any) -> Any:
        kind = type(value)
        if kind is BuiltinFunctionType:  # Its own answer, without cloudpickle's slow look-up.
            return value.__reduce__()
        if kind is FunctionType:
            if value in _MAKERS or _goes_by_name(value):
                return NotImplemented
            reduced = reduce_function(value, self.globals_ref) or super().reducer_override(value)
            if reduced is not NotImplemented:
                self.has_copied = True
                if value.__module__ == "__main__" and value.__qualname__.isidentifier():
                    self.copies.append(value)
            return reduced
        if kind is type and _goes_by_name(value):
            return NotImplemented
        if (reduced := reduce_error(value)) is not NotImplemented:
            return reduced
        # `random.random` is a method of a hidden generator: a copy would repeat the caller's.
        for name in _RANDOM_MODULES:
            module = sys.modules.get(name)
            if getattr(getattr(module, "random", None), "__self__", self) is value:
                return operator.attrgetter("random.__self__"), (module,)
        reduced = super().reducer_override(value)
        if isinstance(value, type) and reduced is not NotImplemented:
            self.copies.append(value)
        return reduced


def _goes_by_name(value: FunctionType | type) -> bool:
    """The usual case, which cloudpickle takes long to see."""
    module = getattr(value, "__module__", "")
    found = getattr(sys.modules.get(module), value.__qualname__, None)
    return found is value and module != "__main__" and not _modules_to_copy()


_spare: list[_CallPickler] = []


def check_function(function: object) -> None:
    if not callable(function):
        raise TypeError(f"function must be callable, not {type(function).__name__}")


class Call:
    """A function and its arguments, as they are now."""

    def __init__(self, function: Callable[..., Any], args: tuple[Any, ...]) -> None:
        check_function(function)
        try:
            pickler = _spare.pop()
        except IndexError:
            pickler = _CallPickler()
        try:
            self.message, self.copies, self._has_copied = pickler.dump_call(function, args)
        except MemoryError:
            raise
        except Exception as error:
            message = f"cannot pickle the function or an argument: {summary(error)}"
            raise Unpicklable(message) from error
        if len(self.message) == 2 and len(self.message[1]) < _SMALL:  # A memo never shrinks.
            _spare.append(pickler)
        self.function = function

    @property
    def needs_cloudpickle(self) -> bool:
        """To load it, or perhaps to send a copy back."""
        return self._has_copied or any(b"cloudpickle" in part for part in self.message)


class _OutcomeUnpickler(pickle.Unpickler):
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
