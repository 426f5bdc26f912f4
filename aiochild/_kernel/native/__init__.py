"""The C core. The headers in `api/` describe `lib`."""

from __future__ import annotations

import os

TYPE_CHECKING = False  # The fork server loads this module, and not `typing`.
if TYPE_CHECKING:
    from typing import Any

try:
    from ._core import ffi, lib
except ModuleNotFoundError as error:
    if error.name != f"{__name__}._core":
        raise
    raise ImportError(
        f"aiochild's C core is not built in {os.path.dirname(__file__)}. If that is a source "
        "checkout, run `pip install -e .` in it, or start Python from another directory."
    ) from None

KEEPER_PATH = os.path.join(os.path.dirname(os.path.abspath(__file__)), "aiochild-keeper")


def pack(name: str, /, **members: object) -> bytes:
    """The bytes of `struct NAME`. Members that are not given are zero."""
    return bytes(ffi.buffer(ffi.new(f"struct {name} *", members)))


def unpack(name: str, data: bytes) -> Any:
    """The `struct NAME` that `data` begins with. If `data` is short, the rest is zero."""
    value = ffi.new(f"struct {name} *")
    ffi.memmove(value, data, min(len(data), ffi.sizeof(value[0])))
    return value


__all__ = ["KEEPER_PATH", "ffi", "lib", "pack", "unpack"]
