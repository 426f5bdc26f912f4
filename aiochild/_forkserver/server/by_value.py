"""Replies that need cloudpickle. The server loads this at the first call that does."""

from __future__ import annotations

import io
from collections.abc import Sequence
from typing import Any

import cloudpickle  # type: ignore[import-untyped]

from ..protocol.errors import reduce_error
from ..protocol.outcomes import callers_class


class _Pickler(cloudpickle.Pickler):  # type: ignore[misc]
    """Names the caller's classes. A copy coming home would overwrite the original's methods."""

    def __init__(self, file: io.BytesIO, copies: Sequence[object]) -> None:
        super().__init__(file)
        self._indexes = {id(each): i for i, each in enumerate(copies) if isinstance(each, type)}

    def reducer_override(self, value: object) -> Any:
        if id(value) in self._indexes:
            return callers_class, (self._indexes[id(value)],)
        if (reduced := reduce_error(value)) is not NotImplemented:
            return reduced
        return super().reducer_override(value)


def dump(value: object, copies: Sequence[object]) -> bytes:
    _Pickler(file := io.BytesIO(), copies).dump(value)
    return file.getvalue()
