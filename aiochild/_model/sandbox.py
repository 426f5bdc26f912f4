"""What a child and its descendants may touch."""

from __future__ import annotations

import os
from collections.abc import Iterable
from dataclasses import dataclass

from . import checks
from .checks import Word


@dataclass(frozen=True, init=False)
class Sandbox:
    """Confines writing, reading and the network. docs/sandbox.md says what it leaves open.

    `write` and `read` list folders or files. `read=None` allows all that the user can read.
    """

    __module__ = "aiochild"

    write: tuple[str | bytes, ...]
    read: tuple[str | bytes, ...] | None
    network: bool

    def __init__(
        self, write: Iterable[Word] = (), read: Iterable[Word] | None = None, network: bool = False
    ) -> None:
        self.__dict__.update(
            write=_paths("sandbox.write", write),
            read=None if read is None else _paths("sandbox.read", read),
            network=checks.flag("sandbox.network", network),
        )


def _paths(name: str, value: Iterable[Word]) -> tuple[str | bytes, ...]:
    if isinstance(value, (str, bytes, os.PathLike)):
        raise TypeError(f"{name} is a list of paths, not one path: write [{os.fspath(value)!r}]")
    if not isinstance(value, Iterable):
        raise TypeError(f"{name} must be a list of paths, not {type(value).__name__}")
    paths = tuple(value)
    for path in paths:
        if not checks.c_string(f"an item of {name}", path):
            raise ValueError(f"an item of {name} is empty")
    return tuple([os.fspath(path) for path in paths])
