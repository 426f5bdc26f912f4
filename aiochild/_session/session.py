"""`ShellSession`: a saved state, and a place in which each line takes it up in a fresh bash."""

from __future__ import annotations

import dataclasses
import errno
import os
from collections.abc import Iterable, Mapping
from contextlib import ExitStack
from functools import partial
from pathlib import Path
from types import TracebackType
from typing import Any, Literal, Self, Unpack, overload

from .._api.child import on_start_of
from .._engine.execution import Execution
from .._engine.lifecycle import Lifecycle
from .._engine.settings import CollectOptions, Settings, StreamOptions
from .._engine.shutdown import until_started
from .._io.routes import DEVNULL, PIPE, STDOUT, Routes
from .._kernel.plan import Plan
from .._loops.current import current_loop
from .._loops.fifo import Fifo
from .._loops.interface import uninterrupted
from .._loops.reactor import Reactor
from .._loops.scope import Scope
from .._model import checks
from .._model.command import Command, given_options
from .._model.limits import Limits
from .._model.options import OPTIONS, CommandOptions
from .._model.result import Result
from . import bash, job
from .job import BackgroundJob
from .line import ForegroundLine, Line
from .place import Place
from .routes import through_pipes

_JOB_OUTPUT = 2**20

# The options of a `Command` that each line takes from the session, and those that it may be given.
_INHERITED = ("rlimits", "stop_signal", "grace", "ok_codes")
_OF_A_LINE = ("limits", "stop_signal", "grace", "ok_codes")
_REFUSED = {
    "contain": "it always contains the whole tree",
    "linger": "what a line leaves behind runs on until the session ends",
    "die_with_parent": "it always ends with this process",
    "pass_fds": "a line gets only its three streams",
}


class LineRunOptions(CollectOptions, StreamOptions, total=False):
    on_start: Any
    limits: Limits | None
    stop_signal: int
    grace: float
    ok_codes: Iterable[int]


class ShellSession:
    """One place in which lines of bash run, each with the state that the last one left.

    The directory, variables, functions, aliases, the umask and the shell's options persist. Each
    line is a fresh bash, so no line can break the session. All that the lines start shares one
    sandbox and one set of limits. Leaving the block stops it all, and so does this process's death.

    Args:
        cwd, env, extra_env, umask: What the first line begins with, as for a `Command`.
        executable: The bash to use. The default is the one in `PATH`.
        sandbox: One `Sandbox` for all lines, which share its loopback and temporary folder.
        limits: `Limits` on everything in the session together. Past them it is all killed, and the
            next line starts afresh from the saved state.
        user, group, extra_groups, nice, rlimits: As for a `Command`, for every line.
        stop_signal, grace, ok_codes: The defaults for each line. The first two also end the block.

    Raises:
        TypeError, ValueError: An option is wrong, or is not one of these.
        OSError: On entering the block: there is no bash, or `cwd` or the sandbox cannot be had.

    Example:
        async with ShellSession(cwd=work, sandbox=Sandbox(write=[work])) as session:
            await session.run("cd app && source .venv/bin/activate")
            result = await session.run("pytest", timeout=60, check=False, text=True)
    """

    def __init__(self, **options: Unpack[CommandOptions]) -> None:
        for name in options:
            if name not in OPTIONS:
                raise TypeError(
                    f"a ShellSession has no option {name!r}: it takes "
                    f"{', '.join(each for each in OPTIONS if each not in _REFUSED)}, "
                    "and each call of run() takes options such as timeout and text"
                )
        self._command = Command(["bash"], **options)
        given = given_options(self._command)
        for name, reason in _REFUSED.items():
            if name in given and (name, given[name]) != ("contain", "tree"):
                raise TypeError(f"a ShellSession has no option {name!r}: {reason}")
        self._inherited = {name: given[name] for name in _INHERITED if name in given}
        self._loop: Reactor | None = None  # once the block is entered
        self._owner = 0  # the pid of the process that entered it
        self._is_closed = False
        self._place: Place | None = None
        self._turn_to_open = Fifo([True])
        self._state: bash.State | None = None
        self._notice = ""  # for the next line's stderr
        self._running: set[Lifecycle] = set()

    def __repr__(self) -> str:
        return f"<ShellSession {'closed' if self._is_closed else 'in'} {str(self.cwd)!r}>"

    @property
    def cwd(self) -> Path:
        """The directory in which the next line starts."""
        cwd = (self._command.cwd or ".") if self._state is None else self._state.cwd
        return Path(os.fsdecode(cwd)).absolute()

    # ---- The block

    @uninterrupted
    async def __aenter__(self) -> Self:
        if self._loop is not None:
            raise RuntimeError("a ShellSession can be entered only once")
        self._loop, self._owner = current_loop(), os.getpid()
        command, here = self._command, self.cwd
        program = os.fsencode(command.executable or "bash")
        self._bash = os.path.join(os.fsencode(here), program) if b"/" in program else program
        self._command = command.replace(
            env=Plan(command).environment.variables,
            extra_env=None,
            executable=None,
            rlimits=None,
            contain="tree",
            linger=0,
        )
        try:
            await self._open_place()
            self._command = _as_of_now(self._command)
            first = await self._run(":", {"check": False}, is_users=False)
            if first.stopped_by is not None:
                first.check()
            if self._state is None:
                what = "a shell session needs bash 4.4 or later, and this program saved no state"
                raise OSError(errno.ENOEXEC, what, os.fsdecode(self._bash))
        except BaseException as error:
            await self._aclose(error)
            raise
        return self

    @uninterrupted
    async def __aexit__(
        self,
        kind: type[BaseException] | None,
        error: BaseException | None,
        trace: TracebackType | None,
    ) -> None:
        await self._aclose(error)

    async def _aclose(self, cause: BaseException | None) -> None:
        self._is_closed = True
        for lifecycle in list(self._running):
            lifecycle.signal(0, to_end_it=True)  # The session's keeper sends the real signals.
        try:
            if self._place is not None:
                await self._place.aclose(cause)
        finally:
            for lifecycle in list(self._running):
                lifecycle.advance()

    def _check_caller(self) -> Reactor:
        loop = current_loop()
        if self._loop is None:
            raise RuntimeError("this ShellSession has not been entered: use `async with`")
        if self._owner != os.getpid():
            raise RuntimeError("this ShellSession belongs to the process that this one forked from")
        if loop.native is not self._loop.native:
            raise RuntimeError("this ShellSession belongs to another event loop")
        return loop

    def _check_open(self) -> None:
        if self._is_closed:
            raise RuntimeError("this ShellSession has ended")

    async def _open_place(self) -> Place:
        """The place for the next line. It is a new one if the last has been killed."""
        loop = self._check_caller()
        await self._turn_to_open.acquire(loop)
        try:
            self._check_open()
            old = self._place
            if old is not None and old.is_usable():
                return old
            if old is not None:
                await old.aclose()
                if old.breach is not None and not old.is_breach_told:
                    self._notice = f"what earlier lines left running {old.breach.describe(None)}"
            self._place = place = await Place.open(loop, self._command)
            if self._is_closed:
                await place.aclose()
            self._check_open()
            return place
        finally:
            self._turn_to_open.release(True)

    # ---- Lines

    def _line_command(self, line: str | bytes, options: Mapping[str, Any]) -> Command:
        """What a line's result shows as its command."""
        if not isinstance(line, (str, bytes)):
            raise TypeError(f"a line is a str or bytes, not {type(line).__name__}")
        checks.c_string("line", line)
        command = Command(["bash", "-c", line], **{**self._inherited, **options})
        for name in options:
            if name not in _OF_A_LINE:
                raise TypeError(
                    f"a session's line has no option {name!r}: "
                    "give it to the ShellSession, or set it in the line itself"
                )
        return command.replace(contain="tree", linger=None)

    def _invoke(self, place: Place, line: str | bytes, **how: bool) -> bash.Invocation:
        notice, self._notice = self._notice, ""
        text = os.fsencode(line)
        return bash.invoke(
            self._bash,
            place.variables,
            self._state,
            text,
            side_folder=place.starter.side_folder,
            notice=notice,
            **how,
        )

    def _track(self, lifecycle: Lifecycle) -> None:
        if lifecycle.is_over:
            self._running.discard(lifecycle)
        else:
            self._running.add(lifecycle)

    @overload
    async def run(
        self,
        line: str | bytes,
        *,
        text: Literal[False] = False,
        encoding: None = None,
        **options: Unpack[LineRunOptions],
    ) -> Result[bytes]: ...
    @overload
    async def run(
        self,
        line: str | bytes,
        *,
        text: Literal[True],
        encoding: str | None = None,
        **options: Unpack[LineRunOptions],
    ) -> Result[str]: ...
    @overload
    async def run(
        self,
        line: str | bytes,
        *,
        text: bool = False,
        encoding: str,
        **options: Unpack[LineRunOptions],
    ) -> Result[str]: ...
    @overload
    async def run(
        self,
        line: str | bytes,
        *,
        text: bool = False,
        encoding: str | None = None,
        **options: Unpack[LineRunOptions],
    ) -> Result[Any]: ...
    async def run(self, line: str | bytes, **options: Any) -> Result[Any]:
        """Runs a line of bash from the present state, and keeps the state that it leaves.

        It returns when the line's shell exits. What the line left with `&` runs on until the
        session ends: `leftovers` lists it, and its later output is discarded. A timeout, a
        cancellation or a limit ends all that this line started, and the state stays as it was.
        Calls may overlap, and then the state of the last to end is kept.

        Args:
            line: Any bash, which may have many lines and here-documents.
            limits: `Limits` for this line alone, within the session's.
            stop_signal, grace, ok_codes: In place of the session's.
            options: The run options of `aiochild.run`, such as `timeout`, `check`, `text`, `input`,
                `stderr` and `max_output`.

        Raises:
            ChildFailed, ChildTimeout, OutputLimitExceeded: As for `aiochild.run`. The last is also
                for a line that leaves more than 16 MiB of state.
            LimitExceeded: The line passed its own `limits`, or the session passed the session's.
            RuntimeError: The session is not open, or belongs to another loop.
            TypeError, ValueError: An argument is wrong. Nothing has started.

        Example:
            await session.run("export NAME=world; cd /tmp")
            result = await session.run('echo "hello $NAME from $PWD"', text=True, timeout=10)
        """
        return await self._run(line, options)

    @uninterrupted
    async def _run(
        self, text: str | bytes, options: dict[str, Any], is_users: bool = True
    ) -> Result[Any]:
        settings = Settings(options)
        routes = settings.take_routes(options)
        command = self._line_command(text, options)
        with ExitStack() as stack:
            routes = through_pipes(routes, stack, has_sandbox=self._command.sandbox is not None)
            place = await self._open_place()
            scope = Scope(current_loop())
            invocation = self._invoke(place, text, saves=True, has_pty=routes.pty is not None)
            line = ForegroundLine(place, invocation, self._track)
            stack.callback(line.close)
            execution = Execution(scope, settings, partial(line.start, can_be_faked=is_users))
            await execution.run([command], routes, on_start_of(scope, settings))
            await line.review()
            left_running: tuple[tuple[int, str], ...] = ()
            if line.ran_its_course:
                self._state = line.saved_state() or self._state
                left_running = line.let_leftovers_run()
            place.is_breach_told = place.breach is not None
            result = line.blame_session(execution.result(has_failed=place.is_breach_told))
        if left_running:
            result = dataclasses.replace(result, leftovers=left_running)
        return execution.checked(result)

    @overload
    async def start(
        self,
        line: str | bytes,
        *,
        max_output: int | None = _JOB_OUTPUT,
        limits: Limits | None = None,
        text: Literal[False] = False,
    ) -> BackgroundJob[bytes]: ...
    @overload
    async def start(
        self,
        line: str | bytes,
        *,
        max_output: int | None = _JOB_OUTPUT,
        limits: Limits | None = None,
        text: Literal[True],
    ) -> BackgroundJob[str]: ...
    @uninterrupted
    async def start(
        self,
        line: str | bytes,
        *,
        max_output: int | None = _JOB_OUTPUT,
        limits: Limits | None = None,
        text: bool = False,
    ) -> BackgroundJob[Any]:
        """Starts a line of bash in the background, from the present state, which it never changes.

        Args:
            line: Any bash. Its stdin is empty.
            max_output: The bytes of unread output to keep, which are the newest. `None` keeps all.
            limits: `Limits` for this job alone, within the session's.
            text: Has the job's `read` give `str`, from UTF-8, in place of bytes.

        Raises:
            OSError: The job's shell could not start.
            RuntimeError: The session is not open, or belongs to another loop.
            TypeError, ValueError: An argument is wrong. Nothing has started.

        Example:
            build = await session.start("make -j4", text=True)
            print(await build.wait(timeout=600), await build.read())
        """
        settings = Settings({"max_output": max_output, "text": text})
        command = self._line_command(line, {"limits": limits})
        place = await self._open_place()
        scope = Scope(current_loop())
        background = Line(place, self._invoke(place, line, saves=False), self._track)
        try:
            started = await background.start(scope, command, Routes(DEVNULL, PIPE, STDOUT))
            handle = job.follow(scope, background, settings, self._check_caller)
            await until_started(scope, started)
        except BaseException:
            background.close()
            raise
        return handle


def _as_of_now(command: Command) -> Command:
    """The command for a later place, which must not depend on anybody's directory by then."""
    if (sandbox := command.sandbox) is None:
        return command.replace(cwd="/")

    def absolute(paths: Iterable[Any]) -> list[str]:
        expanded = (os.path.expanduser(os.fsdecode(path)) for path in paths)
        return [
            path if os.path.isabs(path) else os.path.join(os.getcwd(), path) for path in expanded
        ]

    fields = ("write", "read", "read_only", "hide", "private")
    listed: dict[str, Any] = {
        name: absolute(paths) for name in fields if (paths := getattr(sandbox, name))
    }
    return command.replace(cwd="/", sandbox=dataclasses.replace(sandbox, **listed))
