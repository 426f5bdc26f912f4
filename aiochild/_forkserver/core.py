"""The C core in the server, whose package has `_native/` on its path."""

from __future__ import annotations

import os
import sys

TYPE_CHECKING = False
if TYPE_CHECKING:
    from .._kernel.native import ffi, lib
else:
    from ._core import ffi, lib

    # cffi lists it under its usual names too. A child that imports aiochild must find its own.
    for name in ("aiochild._kernel.native._core", "aiochild._kernel.native._core.lib"):
        sys.modules.pop(name, None)

__all__ = ["check", "ffi", "lib"]


def check(result: int) -> None:
    if result < 0:
        raise OSError(-result, os.strerror(-result))
