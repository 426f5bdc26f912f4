"""What to start, and how to stop it."""

from __future__ import annotations

import os
import shlex
from collections.abc import Iterable, Mapping, Sequence
from collections.abc import Set as AbstractSet
from typing import Any, NoReturn, TypeAlias, Unpack

from . import checks
from .maps import FrozenMap
from .options import OPTIONS, CommandOptions, Options, Word, check_options


class Command(Options):
    """An argument list and its options. It is immutable, hashable and picklable."""

    argv: tuple[str | bytes, ...]
    _encoded: bytes  # the arguments, with a NUL between them
    _options: Mapping[str, Any] = {}  # those that differ from their defaults

    def __init__(self, argv: Sequence[Word], **options: Unpack[CommandOptions]) -> None:
        fields = self.__dict__
        fields["argv"], fields["_encoded"] = _argv(argv)
        if options:
            self._set(check_options(options))

    def _set(self, checked: Mapping[str, Any]) -> None:
        options = {**self._options, **checked}
        for name, value in checked.items():
            default = OPTIONS[name].default
            if value is default or (default is not None and value == default):
                del options[name]
        self.__dict__.update(checked, _options=options)

    def replace(self, **options: Unpack[CommandOptions]) -> Command:
        """A copy with these options changed."""
        return self._with(check_options(options))

    def _with(self, checked: Mapping[str, object]) -> Command:
        copy = object.__new__(type(self))
        copy.__dict__.update(self.__dict__)
        copy._set(checked)
        return copy

    def _without_secrets(self) -> Command:
        secret = self._options.keys() & {"env", "extra_env"}
        return self._with({name: self._options[name].hidden() for name in secret})

    def __setattr__(self, name: str, value: object) -> NoReturn:
        raise AttributeError("a Command is immutable: use replace() to make a changed copy")

    def __delattr__(self, name: str) -> NoReturn:
        raise AttributeError("a Command is immutable: use replace() to make a changed copy")

    def __reduce__(self) -> tuple[Any, ...]:
        # Only public names, so that a pickle does not depend on our private fields.
        plain = {k: dict(v) if isinstance(v, FrozenMap) else v for k, v in self._options.items()}
        return Command, (self.argv,), plain

    def __setstate__(self, options: Mapping[str, object]) -> None:
        self._set(check_options(options))

    def __eq__(self, other: object) -> bool:
        if not isinstance(other, Command):
            return NotImplemented
        return (self.argv, self._options) == (other.argv, other._options)

    def __hash__(self) -> int:
        return hash((self.argv, frozenset(self._options.items())))

    def __str__(self) -> str:
        words = [shlex.quote(os.fsdecode(word)) for word in self.argv]
        if "=" in words[0] and not words[0].startswith("'"):  # not an assignment
            words[0] = f"'{words[0]}'"
        return " ".join(words)

    def __repr__(self) -> str:
        options = self._without_secrets()._options
        shown = "".join(f", {name}={options[name]!r}" for name in OPTIONS if name in options)
        return f"Command({list(self.argv)!r}{shown})"


CommandLike: TypeAlias = Command | Sequence[Word]


def shell(script: str | bytes, *args: Word, **options: Unpack[CommandOptions]) -> Command:
    """Runs `script` with `/bin/sh`. `args` arrive as "$1", "$2"..., and are never parsed."""
    if not isinstance(script, (str, bytes)):
        raise TypeError(f"script must be str or bytes, not {type(script).__name__}")
    end_of_flags = ["--"] if checks.c_string("script", script).startswith((b"-", b"+")) else []
    parameters = ["sh", *args] if args else []
    return Command(["/bin/sh", "-c", *end_of_flags, script, *parameters], **options)


def as_command(command: CommandLike, options: Mapping[str, Any]) -> Command:
    if isinstance(command, Command):
        return command.replace(**options) if options else command
    return Command(command, **options)


def _argv(argv: Any) -> tuple[tuple[str | bytes, ...], bytes]:
    if type(argv) is not list and type(argv) is not tuple:
        if isinstance(argv, (str, bytes, os.PathLike)):
            text = os.fsdecode(argv)
            words = text.split() if isinstance(argv, (str, bytes)) else [text]
            raise TypeError(
                f"a command is a list of arguments, not a bare {type(argv).__name__}: "
                f"write {words!r}, or aiochild.shell({text!r}) to have a shell parse it"
            )
        if isinstance(argv, (Mapping, AbstractSet)) or not isinstance(argv, Iterable):
            raise TypeError(f"a command is a list of arguments, not {type(argv).__name__}")
        argv = tuple(argv)
    if not argv:
        raise ValueError("argv is empty: it needs at least the program")
    try:  # The usual case, text alone, is checked all at once.
        encoded = "\0".join(argv).encode(checks.FS_ENCODING, checks.FS_ERRORS)
        if encoded.count(0) == len(argv) - 1:
            return tuple(argv), encoded
    except (TypeError, UnicodeEncodeError):
        pass
    encoded = b"\0".join([checks.c_string(f"argv[{i}]", word) for i, word in enumerate(argv)])
    return tuple(map(os.fspath, argv)), encoded
