"""The one table of a command's options: name, type, default and check."""

from __future__ import annotations

import signal
from collections.abc import Callable, Iterable, Mapping
from typing import Any, Literal, TypeAlias, TypedDict

from . import checks
from .checks import Word as Word
from .limits import Limits
from .maps import FrozenMap, Variables
from .sandbox import Sandbox

Contain: TypeAlias = Literal["auto", "process", "group", "tree"]
Check: TypeAlias = Callable[[str, Any], object]

_LARGEST_ID = 2**32 - 2


def _path(name: str, value: Any) -> Any:
    checks.c_string(name, value)
    return value


def _pass_fds(name: str, value: object) -> tuple[int, ...] | FrozenMap[int, int]:
    if not isinstance(value, Mapping):
        return tuple(
            checks.descriptor(f"an item of {name}", fd) for fd in checks.items(name, value)
        )
    moves = {
        checks.descriptor(f"a key of {name}", target): checks.descriptor(f"a value of {name}", fd)
        for target, fd in value.items()
    }
    if min(moves, default=3) < 3:
        raise ValueError(f"{name} cannot set descriptors 0 to 2: use stdin, stdout or stderr")
    return FrozenMap(moves)


def _identity(name: str, value: object) -> str | int:
    if isinstance(value, str):
        checks.c_string(name, value)
        return value
    return checks.integer(f"{name}, if not a name,", value, 0, _LARGEST_ID)


def _rlimits(name: str, value: object) -> FrozenMap[int, int | tuple[int, int]]:
    limits: dict[int, int | tuple[int, int]] = {}
    for key, limit in checks.mapping(name, value).items():
        resource = checks.integer(f"a resource in {name}", key, 0, 15)
        where = f"{name}[{resource}]"
        if not isinstance(limit, (tuple, list)):
            limits[resource] = checks.integer(where, limit, -1, 2**64 - 1)
            continue
        if len(limit) != 2:
            raise ValueError(f"{where} must be one limit or (soft, hard)")
        soft, hard = (checks.integer(where, each, -1, 2**64 - 1) for each in limit)
        if soft % 2**64 > hard % 2**64:  # -1 is RLIM_INFINITY
            raise ValueError(f"{where} has a soft limit above its hard limit")
        limits[resource] = (soft, hard)
    return FrozenMap(limits)


def _groups(name: str, value: object) -> tuple[str | int, ...]:
    return tuple(_identity(name, group) for group in checks.items(name, value))


def _exit_codes(name: str, value: object) -> tuple[int, ...]:
    codes = tuple(
        checks.integer(f"an item of {name}", c, 0, 255) for c in checks.items(name, value)
    )
    if not codes:
        raise ValueError(f"{name} is empty, so the command could never succeed")
    return codes


def _between(lowest: int, highest: int) -> Check:
    return lambda name, value: checks.integer(name, value, lowest, highest)


def _contain(name: str, value: object) -> object:
    return checks.choice(name, value, "auto", "process", "group", "tree")


def _instance_of(kind: type) -> Check:
    def check(name: str, value: object) -> object:
        if not isinstance(value, kind):
            found = type(value).__name__
            raise TypeError(f"{name} must be an aiochild.{kind.__name__}, not {found}")
        return value

    return check


class _Unchosen(float):
    """A default whose meaning differs from that of the same number when a caller gives it."""

    def __reduce__(self) -> tuple[Any, ...]:
        return float, (float(self),)


class _Option:
    """A row of the table. It replaces itself with its default, as an attribute of the class."""

    def __init__(self, default: object, check: Check) -> None:
        self.default = default
        self.check = check

    def is_default(self, value: object) -> bool:
        if self.default is None or isinstance(self.default, _Unchosen):
            return value is self.default
        return value == self.default

    def __set_name__(self, owner: type, name: str) -> None:
        OPTIONS[name] = self
        setattr(owner, name, self.default)


OPTIONS: dict[str, _Option] = {}
_option: Callable[[object, Check], Any] = _Option


class Options:
    """The options as the attributes of a `Command`."""

    cwd: Word | None = _option(None, _path)
    env: Mapping[Any, Any] | None = _option(None, Variables.checked)
    extra_env: Mapping[Any, Any] | None = _option(None, Variables.checked)
    executable: Word | None = _option(None, _path)
    pass_fds: tuple[int, ...] | Mapping[int, int] = _option((), _pass_fds)
    user: str | int | None = _option(None, _identity)
    group: str | int | None = _option(None, _identity)
    extra_groups: tuple[str | int, ...] | None = _option(None, _groups)
    umask: int | None = _option(None, _between(0, 0o777))
    nice: int | None = _option(None, _between(-checks.INT_MAX, checks.INT_MAX))
    rlimits: Mapping[int, int | tuple[int, int]] | None = _option(None, _rlimits)
    limits: Limits | None = _option(None, _instance_of(Limits))
    sandbox: Sandbox | None = _option(None, _instance_of(Sandbox))
    contain: Contain = _option("auto", _contain)
    die_with_parent: bool = _option(True, checks.flag)
    stop_signal: int = _option(signal.SIGTERM, checks.signal_number)
    grace: float = _option(5.0, checks.seconds)
    linger: float | None = _option(_Unchosen(1.0), checks.optional_seconds)
    ok_codes: tuple[int, ...] = _option((0,), _exit_codes)


class CommandOptions(TypedDict, total=False):
    """The options of `Command` as keywords, for a wrapper that passes them on.

    Example:
        def git(*args: str, **options: Unpack[CommandOptions]) -> Command:
            return Command(["git", *args], **options)
    """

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
    limits: Limits | None
    sandbox: Sandbox | None
    contain: Contain
    die_with_parent: bool
    stop_signal: int
    grace: float
    linger: float | None
    ok_codes: Iterable[int]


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
        if (option := OPTIONS.get(name)) is None:
            hint = _HINTS.get(name) or f"a command's options are {', '.join(OPTIONS)}"
            raise TypeError(f"unknown option {name!r}: {hint}")
        is_default = value is None and option.default is None
        checked[name] = None if is_default else option.check(name, value)
    return checked
