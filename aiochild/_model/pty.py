"""The settings of a child's pseudo-terminal."""

from __future__ import annotations

from dataclasses import dataclass

from . import checks


@dataclass(frozen=True)
class Pty:
    """The settings of a child's pseudo-terminal, for the option `pty`.

    Args:
        rows, columns: The size of the terminal.
        echo: Whether input is repeated in the output, as typing is.
        raw: Passes bytes through unchanged in both directions. A raw terminal has no echo, no
            control keys and no end of input.

    Raises:
        TypeError, ValueError: An argument is wrong. The message names it.

    Example:
        await run(["ls", "--color"], pty=Pty(columns=132))
    """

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
