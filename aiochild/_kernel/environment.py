"""The child's environment, as the bytes that the C core copies."""

from __future__ import annotations

import os
from typing import Any

from .._model import checks, maps


class Environment:
    __slots__ = ("block", "search", "variables")

    def __init__(self, variables: dict[str, str], block: bytes | None = None) -> None:
        self.variables = variables
        self.block = maps.encode(variables) if block is None else block
        path = variables.get("PATH", os.defpath) or "."  # An empty one is the current directory.
        self.search = path.encode(checks.FS_ENCODING, checks.FS_ERRORS)

    def changed(self, changes: maps.Variables) -> Environment:
        """A value of None removes the name."""
        variables = self.variables | changes.strings
        if changes.block is not None and len(variables) == len(self.variables) + len(changes):
            return Environment(variables, self.block + changes.block)  # Every name is new.
        for name, value in changes.strings.items():
            if value is None:
                del variables[name]
        return Environment(variables)


EMPTY = Environment({})
_inherited: tuple[dict[Any, Any], Environment] = ({}, EMPTY)


def inherited() -> Environment:
    """A snapshot of `os.environ`. C's `environ` cannot be read safely beside other threads."""
    global _inherited
    # Comparing and copying the underlying dict is atomic and quick; walking os.environ is neither.
    current = getattr(os.environ, "_data", os.environ)
    seen, snapshot = _inherited
    if current != seen:
        variables = maps.Variables(seen := dict(current))
        snapshot = Environment(variables.strings, variables.block)
        _inherited = seen, snapshot
    return snapshot


def working_directory(cwd: bytes) -> str:
    """The value for PWD, which may keep symbolic links, but not `..` after one."""
    resolve = os.path.realpath if b".." in cwd.split(b"/") else os.path.abspath
    return os.fsdecode(resolve(cwd))
