"""Replies that need cloudpickle. The server loads this at the first call that does."""

from __future__ import annotations

import io
from collections.abc import Sequence
from typing import Any

import cloudpickle  # type: ignore[import-untyped]

from ..protocol.outcomes import callers_class


class _Pickler(cloudpickle.Pickler):  # type: ignore[misc]
    """Names the caller's classes. A copy coming home would overwrite the original's methods."""

    def __init__(self, file: io.BytesIO, classes: Sequence[type]) -> None:
        super().__init__(file)
        self._indexes = {id(each): index for index, each in enumerate(classes)}

    def reducer_override(self, value: object) -> Any:
        if id(value) in self._indexes:
            return callers_class, (self._indexes[id(value)],)
        return super().reducer_override(value)


def dump(value: object, classes: Sequence[type]) -> bytes:
    _Pickler(file := io.BytesIO(), classes).dump(value)
    return file.getvalue()
