"""What to start, and how to stop it."""

from __future__ import annotations

import os
import shlex
import signal
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from collections.abc import Set as AbstractSet
from typing import Any, Literal, NoReturn, TypeAlias, TypedDict, TypeVar, Unpack

from . import _checks as check

Word: TypeAlias = "str | bytes | os.PathLike[str] | os.PathLike[bytes]"
Contain: TypeAlias = Literal["auto", "process", "group", "tree"]
CommandLike: TypeAlias = "Command | Sequence[Word]"

K = TypeVar("K")
V = TypeVar("V")

_HIDDEN = "<hidden>"
_LARGEST_ID = 2**32 - 2


class CommandOptions(TypedDict, total=False):
    cwd: Word | None
    env: Mapping[str, Word] | Mapping[bytes, Word] | None
    extra_env: Mapping[str, Word | None] | Mapping[bytes, Word | None] | None
    executable: Word | None
    pass_fds: Iterable[int] | Mapping[int, int]
    user: str | int | None
    group: str | int | None
    extra_groups: Iterable[str | int] | None
    umask: int | None
    nice: int | None
    rlimits: Mapping[int, int | tuple[int, int]] | None
    contain: Contain
    die_with_parent: bool
    stop_signal: int
    grace: float
    linger: float | None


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


class Command:
    """An argument list and its options. It is immutable, hashable and picklable."""

    argv: tuple[str | bytes, ...]
    cwd: Word | None = None
    env: Mapping[Any, Any] | None = None
    extra_env: Mapping[Any, Any] | None = None
    executable: Word | None = None
    pass_fds: tuple[int, ...] | Mapping[int, int] = ()
    user: str | int | None = None
    group: str | int | None = None
    extra_groups: tuple[str | int, ...] | None = None
    umask: int | None = None
    nice: int | None = None
    rlimits: Mapping[int, int | tuple[int, int]] | None = None
    contain: Contain = "auto"
    die_with_parent: bool = True
    stop_signal: int = signal.SIGTERM
    grace: float = 5.0
    linger: float | None = 1.0

    _encoded: tuple[bytes, ...]

    def __init__(self, argv: Sequence[Word], **options: Unpack[CommandOptions]) -> None:
        fields = self.__dict__
        fields["argv"], fields["_encoded"] = _argv(argv)
        if options:
            fields.update(check_options(options))

    def replace(self, **options: Unpack[CommandOptions]) -> Command:
        """A copy with these options changed."""
        return self._with(check_options(options))

    def _with(self, fields: Mapping[str, object]) -> Command:
        copy = object.__new__(type(self))
        copy.__dict__.update(self.__dict__, **fields)
        return copy

    def _without_secrets(self) -> Command:
        hidden = {}
        for option in ("env", "extra_env"):
            if variables := getattr(self, option):
                pairs = variables.items()
                hidden[option] = FrozenMap({k: None if v is None else _HIDDEN for k, v in pairs})
        return self._with(hidden) if hidden else self

    def _changed_options(self) -> dict[str, Any]:
        values = ((name, getattr(self, name)) for name in _CHECKS)
        return {name: value for name, value in values if value != getattr(Command, name)}

    def __setattr__(self, name: str, value: object) -> NoReturn:
        raise AttributeError("a Command is immutable: use replace() to make a changed copy")

    def __delattr__(self, name: str) -> NoReturn:
        raise AttributeError("a Command is immutable: use replace() to make a changed copy")

    def __reduce__(self) -> tuple[Any, ...]:
        # Only public names, so that a pickle does not depend on our private fields.
        return Command, (self.argv,), _plain(self._changed_options())

    def __setstate__(self, options: Mapping[str, object]) -> None:
        self.__dict__.update(check_options(options))

    def __eq__(self, other: object) -> bool:
        if not isinstance(other, Command):
            return NotImplemented
        return (self.argv, self._changed_options()) == (other.argv, other._changed_options())

    def __hash__(self) -> int:
        return hash((self.argv, *self._changed_options().items()))

    def __str__(self) -> str:
        words = [shlex.quote(os.fsdecode(word)) for word in self.argv]
        if "=" in words[0] and not words[0].startswith("'"):  # not an assignment
            words[0] = f"'{words[0]}'"
        return " ".join(words)

    def __repr__(self) -> str:
        options = self._without_secrets()._changed_options()
        shown = "".join(f", {name}={value!r}" for name, value in options.items())
        return f"Command({list(self.argv)!r}{shown})"


def shell(script: str | bytes, *args: Word, **options: Unpack[CommandOptions]) -> Command:
    """Runs `script` with `/bin/sh`. `args` arrive as "$1", "$2"..., and are never parsed."""
    if not isinstance(script, (str, bytes)):
        raise TypeError(f"script must be str or bytes, not {type(script).__name__}")
    end_of_flags = ["--"] if check.c_string("script", script).startswith((b"-", b"+")) else []
    parameters = ["sh", *args] if args else []
    return Command(["/bin/sh", "-c", *end_of_flags, script, *parameters], **options)


def as_command(command: CommandLike, options: Mapping[str, Any]) -> Command:
    if isinstance(command, Command):
        return command.replace(**options) if options else command
    return Command(command, **options)


def _plain(options: dict[str, Any]) -> dict[str, Any]:
    return {k: dict(v) if isinstance(v, FrozenMap) else v for k, v in options.items()}


def _argv(argv: Any) -> tuple[tuple[str | bytes, ...], tuple[bytes, ...]]:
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
    try:
        encoded = tuple(map(os.fsencode, argv))
    except (TypeError, UnicodeEncodeError):
        encoded = (b"\0",)
    if 0 in b"".join(encoded):  # Only now find the word at fault.
        encoded = tuple(check.c_string(f"argv[{i}]", word) for i, word in enumerate(argv))
    return tuple(map(os.fspath, argv)), encoded


def _path(name: str, value: Any) -> Any:
    check.c_string(name, value)
    return value


def _mapping(name: str, value: object) -> dict[Any, Any]:
    if not isinstance(value, Mapping):
        raise TypeError(f"{name} must be a mapping, not {type(value).__name__}")
    return dict(value)


def _environment(name: str, value: object) -> FrozenMap[Any, Any]:
    variables = _mapping(name, value)
    for key, content in variables.items():
        encoded = check.c_string(f"a name in {name}", key)
        if not encoded or b"=" in encoded:
            shown = os.fsdecode(b"".join(encoded.partition(b"=")[:2]))
            raise ValueError(f"a name in {name} cannot be empty or contain '=': {shown!r}")
        if content is not None or name == "env":
            check.c_string(f"{name}[{key!r}]", content)
    return FrozenMap(variables)


def _items(name: str, value: object) -> Iterable[Any]:
    if isinstance(value, (str, bytes)) or not isinstance(value, Iterable):
        raise TypeError(f"{name} must be a sequence, not {type(value).__name__}")
    return value


def _pass_fds(name: str, value: object) -> tuple[int, ...] | FrozenMap[int, int]:
    if not isinstance(value, Mapping):
        return tuple(check.descriptor(f"an item of {name}", fd) for fd in _items(name, value))
    moves = {
        check.descriptor(f"a key of {name}", target): check.descriptor(f"a value of {name}", fd)
        for target, fd in value.items()
    }
    if min(moves, default=3) < 3:
        raise ValueError(f"{name} cannot set descriptors 0 to 2: use stdin, stdout or stderr")
    return FrozenMap(moves)


def _identity(name: str, value: object) -> str | int:
    if isinstance(value, str):
        check.c_string(name, value)
        return value
    return check.integer(f"{name}, if not a name,", value, 0, _LARGEST_ID)


def _rlimits(name: str, value: object) -> FrozenMap[int, int | tuple[int, int]]:
    limits: dict[int, int | tuple[int, int]] = {}
    for key, limit in _mapping(name, value).items():
        resource = check.integer(f"a resource in {name}", key, 0, 15)
        where = f"{name}[{resource}]"
        if not isinstance(limit, (tuple, list)):
            limits[resource] = check.integer(where, limit, -1, 2**64 - 1)
            continue
        if len(limit) != 2:
            raise ValueError(f"{where} must be one limit or (soft, hard)")
        soft, hard = (check.integer(where, each, -1, 2**64 - 1) for each in limit)
        if soft % 2**64 > hard % 2**64:  # -1 is RLIM_INFINITY
            raise ValueError(f"{where} has a soft limit above its hard limit")
        limits[resource] = (soft, hard)
    return FrozenMap(limits)


def _contain(name: str, value: object) -> object:
    if value not in ("auto", "process", "group", "tree"):
        raise ValueError(f"{name} must be 'auto', 'process', 'group' or 'tree', not {value!r}")
    return value


_CHECKS: dict[str, Callable[[str, Any], object]] = {
    "cwd": _path,
    "env": _environment,
    "extra_env": _environment,
    "executable": _path,
    "pass_fds": _pass_fds,
    "user": _identity,
    "group": _identity,
    "extra_groups": lambda name, value: tuple(_identity(name, g) for g in _items(name, value)),
    "umask": lambda name, value: check.integer(name, value, 0, 0o777),
    "nice": lambda name, value: check.integer(name, value, -check.INT_MAX, check.INT_MAX),
    "rlimits": _rlimits,
    "contain": _contain,
    "die_with_parent": check.flag,
    "stop_signal": check.signal_number,
    "grace": check.seconds,
    "linger": check.optional_seconds,
}

_HINTS = {
    "shell": "use aiochild.shell(script)",
    "preexec_fn": "use user, umask, nice, rlimits or contain",
    "capture_output": "run() captures by default",
    "start_new_session": "use contain",
    "process_group": "use contain",
    "universal_newlines": "use text",
    "timeout": "it belongs to run(), collect() or wait()",
}


def check_options(options: Mapping[str, object]) -> dict[str, Any]:
    checked = {}
    for name, value in options.items():
        if name not in _CHECKS:
            hint = _HINTS.get(name) or f"a command's options are {', '.join(_CHECKS)}"
            raise TypeError(f"unknown option {name!r}: {hint}")
        is_default = value is None and getattr(Command, name) is None
        checked[name] = None if is_default else _CHECKS[name](name, value)
    return checked
