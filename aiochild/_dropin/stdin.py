"""A child's stdin on uvloop."""

from __future__ import annotations

from typing import Any


class LenientStdin:
    """Drops what is written once the pipe is closed, as asyncio's transport does.

    uvloop's raises `RuntimeError`, so `communicate` would fail if the child had exited first.
    """

    __slots__ = ("_pipe",)

    def __init__(self, pipe: Any) -> None:
        self._pipe = pipe

    def write(self, data: bytes) -> None:
        if not self._pipe.is_closing():
            self._pipe.write(data)

    def writelines(self, lines: list[bytes]) -> None:
        if not self._pipe.is_closing():
            self._pipe.writelines(lines)

    def write_eof(self) -> None:
        if not self._pipe.is_closing():
            self._pipe.write_eof()

    def __getattr__(self, name: str) -> Any:
        return getattr(self._pipe, name)

    def __repr__(self) -> str:
        return repr(self._pipe)
