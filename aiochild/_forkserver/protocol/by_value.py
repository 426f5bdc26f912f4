"""cloudpickle, with what it lacks for the functions of an ordinary script.

Both sides pickle with it. The server loads it only at the first call that needs it.
"""

from __future__ import annotations

import functools
import operator
import sys
import typing
from collections.abc import Callable, Sequence
from types import FunctionType
from typing import Any

import cloudpickle  # type: ignore[import-untyped]

from .outcomes import callers_class, reduce_error

_CACHED = type(functools.cache(int))
_DISPATCHER_CODE = functools.singledispatch(int).__code__  # type: ignore[attr-defined]


class Pickler(cloudpickle.Pickler):  # type: ignore[misc]
    def reducer_override(self, value: Any) -> Any:
        kind = type(value)
        if kind is FunctionType:
            return self._reduce_function(value)
        if kind in _BY_CONSTRUCTION:
            return _BY_CONSTRUCTION[kind](value)
        if kind in _USUALLY_BY_NAME and not _can_be_imported(value):
            return _USUALLY_BY_NAME[kind](value)
        if (reduced := reduce_error(value)) is not NotImplemented:
            return reduced
        return super().reducer_override(value)

    def _reduce_function(self, function: FunctionType) -> Any:
        if function.__code__ is _DISPATCHER_CODE and not _can_be_imported(function):
            return _reduce_dispatcher(function)
        try:
            return super().reducer_override(function)
        except Exception:
            # From Python 3.14, reading `__annotations__` evaluates them, which may well fail.
            if getattr(function, "__annotate__", None) is None:
                raise
        return super().reducer_override(_with_annotations_as_text(function))


class ReplyPickler(Pickler):
    """Pickles a value for the caller. `copies` are the objects that the call brought by value.

    The classes among them go back as their index. If such a class went back by value,
    cloudpickle would overwrite the methods of the caller's original with the copy's.
    """

    def __init__(self, file: object, copies: Sequence[object]) -> None:
        super().__init__(file)
        self._indexes = {id(each): i for i, each in enumerate(copies) if isinstance(each, type)}

    def reducer_override(self, value: Any) -> Any:
        if id(value) in self._indexes:
            return callers_class, (self._indexes[id(value)],)
        return super().reducer_override(value)


def _can_be_imported(value: Any) -> bool:
    """Whether the other side would find `value` under its module and name."""
    module = getattr(value, "__module__", None) or "__main__"
    copied = ("__main__", *cloudpickle.list_registry_pickle_by_value())
    if any(f"{module}.".startswith(f"{each}.") for each in copied):
        return False
    try:
        name = getattr(value, "__qualname__", None) or value.__name__
        return operator.attrgetter(name)(sys.modules.get(module)) is value
    except AttributeError:
        return False


class _Result:
    """Unpickles as what `function(*args)` returns."""

    def __init__(self, function: Callable[..., object], *args: object) -> None:
        self._call = function, args

    def __reduce__(self) -> Any:
        return self._call


def _reduce_cached(cached: Any) -> Any:
    """The copy starts with an empty cache."""
    settings = cached.cache_parameters()
    decorator = _Result(functools.lru_cache, settings["maxsize"], settings["typed"])
    attributes = {name: each for name, each in vars(cached).items() if name != "cache_parameters"}
    return operator.call, (decorator, cached.__wrapped__), attributes


def _reduce_dispatcher(dispatcher: Any) -> Any:
    def register(copy: Any, implementations: dict[type, Any]) -> None:
        for kind, implementation in implementations.items():
            copy.register(kind, implementation)

    arguments = (dispatcher.__wrapped__,)
    return functools.singledispatch, arguments, dict(dispatcher.registry), None, None, register


def _with_annotations_as_text(function: FunctionType) -> FunctionType:
    """A twin of `function`, annotated as under `from __future__ import annotations`."""
    twin = FunctionType(
        function.__code__, function.__globals__, None, function.__defaults__, function.__closure__
    )
    for name in ("__module__", "__name__", "__qualname__", "__doc__", "__kwdefaults__", "__dict__"):
        setattr(twin, name, getattr(function, name))
    if sys.version_info >= (3, 14):
        from annotationlib import Format, get_annotations

        twin.__annotations__ = get_annotations(function, format=Format.STRING)
    return twin


# These hold a lock or a namespace that does not pickle, so the other side makes its own.
_BY_CONSTRUCTION: dict[Any, Callable[[Any], Any]] = {
    functools.cached_property: lambda it: (type(it), (it.func,), {"attrname": it.attrname}),
    typing.ForwardRef: lambda it: (type(it), (it.__forward_arg__,)),
}

# `pickle` sends these by name, even from `__main__`, where the other side cannot find them.
_USUALLY_BY_NAME: dict[Any, Callable[[Any], Any]] = {
    _CACHED: _reduce_cached,
    typing.NewType: lambda it: (type(it), (it.__qualname__, it.__supertype__), vars(it)),
    typing.ParamSpec: lambda it: (type(it), (it.__name__,)),
    typing.TypeVarTuple: lambda it: (type(it), (it.__name__,)),
}
if sys.version_info >= (3, 12):

    def _reduce_alias(alias: typing.TypeAliasType) -> Any:
        make = functools.partial(type(alias), type_params=alias.__type_params__)
        return make, (alias.__name__, alias.__value__)

    _USUALLY_BY_NAME[typing.TypeAliasType] = _reduce_alias
