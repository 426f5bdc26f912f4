"""A call on its way to the child, and its outcome on the way back."""

from __future__ import annotations

import importlib
import io
import pickle
import sys
import traceback
from collections.abc import Callable, Sequence
from typing import Any

import cloudpickle  # type: ignore[import-untyped]

_RANDOM_MODULES = ("random", "numpy.random")
_PLAIN = frozenset({type(None), bool, int, float, str, bytes})
_VALUE, _ERROR = b"v", b"e"


class Unpicklable(pickle.PicklingError, TypeError):
    """`pickle` raises either, depending on the object."""


class ChildTraceback(Exception):
    """The `__cause__` of an exception from another process. It prints as its traceback there."""


def summary(error: BaseException) -> str:
    return "".join(traceback.format_exception_only(error)).strip()


def trace(error: BaseException) -> str:
    return "\n" + "".join(traceback.format_exception(error)).rstrip()


# ---- The call


def _global_generator(module: str) -> object:
    return importlib.import_module(module).random.__self__


class _CallPickler(cloudpickle.Pickler):  # type: ignore[misc]
    def __init__(self, file: io.BytesIO) -> None:
        super().__init__(file)
        self.classes: list[type] = []  # those that travel by value
        # `random.random` is a method of a hidden generator: a copy would repeat the caller's.
        self._generators = {
            id(getattr(getattr(sys.modules.get(name), "random", None), "__self__", self)): name
            for name in _RANDOM_MODULES
        }

    def reducer_override(self, value: object) -> Any:
        if id(value) in self._generators:
            return _global_generator, (self._generators[id(value)],)
        reduced = super().reducer_override(value)
        if isinstance(value, type) and reduced is not NotImplemented:
            self.classes.append(value)
        return reduced


def dump_call(function: Callable[..., Any], args: tuple[Any, ...]) -> tuple[bytes, list[type]]:
    """Also returns the classes that were copied, for `load_outcome`."""
    pickler = _CallPickler(file := io.BytesIO())
    try:
        pickler.dump((function, args, pickler.classes))  # The list is whole when its turn comes.
    except Exception as error:
        raise Unpicklable(f"cannot pickle the function or an argument: {summary(error)}") from error
    return file.getvalue(), pickler.classes


def load_call(data: bytearray) -> tuple[Callable[..., Any], tuple[Any, ...], list[type]]:
    """Empties `data`, which may be large."""
    try:
        function, args, classes = pickle.loads(data)
    except Exception as error:
        message = f"the child cannot unpickle the function or an argument: {summary(error)}"
        raise pickle.UnpicklingError(message) from error
    data.clear()
    return function, args, classes


# ---- The outcome


def _callers_class(index: int) -> type:
    """Only a name, which `_OutcomeUnpickler` gives its meaning."""
    raise NotImplementedError


class _OutcomePickler(cloudpickle.Pickler):  # type: ignore[misc]
    """Names the caller's classes. A copy coming home would overwrite the original's methods."""

    def __init__(self, file: io.BytesIO, classes: Sequence[type]) -> None:
        super().__init__(file)
        self._indexes = {id(each): index for index, each in enumerate(classes)}

    def reducer_override(self, value: object) -> Any:
        if id(value) in self._indexes:
            return _callers_class, (self._indexes[id(value)],)
        return super().reducer_override(value)


class _OutcomeUnpickler(pickle.Unpickler):
    def __init__(self, file: io.BytesIO, classes: Sequence[type]) -> None:
        super().__init__(file)
        self._classes = classes

    def find_class(self, module: str, name: str) -> Any:
        if (module, name) == (__name__, _callers_class.__name__):
            return self._classes.__getitem__
        return super().find_class(module, name)


def _dump(head: bytes, value: object, classes: Sequence[type]) -> bytes:
    file = io.BytesIO()
    file.write(head)
    if type(value) in _PLAIN:
        pickle.dump(value, file, pickle.HIGHEST_PROTOCOL)
    else:
        _OutcomePickler(file, classes).dump(value)
    return file.getvalue()


def dump_value(value: object, classes: Sequence[type] = ()) -> bytes:
    try:
        return _dump(_VALUE, value, classes)
    except MemoryError:
        raise
    except Exception as error:
        raise Unpicklable(f"cannot pickle the function's result: {summary(error)}") from error


def dump_error(error: Exception, classes: Sequence[type] = ()) -> bytes:
    """The text goes first and apart, so that it arrives even if the exception cannot."""
    head = _ERROR + pickle.dumps((summary(error), trace(error)))
    try:
        return _dump(head, error, classes)
    except Exception as problem:
        message = f"cannot pickle the function's exception, {summary(error)} ({summary(problem)})"
        return _dump(head, Unpicklable(message), ())


def load_outcome(file: io.BytesIO, classes: Sequence[type] = ()) -> Any:
    """Returns the value, or raises the exception."""
    what, cause = "result", None
    try:
        if file.read(1) == _ERROR:
            brief, text = pickle.load(file)
            what, cause = f"exception, {brief}", ChildTraceback(text)
        outcome = _OutcomeUnpickler(file, classes).load()
    except Exception as error:
        message = f"cannot unpickle the function's {what} ({summary(error)})"
        raise pickle.UnpicklingError(message) from cause or error
    if cause is None:
        return outcome
    try:
        raise outcome from cause
    finally:
        del outcome
