"""Where a child's three standard streams lead."""

from __future__ import annotations

import os
from typing import Any, Final, NamedTuple, Protocol, TypeAlias

from . import _checks as check
from . import _terminal
from ._kernel import fds
from ._kernel.native import lib
from ._kernel.plan import Plan, require_open
from ._loops import Loop
from ._pipes import Pipe, Reader, Writer

# The values are those of the subprocess module, so its constants work too.
PIPE: Final = -1
STDOUT: Final = -2
DEVNULL: Final = -3
INHERIT: Final = None

NAMES = ("stdin", "stdout", "stderr")
TRUNCATE = os.O_WRONLY | os.O_CREAT | os.O_TRUNC


class HasFileno(Protocol):
    def fileno(self) -> int: ...


class ChildStream(Protocol):
    @property
    def _pipe(self) -> Pipe: ...


class File(NamedTuple):
    """A path that the child opens itself, since that can block."""

    path: bytes
    flags: int


Redirect: TypeAlias = "int | HasFileno | ChildStream | os.PathLike[str] | os.PathLike[bytes] | None"
Pty: TypeAlias = "bool | tuple[int, int]"
Route: TypeAlias = "int | File | Pipe | None"


class Routes(NamedTuple):
    """Checked arguments. A number is a descriptor, or one of the constants."""

    stdin: Route
    stdout: Route
    stderr: Route
    terminal: tuple[int, int] | None = None

    def reads_a_terminal(self) -> bool:
        number = 0 if self.stdin is None else self.stdin
        return isinstance(number, int) and number >= 0 and os.isatty(number)

    def writes_a_file(self) -> bool:
        return isinstance(self.stdout, File) or isinstance(self.stderr, File)

    def shared(self, *, first: bool) -> Routes:
        """For one of several children: only the first truncates a file, and all append."""
        flags = (TRUNCATE if first else TRUNCATE & ~os.O_TRUNC) | os.O_APPEND
        stdout, stderr = (
            File(route.path, flags) if isinstance(route, File) else route
            for route in (self.stdout, self.stderr)
        )
        return self._replace(stdout=stdout, stderr=stderr)


def check_routes(stdin: Any, stdout: Any, stderr: Any, pty: Any = False) -> Routes:
    source, output, errors = _route(0, stdin), _route(1, stdout), _route(2, stderr)
    if errors == output and isinstance(output, (File, Pipe)):
        errors = STDOUT  # Two opens of one file would overwrite each other.
    if pty is False or pty is None:
        return Routes(source, output, errors)
    if (
        source not in (DEVNULL, PIPE)
        or output not in (None, PIPE)
        or errors not in (None, PIPE, STDOUT)
    ):
        raise ValueError("with pty, all three streams are the terminal: leave them unset")
    if pty is True:
        return Routes(PIPE, PIPE, STDOUT, _terminal.DEFAULT_SIZE)
    if not isinstance(pty, (tuple, list)) or len(pty) != 2:
        raise TypeError("pty must be True, False or (rows, columns)")
    return Routes(PIPE, PIPE, STDOUT, _terminal.check_size(*pty))


def _route(target: int, value: Any) -> Route:
    if value is None or (type(value) is int and value in (PIPE, DEVNULL)):
        return value
    name = NAMES[target]
    if isinstance(value, int) and value == STDOUT:
        if target != 2:
            raise ValueError(f"STDOUT is for stderr only, not {name}")
        return STDOUT
    if isinstance(value, os.PathLike):
        return File(check.c_string(name, value), TRUNCATE if target else os.O_RDONLY)
    if isinstance(pipe := getattr(value, "_pipe", None), Pipe):
        if pipe.writes != bool(target) or pipe.is_terminal:
            wanted = "stdin" if target else "stdout or stderr"
            raise ValueError(f"of another child's streams, only a piped {wanted} can be {name}")
        return pipe
    if isinstance(value, int) or hasattr(value, "fileno"):
        return check.descriptor(name, value)
    hint = ""
    if isinstance(value, (str, bytes)):
        hint = ": for a file use pathlib.Path" + ("" if target else ", and for data use input")
    raise TypeError(
        f"{name} must be PIPE, DEVNULL, INHERIT, a descriptor, a file or a Path, "
        f"not {type(value).__name__}{hint}"
    )


class Stdio:
    """Our ends of one child's streams."""

    stdin: Writer | None = None
    stdout: Reader | None = None
    stderr: Reader | None = None
    terminal: fds.Fd | None = None

    def __init__(self) -> None:
        self.readers: list[Reader] = []
        self._childs_ends: list[fds.Fd] = []
        self.borrowed: list[tuple[Pipe, fds.Fd]] = []

    def connect(self, loop: Loop, routes: Routes, plan: Plan) -> None:
        """Adds the moves to the plan. Hold `fds.lock` until `launched` or `close`."""
        if routes.terminal is not None:
            self._connect_terminal(loop, routes.terminal, plan)
            return
        for target in (0, 1, 2):  # first all that is the caller's: see require_open
            route = routes[target]
            if type(route) is int:
                if route >= 0:
                    require_open(NAMES[target], route)
                    plan.move(route, target)
                elif route == DEVNULL:
                    plan.open(b"/dev/null", target, os.O_RDWR)
            elif isinstance(route, File):
                plan.open(route.path, target, route.flags)
            elif isinstance(route, Pipe):
                self._borrow(route, target, plan)
        if routes.stdin == PIPE:
            childs, ours = fds.pipe()
            self._give(childs, 0, plan)
            self.stdin = Writer(loop, ours)
        if routes.stdout == PIPE:
            self.stdout = self._output_pipe(loop, 1, plan)
        if routes.stderr == PIPE:
            self.stderr = self._output_pipe(loop, 2, plan)
        elif routes.stderr == STDOUT:
            plan.move(1 if routes.stdout is None else lib.AC_FROM_STDOUT, 2)

    def _give(self, fd: fds.Fd, target: int, plan: Plan) -> None:
        self._childs_ends.append(fd)
        plan.move(fd.number, target)

    def _output_pipe(self, loop: Loop, target: int, plan: Plan) -> Reader:
        ours, childs = fds.pipe()
        self._give(childs, target, plan)
        self.readers.append(reader := Reader(loop, ours))
        return reader

    def adopt_stdout(self, reader: Reader) -> None:
        """For a pipe that had to exist before this child."""
        self.stdout = reader
        self.readers.append(reader)

    def _connect_terminal(self, loop: Loop, size: tuple[int, int], plan: Plan) -> None:
        self.terminal, childs = _terminal.open_terminal()
        self._give(childs, 0, plan)
        plan.move(childs.number, 1)
        plan.move(childs.number, 2)
        plan.flags |= lib.AC_NEW_SESSION | lib.AC_TERMINAL
        _terminal.resize(self.terminal, size)
        self.stdin = _terminal.TerminalWriter(loop, self.terminal.dup())
        self.stdout = _terminal.TerminalReader(loop, self.terminal.dup())
        self.readers.append(self.stdout)

    def _borrow(self, pipe: Pipe, target: int, plan: Plan) -> None:
        name = NAMES[target]
        if isinstance(pipe, Reader) and (size := len(pipe.unconsumed())):
            raise ValueError(
                f"the stream for {name} has {size} bytes that were read ahead, "
                "and the new child would miss them: pass it as input instead"
            )
        if isinstance(pipe, Reader) and pipe.ended:
            plan.open(b"/dev/null", target, os.O_RDONLY)
        elif not pipe.is_open or pipe.is_watched:
            raise ValueError(f"the stream for {name} is closed, in use, or given to another child")
        else:
            self.borrowed.append((pipe, fd := pipe.lend()))
            plan.move(fd.number, target)

    def launched(self) -> None:
        while self._childs_ends:
            self._childs_ends.pop().close()

    def settle(self, *, started: bool) -> None:
        """Another child's stream now belongs to this one, or goes back if it did not start."""
        while self.borrowed:
            pipe, fd = self.borrowed.pop()
            if started:
                fd.close()
            else:
                pipe.take_back(fd)

    def close(self) -> None:
        self.launched()
        self.settle(started=False)
        if self.stdin is not None:
            self.stdin.close()
        for reader in self.readers:
            reader.close()
        if self.terminal is not None:
            self.terminal.close()
