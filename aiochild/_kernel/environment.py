"""The child's environment, as the bytes that the C core copies."""

from __future__ import annotations

import os
from collections.abc import Mapping
from typing import Any

from .._command import Command


class Environment:
    __slots__ = ("block", "search", "variables")

    def __init__(self, variables: dict[bytes, bytes]) -> None:
        self.variables = variables
        self.block = b"".join([b"%b=%b\0" % pair for pair in variables.items()])
        # An empty PATH means the current directory.
        self.search = variables.get(b"PATH", os.fsencode(os.defpath)) or b"."

    def decoded(self) -> dict[str, str]:
        return {os.fsdecode(name): os.fsdecode(value) for name, value in self.variables.items()}


EMPTY = Environment({})
_inherited = EMPTY


def inherited() -> Environment:
    """A snapshot of `os.environ`. C's `environ` cannot be read safely beside other threads."""
    global _inherited
    # Copying the underlying dict is atomic and quick; walking os.environ is neither.
    current = getattr(os.environ, "_data", None)
    if current is None:
        current = _encode(os.environ)
    snapshot = _inherited
    if current != snapshot.variables:
        snapshot = _inherited = Environment(current.copy())
    return snapshot


def variable(name: bytes) -> str | None:
    """As `os.environ.get`, which raises and catches a `KeyError` for each absent name."""
    current = getattr(os.environ, "_data", None)
    if current is None:
        return os.environ.get(os.fsdecode(name))
    return None if (value := current.get(name)) is None else os.fsdecode(value)


def of(command: Command) -> Environment:
    if command.env is None and not command.extra_env:
        return inherited()
    variables = inherited().variables.copy() if command.env is None else _encode(command.env)
    for name, value in (command.extra_env or {}).items():
        if value is None:
            variables.pop(os.fsencode(name), None)
        else:
            variables[os.fsencode(name)] = os.fsencode(value)
    return Environment(variables)


def _encode(variables: Mapping[Any, Any]) -> dict[bytes, bytes]:
    return {os.fsencode(name): os.fsencode(value) for name, value in variables.items()}
