"""The immutable mappings that a `Command` holds."""

from __future__ import annotations

import os
from collections.abc import Iterator, Mapping
from typing import Any, TypeVar

from . import checks

K = TypeVar("K")
V = TypeVar("V")

_HIDDEN = "<hidden>"

_latest = (0, "", ""), b""  # a good environment's size, names and values, and its block


class FrozenMap(Mapping[K, V]):
    """A mapping that, unlike `MappingProxyType`, hashes and pickles."""

    def __init__(self, items: dict[K, V]) -> None:
        self._items = items

    def __getitem__(self, key: K) -> V:
        return self._items[key]

    def __iter__(self) -> Iterator[K]:
        return iter(self._items)

    def __len__(self) -> int:
        return len(self._items)

    def __hash__(self) -> int:
        return hash(frozenset(self._items.items()))

    def __repr__(self) -> str:
        return repr(self._items)


class Variables(FrozenMap[Any, Any]):
    """An environment, as it was given. `strings` has it as text, and `block` for the kernel."""

    def __init__(self, items: dict[Any, Any], block: bytes | None = None) -> None:
        """`block` is for items that are all text already. It stays None if a value is None."""
        self._items = self.strings = items
        if block is None:
            self.strings = {
                os.fsdecode(name): None if value is None else os.fsdecode(value)
                for name, value in items.items()
            }
            block = None if None in self.strings.values() else encode(self.strings)
        self.block = block

    @classmethod
    def checked(cls, option: str, value: object) -> Variables:
        global _latest
        items = checks.mapping(option, value)
        try:  # The usual case, text alone, is checked all at once, and not again if it repeats.
            text = len(items), "\0".join(items), "\0".join(items.values())
            known, block = _latest
            if text == known:
                return cls(items, block)
            block = encode(items)
            if "=" not in text[1] and "" not in items and block.count(0) == len(items):
                _latest = text, block
                return cls(items, block)
        except (TypeError, UnicodeEncodeError):
            pass
        for name, content in items.items():
            encoded = checks.c_string(f"a name in {option}", name)
            if not encoded or b"=" in encoded:
                shown = os.fsdecode(b"".join(encoded.partition(b"=")[:2]))
                raise ValueError(f"a name in {option} cannot be empty or contain '=': {shown!r}")
            if content is not None or option == "env":
                checks.c_string(f"{option}[{name!r}]", content)
        return cls(items)

    def hidden(self) -> Variables:
        return Variables({name: None if v is None else _HIDDEN for name, v in self._items.items()})

    def __reduce__(self) -> tuple[Any, ...]:
        return Variables, (self._items,)


def encode(variables: dict[str, str]) -> bytes:
    """Each `NAME=value`, with a NUL after it."""
    pieces = ["", "=", "", "\0"] * len(variables)  # One join takes half as long as one for each.
    pieces[::4], pieces[2::4] = variables, variables.values()
    return "".join(pieces).encode(checks.FS_ENCODING, checks.FS_ERRORS)
