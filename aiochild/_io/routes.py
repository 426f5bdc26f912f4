"""Where a child's three standard streams lead: the arguments, checked."""

from __future__ import annotations

import os
import stat
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any, Final, NamedTuple, Protocol, TypeAlias

from .._kernel import fds
from .._model import checks
from .._model.pty import Pty, check_pty
from . import file_objects
from .pipes import Pipe

# The values are those of the subprocess module, so its constants work too.
PIPE: Final = -1
STDOUT: Final = -2
DEVNULL: Final = -3
INHERIT: Final = None

NAMES = ("stdin", "stdout", "stderr")
TRUNCATE = os.O_WRONLY | os.O_CREAT | os.O_TRUNC


class HasFileno(Protocol):
    def fileno(self) -> int: ...


class Readable(Protocol):
    def read(self, size: int, /) -> Any: ...


class Writable(Protocol):
    def write(self, data: Any, /) -> object: ...


class ChildStream(Protocol):
    @property
    def _pipe(self) -> Pipe: ...


_Either: TypeAlias = int | HasFileno | ChildStream | os.PathLike[str] | os.PathLike[bytes] | None
Target: TypeAlias = _Either | Writable | Callable[[Any], object]
Stdin: TypeAlias = _Either | Readable
Redirect: TypeAlias = Target | Sequence[Target]
PtyLike: TypeAlias = bool | tuple[int, int] | Pty


@dataclass(eq=False)
class File:
    """A path. The child opens it itself where it can, since that can block."""

    path: bytes
    flags: int

    def flags_for_opening(self) -> int:
        """Call this just before each open."""
        return self.flags


class SharedFile(File):
    """An output that is opened many times: we truncate it once, and every open appends."""

    _is_truncated = False

    def flags_for_opening(self) -> int:
        if not self._is_truncated and os.path.isfile(self.path):
            try:
                fds.for_writing(self.path, os.O_WRONLY | os.O_TRUNC | os.O_NONBLOCK).close()
            except OSError:
                return self.flags | os.O_APPEND  # The open that follows reports it, or waits.
        self._is_truncated = True
        return self.flags & ~os.O_TRUNC | os.O_APPEND


class Fed(NamedTuple):
    """An object that we read, and copy to a pipe."""

    file: Any


class Tee(NamedTuple):
    """A pipe that we read, and copy to each of the targets.

    A target is a descriptor, a `File`, a function, an object with `write`, or a `Sink`.
    """

    targets: tuple[Any, ...]
    is_piped: bool  # PIPE is among them
    pipe: tuple[fds.Fd, fds.Fd] | None = None  # if it has to exist before the child


Route: TypeAlias = int | File | Fed | Tee | Pipe | None


class Routes(NamedTuple):
    """Where the three streams lead. A number is a descriptor, or one of the constants."""

    stdin: Route
    stdout: Route
    stderr: Route
    pty: Pty | None = None
    objects: tuple[tuple[str, Any], ...] = ()  # for `file_objects.line_up`
    encoding: str | None = None  # for the targets that take text
    errors: str = "surrogateescape"

    def terminal_on_stdin(self) -> int | None:
        number = 0 if self.stdin is None else self.stdin
        return number if type(number) is int and number >= 0 and os.isatty(number) else None

    def files(self) -> Iterator[File]:
        for route in (self.stdout, self.stderr):
            yield from (each for each in targets_of(route) if isinstance(each, File))

    def shared(self) -> Routes:
        """These routes for several children, with a `SharedFile` for each output `File`."""
        shared = {
            file.path: file if isinstance(file, SharedFile) else SharedFile(file.path, file.flags)
            for file in self.files()
        }
        return self._with_targets(lambda each: shared[each.path] if type(each) is File else each)

    def with_one_name_a_file(self, known: Iterable[File] = ()) -> Routes:
        """Each regular file goes by its first name or descriptor, and takes a stream once."""
        names: dict[object, Any] = {_identity(file): file for file in known}

        def renamed(target: Any) -> Any:
            identity = _identity(target) if isinstance(target, (int, File)) else None
            return target if identity is None else names.setdefault(identity, target)

        return self._with_targets(renamed)

    def _with_targets(self, changed: Callable[[Any], Any]) -> Routes:
        def of(route: Route) -> Any:
            if not isinstance(route, Tee):
                return changed(route)
            distinct = {id(target): target for target in map(changed, route.targets)}
            return route._replace(targets=tuple(distinct.values()))

        return self._replace(stdout=of(self.stdout), stderr=of(self.stderr))


def is_seen(route: Route) -> bool:
    """Whether the output passes through us."""
    return route == PIPE or isinstance(route, Tee)


def is_captured(route: Route) -> bool:
    return route.is_piped if isinstance(route, Tee) else route == PIPE


def targets_of(route: Route) -> tuple[Any, ...]:
    return route.targets if isinstance(route, Tee) else (route,)


def as_tee(number: int, route: Route) -> Tee:
    """The same targets, by way of us."""
    if isinstance(route, Tee):
        return route
    if isinstance(route, Pipe) or route == STDOUT:
        what = "STDOUT" if route == STDOUT else "another child's stream"
        raise ValueError(f"{NAMES[number]} cannot go both to {what} and elsewhere")
    if route in (PIPE, DEVNULL):
        return Tee((), route == PIPE)
    return Tee((number if route is None else route,), False)


def check_routes(
    stdin: Any, stdout: Any, stderr: Any, pty: Any = False, input: Any = None
) -> Routes:
    objects: list[tuple[str, Any]] = []
    source = _route(0, stdin, objects)
    output, errors = _route(1, stdout, objects), _route(2, stderr, objects)
    if (terminal := check_pty(pty)) is not None:
        if (
            source not in (DEVNULL, PIPE)
            or errors not in (None, PIPE, STDOUT)
            or not (output is None or is_seen(output))
        ):
            raise ValueError(
                "with pty, all three streams are the terminal: leave them unset, "
                "or make stdout a list or a function"
            )
        source, output, errors = PIPE, PIPE if output is None else output, STDOUT
    if errors is output and isinstance(output, Pipe):
        errors = STDOUT
    routes = Routes(source, output, errors, terminal, tuple(objects))
    return _without_clashes(routes, input)


def _route(number: int, value: Any, objects: list[tuple[str, Any]]) -> Route:
    name = NAMES[number]
    if value is None and number:
        objects.append((name, None))
    if value is None or (type(value) is int and value in (PIPE, DEVNULL)):
        return value
    if isinstance(value, int) and value == STDOUT:
        if number != 2:
            raise ValueError(f"STDOUT is for stderr only, not {name}")
        return STDOUT
    if isinstance(value, os.PathLike):
        return File(checks.c_string(name, value), TRUNCATE if number else os.O_RDONLY)
    if isinstance(pipe := getattr(value, "_pipe", None), Pipe):
        if pipe.writes != bool(number) or pipe.is_terminal:
            wanted = "stdin" if number else "stdout or stderr"
            raise ValueError(f"of another child's streams, only a piped {wanted} can be {name}")
        return pipe
    if number and isinstance(value, (list, tuple)):
        return _list(number, value, objects)
    if getattr(value, "closed", False) is True:
        raise ValueError(f"{name} is a closed file")
    method = "write" if number else "read"
    value = file_objects.unwrapped(value, method)
    if isinstance(value, int) or file_objects.is_its_descriptor(value, method):
        if not isinstance(value, int) and not file_objects.is_async(getattr(value, method, None)):
            objects.append((name, value))
        return checks.descriptor(name, value)
    if not number and hasattr(value, method):
        return Fed(value)
    if number and (hasattr(value, method) or callable(value)):
        return Tee((value,), False)
    kinds = "a file, a Path, a function or a list" if number else "a file or a Path"
    hint = ""
    if isinstance(value, (str, bytes)):
        hint = ": for a file use pathlib.Path" + ("" if number else ", and for data use input")
    raise TypeError(
        f"{name} must be PIPE, DEVNULL, INHERIT, a descriptor, {kinds}, "
        f"not {type(value).__name__}{hint}"
    )


def _list(number: int, values: Sequence[Any], objects: list[tuple[str, Any]]) -> Route:
    if not values:
        raise ValueError(f"{NAMES[number]} is an empty list: use DEVNULL")
    tees = [as_tee(number, _route(number, value, objects)) for value in values]
    targets = tuple(target for tee in tees for target in tee.targets)
    is_piped = any(tee.is_piped for tee in tees)
    return Tee(targets, is_piped) if targets or not is_piped else PIPE


def _without_clashes(routes: Routes, input: Any) -> Routes:
    """Two opens of one file overwrite each other, whatever names they use."""
    stdin, stdout, stderr = routes[:3]
    outputs = (*targets_of(stdout), *targets_of(stderr))
    if not any(isinstance(each, File) or (type(each) is int and each >= 0) for each in outputs):
        return routes
    read = _identity(0 if stdin is None else stdin.file if isinstance(stdin, Fed) else stdin)
    for file in routes.files():
        written = _identity(file)
        if (
            isinstance(written, tuple)
            and written in (read, _identity(input))
            and os.stat(file.path).st_size
        ):
            option = "stdin" if written == read else "input"
            raise ValueError(
                f"{os.fsdecode(file.path)!r} is both {option} and an output, "
                "so it would be emptied before it is read"
            )
    if isinstance(stdout, Tee) or isinstance(stderr, Tee):
        return routes.with_one_name_a_file()
    one = _identity(1 if stdout is None else stdout)
    if (one is not None and one == _identity(2 if stderr is None else stderr)) or (
        isinstance(stdout, File) and isinstance(stderr, File) and stdout.path == stderr.path
    ):
        return routes._replace(stderr=STDOUT)
    return routes


def _identity(place: Any) -> object:
    """What tells a regular file, or one that is yet to be made, from all others. Or None."""
    try:
        if isinstance(place, File):
            found = os.stat(place.path)
        else:
            found = os.fstat(place if isinstance(place, int) else place.fileno())
    except FileNotFoundError:
        return os.path.realpath(place.path) if place.flags & os.O_CREAT else None
    except (AttributeError, OSError, OverflowError, ValueError):
        return None
    return (found.st_dev, found.st_ino) if stat.S_ISREG(found.st_mode) else None
