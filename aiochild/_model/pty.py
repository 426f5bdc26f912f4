"""The settings of a child's pseudo-terminal."""

from __future__ import annotations

from dataclasses import dataclass

from . import checks


@dataclass(frozen=True)
class Pty:
    """`raw` passes bytes through unchanged in both directions, and so has no echo."""

    rows: int = 24
    columns: int = 80
    echo: bool = True
    raw: bool = False

    def __post_init__(self) -> None:
        checks.integer("rows", self.rows, 1, 65535)
        checks.integer("columns", self.columns, 1, 65535)
        checks.flag("echo", self.echo)
        checks.flag("raw", self.raw)


def check_pty(value: object) -> Pty | None:
    if value is False or value is None:
        return None
    if value is True:
        return Pty()
    if isinstance(value, Pty):
        return value
    if not isinstance(value, (tuple, list)) or len(value) != 2:
        raise TypeError("pty must be True, False, (rows, columns) or a Pty")
    return Pty(*value)
