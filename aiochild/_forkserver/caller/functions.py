"""Takes a plain lambda, closure or function of `__main__` apart, as cloudpickle would.

cloudpickle's way takes longer than all the rest of a pool's call. Only what depends on the
code alone is cached, so the copy has the variables as they are now.
"""

from __future__ import annotations

import dis
import marshal
import sys
from collections.abc import Iterator
from functools import lru_cache
from types import CodeType, FunctionType, ModuleType
from typing import Any

from ..protocol.makers import fill_function, make_function

_GLOBAL_OPERATIONS = ("LOAD_GLOBAL", "STORE_GLOBAL", "DELETE_GLOBAL")
_FOR_RELATIVE_IMPORTS = ("__package__", "__name__", "__path__", "__file__")


def reduce_function(function: FunctionType, namespaces: dict[int, dict[str, Any]]) -> Any:
    """None if it is for cloudpickle. Copies share one of `namespaces` if the originals do."""
    if function.__dict__ or not ("<" in function.__qualname__ or function.__module__ == "__main__"):
        return None
    code, source = function.__code__, function.__globals__
    try:
        contents = [cell.cell_contents for cell in function.__closure__ or ()]
        marshalled, names = _describe(code, id(code))
    except ValueError:  # an empty cell, or a constant that no compiler made
        return None
    variables = {name: source[name] for name in names if name in source}
    submodules: list[ModuleType] = []
    for value in (*variables.values(), *contents):
        if isinstance(value, ModuleType):
            submodules += _submodules(value.__name__, code.co_names)
    if (namespace := namespaces.get(id(source))) is None:
        namespace = {name: source[name] for name in _FOR_RELATIVE_IMPORTS if name in source}
        namespaces[id(source)] = namespace
    state = (
        function.__name__,
        function.__qualname__,
        function.__module__,
        function.__doc__,
        function.__defaults__,
        function.__kwdefaults__,
        function.__annotations__,
        variables,
        contents,
        submodules,
    )
    return make_function, (marshalled, namespace), state, None, None, fill_function


@lru_cache(maxsize=256)
def _describe(code: CodeType, identity: int) -> tuple[bytes, frozenset[str]]:
    """By identity too, since code from two files can be equal."""
    return marshal.dumps(code), _globals_of(code)


def _globals_of(code: CodeType) -> frozenset[str]:
    names = {
        step.argval for step in dis.get_instructions(code) if step.opname in _GLOBAL_OPERATIONS
    }
    inner = [_globals_of(each) for each in code.co_consts if isinstance(each, CodeType)]
    return frozenset(names.union(*inner))


def _submodules(package: str, names: tuple[str, ...]) -> Iterator[ModuleType]:
    """Those that the code may reach as attributes, and that the child must therefore import."""
    for name in names:
        if (module := sys.modules.get(f"{package}.{name}")) is not None:
            yield module
            yield from _submodules(f"{package}.{name}", names)
