"""The immutable mappings that a `Command` holds."""

from __future__ import annotations

import os
from collections.abc import Iterator, Mapping
from typing import Any, TypeVar

from . import checks

K = TypeVar("K")
V = TypeVar("V")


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


class HiddenValue(str):
    """Stands for an environment value that a pickled `Result` left out.

    It has a class of its own so that a command which holds one can be refused, while the plain
    text "<hidden>" stays a value like any other.
    """


_HIDDEN = HiddenValue("<hidden>")


class Variables(FrozenMap[Any, Any]):
    """An environment, with its names and values as the caller gave them.

    `strings` has them all as text. `block` has them encoded for the kernel, and is None if some
    value is None, which in `extra_env` removes a name.
    """

    def __init__(self, items: dict[Any, Any]) -> None:
        self._items = items
        self.strings: dict[str, Any] = {
            os.fsdecode(name): None if value is None else os.fsdecode(value)
            for name, value in items.items()
        }
        self.block = None if None in self.strings.values() else encode(self.strings)

    @classmethod
    def checked(cls, option: str, value: object) -> Variables:
        items = checks.mapping(option, value)
        try:
            variables = cls(items)
            if variables._is_sound() and (variables.block is not None or option != "env"):
                return variables
        except (TypeError, UnicodeEncodeError):
            pass
        for name, content in items.items():  # Something is wrong, so find it and name it.
            encoded = checks.c_string(f"a name in {option}", name)
            if not encoded or b"=" in encoded:
                shown = os.fsdecode(b"".join(encoded.partition(b"=")[:2]))
                raise ValueError(f"a name in {option} cannot be empty or contain '=': {shown!r}")
            if content is not None or option == "env":
                checks.c_string(f"{option}[{name!r}]", content)
        raise AssertionError

    def _is_sound(self) -> bool:
        names = "".join(self.strings)
        everything = os.fsencode("".join([names, *filter(None, self.strings.values())]))
        return "" not in self.strings and "=" not in names and b"\0" not in everything

    def hidden(self) -> Variables:
        return Variables({name: None if v is None else _HIDDEN for name, v in self._items.items()})

    def has_hidden_values(self) -> bool:
        return HiddenValue in map(type, self._items.values())

    def __reduce__(self) -> tuple[Any, ...]:
        return Variables, (self._items,)


def encode(variables: dict[str, str]) -> bytes:
    """Each `NAME=value`, with a NUL after it."""
    return os.fsencode("".join([f"{name}={value}\0" for name, value in variables.items()]))
