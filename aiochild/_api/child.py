"""`spawn`, and the public handle on a live child."""

from __future__ import annotations

import enum
import math
import signal
import time
import warnings
from collections.abc import Callable, Coroutine, Generator
from contextlib import suppress
from functools import cached_property
from types import TracebackType
from typing import Any, Literal, NoReturn, Self, Unpack, overload

from .._engine import results
from .._engine.execution import Execution, OnStart, drain
from .._engine.lifecycle import Lifecycle
from .._engine.settings import CollectOptions, Settings, checks_without
from .._engine.shutdown import shut_down, until_started
from .._engine.start import Started, start
from .._io.output import Output, Reader
from .._io.routes import DEVNULL, INHERIT, PtyLike, Redirect, Routes, Stdin, check_routes
from .._io.stdio import Stdio
from .._io.terminal import Terminal
from .._loops.current import current_loop
from .._loops.interface import uninterrupted
from .._loops.reactor import Reactor
from .._loops.scope import Scope
from .._model import checks
from .._model.command import Command, CommandLike, as_command
from .._model.errors import ChildError
from .._model.options import CommandOptions
from .._model.pty import Pty
from .._model.result import Result, describe
from .._model.status import ExitStatus, Usage
from .pidfd import PidFd
from .pipe_streams import InputStream, OutputStream

_KEY_REPEAT = 0.05
_COLLECT_OPTIONS = checks_without("on_start")


def spawn(
    command: CommandLike,
    *,
    stdin: Stdin = DEVNULL,
    stdout: Redirect = INHERIT,
    stderr: Redirect = INHERIT,
    pty: PtyLike = False,
    **options: Unpack[CommandOptions],
) -> Spawning:
    """Starts a child for you to drive, and gives its `Child` once `execve` has succeeded.

    Use it with `async with`, or await it and later call `aclose()`. Leaving the block cleanly
    closes the pipes and waits for the child. An exception or a cancellation stops the child.

    Args:
        command: A `Command`, or a list of arguments.
        stdin, stdout, stderr: As for `run`, but output is inherited by default. Give `PIPE` to get
            a stream on the `Child`.
        pty: `True`, `(rows, columns)` or a `Pty`, to put all three streams on a terminal.
        options: The options of `Command`.

    Raises:
        OSError: The child could not start.
        TypeError, ValueError: An argument is wrong. The message names it.

    Example:
        async with spawn(["cat"], stdin=PIPE, stdout=PIPE) as child:
            await child.stdin.send(b"hello\\n")
            assert await child.stdout.receive_until(b"\\n") == b"hello"
    """
    checked, routes = as_command(command, options), check_routes(stdin, stdout, stderr, pty)
    return Spawning(_open_child(checked, routes))


@uninterrupted
async def _open_child(command: Command, routes: Routes) -> Child:
    scope = Scope(current_loop())
    try:
        child = await start(scope, command, routes)
    except BaseException as error:
        await scope.aclose(error)
        raise
    await until_started(scope, child)
    return spawned_child(scope, child)


class Spawning(Coroutine[Any, Any, "Child"]):
    """A coroutine that gives a `Child`, and is also an async context manager for it."""

    def __init__(self, coroutine: Coroutine[Any, Any, Child]) -> None:
        self._coroutine = coroutine

    def __await__(self) -> Generator[Any, None, Child]:
        return self._coroutine.__await__()

    def send(self, value: Any) -> Any:
        return self._coroutine.send(value)

    def throw(self, *exception: Any) -> Any:
        return self._coroutine.throw(*exception)

    def close(self) -> None:
        self._coroutine.close()

    @uninterrupted
    async def __aenter__(self) -> Child:
        self._child = await self._coroutine
        return self._child

    @uninterrupted
    async def __aexit__(
        self,
        kind: type[BaseException] | None,
        error: BaseException | None,
        trace: TracebackType | None,
    ) -> None:
        await self._child.__aexit__(kind, error, trace)


def spawned_child(scope: Scope, child: Started) -> Child:
    """A handle for a caller who reads the streams. Its waits raise the scope's errors."""
    child.lifecycle.stop_on_error()
    return supervised_child(scope, child)


def supervised_child(scope: Scope, child: Started) -> Child:
    return Child._of(scope, child, _Streams.CALLERS)


def announcer(scope: Scope, settings: Settings, tell: Callable[[Child], object]) -> OnStart:
    """For `Execution`: passes `tell` a handle on a child whose output the call takes."""
    streams = _Streams.STDIN_ONLY if settings.leaves_stdin else _Streams.NONE
    return lambda child: tell(Child._of(scope.nested(), child, streams))


def on_start_of(scope: Scope, settings: Settings) -> OnStart | None:
    """The `on_start` option, in the form that `Execution` takes."""
    return None if settings.on_start is None else announcer(scope, settings, settings.on_start)


class _Streams(enum.Enum):
    """Which streams the holder of a `Child` may use. A call such as `run` serves the others."""

    CALLERS = enum.auto()
    STDIN_ONLY = enum.auto()
    NONE = enum.auto()


class Child:
    """A started process, together with all that it contains.

    `spawn` gives you one, and so do `on_start` and `Service.child`. It belongs to the loop that
    started it. Only `returncode`, `usage`, `send_signal`, `terminate` and `kill` may be used from
    another thread. Dropping a spawned child that still runs kills it, with a `ResourceWarning`.

    Example:
        async with spawn(["sleep", "60"]) as child:
            print(child.pid, await child.stop())
    """

    _scope: Scope
    _started: Started
    _lifecycle: Lifecycle
    _stdio: Stdio
    _streams: _Streams
    _is_collecting = False

    def __init__(self) -> None:
        raise TypeError("use aiochild.spawn() to get a Child")

    @classmethod
    def _of(cls, scope: Scope, child: Started, streams: _Streams) -> Self:
        self = object.__new__(cls)
        self._scope, self._started, self._streams = scope, child, streams
        self._lifecycle, self._stdio = child
        return self

    @property
    def pid(self) -> int:
        """The child's process id."""
        return self._lifecycle.pid

    @property
    def command(self) -> Command:
        """The `Command` that was started, with all its options."""
        return self._lifecycle.command

    @property
    def contain(self) -> str:
        """What the option `contain` became: "process", "group" or "tree"."""
        return self._lifecycle.contain

    @cached_property
    def pidfd(self) -> PidFd | None:
        """A `PidFd` that is open until the child is closed. It is `None` on the vfork backend."""
        fd = self._lifecycle.spare_pidfd()
        return None if fd is None else PidFd._of(fd)

    @cached_property
    def stdin(self) -> InputStream | None:
        """The stream to the child, or `None` if it is not piped or aiochild feeds it."""
        pipe = self._stdio.stdin
        if pipe is None or self._stdio.has_own_input or self._streams is _Streams.NONE:
            return None
        return InputStream(self._scope, pipe)

    @cached_property
    def stdout(self) -> OutputStream | None:
        """The child's output, or `None` if it is not piped or a `run` captures it."""
        return self._stream_for(self._stdio.stdout)

    @cached_property
    def stderr(self) -> OutputStream | None:
        """As `stdout`. It is also `None` where it is joined to that."""
        return self._stream_for(self._stdio.stderr)

    def _stream_for(self, output: Output | None) -> OutputStream | None:
        if output is None or not output.is_piped or self._streams is not _Streams.CALLERS:
            return None
        return OutputStream(self._scope, output)

    @property
    def returncode(self) -> ExitStatus | None:
        """The status, or `None` while the child runs. It asks the kernel, so it is never stale.

        Raises `ExitStatusLost` if the child has ended and its status cannot be known.
        """
        return self._lifecycle.poll()

    def usage(self) -> Usage | None:
        """Returns what the child and all that it contains have used so far, and at the end in all.

        It is `None` where that cannot be known: without /proc, or once other code has reaped it.
        """
        return self._lifecycle.usage()

    def _loop(self) -> Reactor:
        lifecycle, loop = self._lifecycle, current_loop()
        if not lifecycle.is_ours:
            raise RuntimeError("this Child belongs to the process that this one was forked from")
        is_closed = lifecycle.is_over and lifecycle.is_released
        if loop.native is not self._scope.loop.native and not is_closed:
            raise RuntimeError("this Child belongs to another event loop")
        return loop

    async def _until(self, test: Callable[[], bool], timeout: float | None = None) -> bool:
        """Raises what a target or the input raised, unless a `collect` is there to hear it."""
        scope = self._scope

        def has_error() -> bool:
            return scope.error is not None and not self._is_collecting

        await scope.nested().until(lambda: test() or has_error(), timeout)
        if has_error():
            results.add_to(scope.error, lambda: results.of_stages([self._started], None, "")[0])
            scope.raise_any_error()
        return test()

    async def wait(self, timeout: float | None = None) -> ExitStatus:
        """Returns the status once the child has exited, whatever its pipes do.

        Raises:
            TimeoutError: `timeout` seconds have passed. The child runs on.
            ExitStatusLost: The status cannot be known.
        """
        timeout = checks.timeout("timeout", timeout)
        lifecycle, loop = self._lifecycle, self._loop()
        if lifecycle.has_ended():
            await loop.checkpoint()
        if not await self._until(lifecycle.has_ended, timeout):
            lifecycle.advance()
            if not lifecycle.has_ended():
                raise TimeoutError(f"process {self.pid} is still running after {timeout:g} s")
        return lifecycle.status()

    def send_signal(self, sig: int) -> None:
        """Sends the signal `sig` to all that is contained. It is harmless after the exit."""
        self._lifecycle.signal(checks.signal_number("sig", sig, lowest=0))

    def terminate(self) -> None:
        """Sends SIGTERM to all that is contained. The result's `stopped_by` is then "request".

        For a line of a `ShellSession`, it begins the whole stop sequence, as a timeout does.
        """
        self._lifecycle.signal(signal.SIGTERM, to_end_it=True)

    def kill(self) -> None:
        """Sends SIGKILL to all that is contained. The result's `stopped_by` is then "request"."""
        self._lifecycle.signal(signal.SIGKILL, to_end_it=True)

    @uninterrupted
    async def stop(self, grace: float | None = None) -> ExitStatus:
        """Sends `stop_signal`, and SIGKILL after `grace`, and returns the status.

        `grace` defaults to the command's. The sequence goes on even if you cancel this call.
        """
        grace = checks.optional_seconds("grace", grace)
        lifecycle, loop = self._lifecycle, self._loop()
        lifecycle.advance()
        lifecycle.stop(grace=grace)
        if lifecycle.is_over:
            await loop.checkpoint()
        await self._until(lambda: lifecycle.is_over)
        lifecycle.warn_if_abandoned()
        return lifecycle.status()

    @overload
    async def collect(
        self,
        *,
        text: Literal[False] = False,
        encoding: None = None,
        **options: Unpack[CollectOptions],
    ) -> Result[bytes]: ...
    @overload
    async def collect(
        self, *, text: Literal[True], encoding: str | None = None, **options: Unpack[CollectOptions]
    ) -> Result[str]: ...
    @overload
    async def collect(
        self, *, text: bool = False, encoding: str, **options: Unpack[CollectOptions]
    ) -> Result[str]: ...
    @overload
    async def collect(
        self, *, text: bool = False, encoding: str | None = None, **options: Unpack[CollectOptions]
    ) -> Result[Any]: ...
    @uninterrupted
    async def collect(self, **options: Any) -> Result[Any]:
        """Feeds, captures and waits as `run` does, and raises what `run` would.

        It takes the options of `run` that are not settled by now: `input`, `text`, `encoding`,
        `errors`, `check`, `timeout`, `idle_timeout`, `max_output`, `keep`, `on_stdout`,
        `on_stderr` and `line_ends`. If it is cancelled, call it again: nothing is lost.

        Example:
            async with spawn(["sort"], stdin=PIPE, stdout=PIPE) as child:
                result = await child.collect(input=b"b\\na\\n", timeout=5)
        """
        settings = Settings(options, _COLLECT_OPTIONS)
        if options:
            raise TypeError(f"collect() has no option {next(iter(options))!r}")
        lifecycle = self._lifecycle
        await self._loop().checkpoint()
        self._check_collectable(settings)
        execution, cause = Execution(self._scope, settings), None
        self._is_collecting = True
        try:
            execution.add(self._started)
            execution.collect(self._started)
            await execution.wait()
        except BaseException as error:
            cause = error
            if isinstance(error, Exception):
                lifecycle.stop()
                await self._scope.until_shielded(lambda: lifecycle.is_over)
                execution.add_result_to(error)
            raise
        finally:
            try:
                await execution.let_go(cause)
            finally:
                self._is_collecting = False
                self._scope.notify()
                del cause
        lifecycle.warn_if_abandoned()
        return execution.checked(execution.result())

    def _refuse_own_callback(self, method: str) -> None:
        if self._streams is _Streams.CALLERS and any(
            map(Output.is_in_a_target, self._stdio.outputs)
        ):
            raise RuntimeError(
                f"{method}() waits for the child's output to be passed on, "
                "so the child's own callback cannot call it: use stop() or wait()"
            )

    def _check_collectable(self, settings: Settings) -> None:
        self._refuse_own_callback("collect")
        stdio = self._stdio
        is_read = any(output.reader is not Reader.NOBODY for output in stdio.outputs)
        if self._streams is not _Streams.CALLERS or self._is_collecting or is_read:
            raise RuntimeError("another task is already reading this child's output")
        if stdio.feeder is None and stdio.stdin is not None and stdio.stdin.is_watched:
            raise RuntimeError("collect() would close stdin while another task is writing to it")
        if self._lifecycle.is_released:
            raise RuntimeError("this Child is closed")
        settings.check_outputs(stdio.routes)
        if settings.input is None:
            return
        if stdio.feeder is not None and not stdio.has_own_input:
            earlier = stdio.feeder.source
            if earlier is not settings.input and earlier != settings.input:
                raise ValueError("an earlier collect() has already given this child its input")
        elif stdio.stdin is None or not stdio.stdin.is_open or stdio.has_own_input:
            raise ValueError("input needs an open stdin=PIPE")

    def resize(self, rows: int, columns: int) -> None:
        """Sets the size of the pty, which sends SIGWINCH. Raises `ValueError` with no pty."""
        size, terminal = Pty(rows, columns), self._stdio.terminal
        if terminal is None:
            raise ValueError("this child has no terminal: start it with pty=True")
        terminal.resize(size)

    @uninterrupted
    async def aclose(self) -> None:
        """Closes the pipes and waits for the child. If this is cancelled, it stops the child."""
        lifecycle, stdio = self._lifecycle, self._stdio
        if not lifecycle.is_ours:
            return
        loop = self._loop()
        self._refuse_own_callback("aclose")
        try:
            if lifecycle.is_over:
                await loop.checkpoint()
            if self._streams is _Streams.CALLERS:
                await self._close_pipes()
            elif self._streams is _Streams.STDIN_ONLY and not stdio.has_own_input:
                stdio.close_stdin()
            await self._until(lambda: lifecycle.is_over)
            if self._streams is _Streams.CALLERS and any(each.targets for each in stdio.outputs):
                await drain(self._scope, self._started)
        except BaseException as error:
            await self._shut_down(error)
            raise
        await self._shut_down(None)

    async def _close_pipes(self) -> None:
        stdio = self._stdio
        if not stdio.has_own_input:
            stdio.close_stdin()
        if stdio.terminal is not None and not self._lifecycle.is_over:
            output = stdio.outputs[0]
            if output.targets:
                output.stop_buffering()
            else:
                output.drain()
            if not await self._end_with_keys(stdio.terminal):
                output.close()
            stdio.terminal.close()
        for output in stdio.outputs:
            output.stop_buffering()

    async def _end_with_keys(self, terminal: Terminal) -> bool:
        """Closing the terminal would hang up on the child, so press Ctrl-D until it has ended.

        A program that reads single keys may never end that way. After `grace` this returns False.
        """
        lifecycle, last_call = self._lifecycle, math.inf
        while time.monotonic() < last_call:
            terminal.press_end_of_file()
            if terminal.reads_lines():
                last_call = math.inf
            else:
                last_call = min(last_call, time.monotonic() + lifecycle.command.grace)
            if await self._until(lambda: lifecycle.is_over, _KEY_REPEAT):
                return True
        return False

    async def _shut_down(self, cause: BaseException | None) -> None:
        if self._streams is _Streams.CALLERS:
            await shut_down(self._scope, [self._started], cause)
        elif self._lifecycle.is_ours and not self._lifecycle.is_over:
            self._lifecycle.stop()  # Its call does the rest.

    async def __aenter__(self) -> Self:
        return self

    @uninterrupted
    async def __aexit__(
        self,
        kind: type[BaseException] | None,
        error: BaseException | None,
        trace: TracebackType | None,
    ) -> None:
        await (self.aclose() if error is None else self._shut_down(error))

    def __del__(self) -> None:
        if vars(self).get("_streams") is not _Streams.CALLERS:
            return
        lifecycle, was_running = self._lifecycle, False
        if lifecycle.is_over or lifecycle.is_released or not lifecycle.is_ours:
            return
        with suppress(ChildError):
            was_running = lifecycle.poll() is None
        lifecycle.drop()
        if was_running:
            message = f"process {self.pid} was still running when its Child was dropped: killed it"
            warnings.warn(message, ResourceWarning, stacklevel=1, source=self)

    def __reduce__(self) -> NoReturn:
        raise TypeError("a Child cannot be pickled or copied")

    def __repr__(self) -> str:
        state = "running"
        if self._lifecycle.has_ended():
            result = self._lifecycle.result()
            state = describe(result) if result.returncode is None else result.returncode.describe()
        return f"<Child {self.pid}, {state}: {self.command!r}>"
