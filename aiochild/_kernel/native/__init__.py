"""The C core. `api.h` describes `lib`."""

import os

try:
    from ._core import ffi, lib
except ModuleNotFoundError as error:
    if error.name != f"{__name__}._core":
        raise
    raise ImportError(
        f"aiochild's C core is not built in {os.path.dirname(__file__)}. If that is a source "
        "checkout, run `pip install -e .` in it, or start Python from another directory."
    ) from None

KEEPER = os.path.join(os.path.dirname(os.path.abspath(__file__)), "aiochild-keeper")

__all__ = ["KEEPER", "ffi", "lib"]
