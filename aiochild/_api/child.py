"""The public handle on a live child."""

from __future__ import annotations

import math
import signal
import time
import warnings
from functools import cached_property
from types import TracebackType
from typing import TYPE_CHECKING, Any, Literal, NoReturn, Self, Unpack, overload

from .._engine.execution import Execution, drain
from .._engine.lifecycle import Lifecycle
from .._engine.settings import CollectOptions, Settings
from .._engine.shutdown import shut_down
from .._io.output import Output
from .._io.routes import Fed
from .._kernel.process import EXITED
from .._loops.current import current_loop
from .._loops.interface import uninterrupted
from .._loops.reactor import Reactor
from .._model import checks
from .._model.command import Command
from .._model.pty import Pty
from .._model.result import Result
from .._model.status import ExitStatus, Usage
from .pidfd import PidFd

if TYPE_CHECKING:
    from .._io.pty import Terminal
    from .streams import InputStream, OutputStream

_KEY_REPEAT = 0.05


class Child:
    """A started process, and what it contains. It belongs to the loop that started it."""

    __module__ = "aiochild"

    _lifecycle: Lifecycle
    _served = False  # by a `run`, which owns it
    _collecting = False

    def __init__(self) -> None:
        raise TypeError("use aiochild.spawn() to get a Child")

    @classmethod
    def _of(cls, lifecycle: Lifecycle, *, served: bool = False) -> Self:
        self = object.__new__(cls)
        self._lifecycle, self._served = lifecycle, served
        if not served:
            lifecycle.stop_on_failure()
        return self

    @property
    def pid(self) -> int:
        return self._lifecycle.process.pid

    @property
    def command(self) -> Command:
        return self._lifecycle.command

    @property
    def contain(self) -> str:
        """What "auto" became: "process", "group" or "tree"."""
        return self._lifecycle.contain

    @cached_property
    def pidfd(self) -> PidFd | None:
        """Open until the child is closed. `None` on the vfork backend."""
        fd = self._lifecycle.spare_pidfd()
        return None if fd is None else PidFd._of(fd)

    @cached_property
    def stdin(self) -> InputStream | None:
        stdio = self._lifecycle.stdio
        pipe, is_fed = stdio.stdin, self._served or isinstance(stdio.routes.stdin, Fed)
        if pipe is None or (is_fed and stdio.feeder is not None):
            return None
        from .streams import InputStream  # here, so that `run` never has to import anyio

        return InputStream(pipe)

    @cached_property
    def stdout(self) -> OutputStream | None:
        return self._output(self._lifecycle.stdio.stdout)

    @cached_property
    def stderr(self) -> OutputStream | None:
        return self._output(self._lifecycle.stdio.stderr)

    def _output(self, pipe: Output | None) -> OutputStream | None:
        if pipe is None or self._served or not pipe.is_piped:
            return None
        from .streams import OutputStream

        return OutputStream(pipe)

    @property
    def returncode(self) -> ExitStatus | None:
        """`None` while it runs. It asks the kernel, so it is never stale."""
        lifecycle = self._lifecycle
        if not lifecycle.has_ended() and lifecycle.is_ours:
            if (status := lifecycle.process.peek_status()) is not None:
                return status
            if lifecycle.process.poll():
                lifecycle.monitor.loop.call_from_anywhere(lifecycle.advance)
        return lifecycle.status() if lifecycle.has_ended() else None

    def usage(self) -> Usage | None:
        """What the child and all that it contains have used so far, and at the end in all.

        `None` where that cannot be known: without /proc, or once other code has reaped it.
        """
        lifecycle = self._lifecycle
        if lifecycle.is_over or not lifecycle.is_ours:
            return lifecycle.process.usage
        if lifecycle.process.poll():
            lifecycle.monitor.loop.call_from_anywhere(lifecycle.advance)
        return lifecycle.process.usage_so_far()

    def _loop(self) -> Reactor:
        lifecycle, loop = self._lifecycle, current_loop()
        if not lifecycle.is_ours:
            raise RuntimeError("this Child belongs to the process that this one was forked from")
        is_closed = lifecycle.is_over and lifecycle.is_released
        if loop.native is not lifecycle.monitor.loop.native and not is_closed:
            raise RuntimeError("this Child belongs to another event loop")
        return loop

    async def wait(self, timeout: float | None = None) -> ExitStatus:
        """The status at exit, whatever the pipes do. On timeout, the child keeps running."""
        timeout = checks.timeout("timeout", timeout)
        lifecycle, loop = self._lifecycle, self._loop()
        if lifecycle.has_ended():
            await loop.checkpoint()
        if not await lifecycle.monitor.until_within(lifecycle.has_ended, timeout):
            lifecycle.advance()
            if not lifecycle.has_ended():
                raise TimeoutError(f"process {self.pid} is still running after {timeout:g} s")
        return lifecycle.status()

    def send_signal(self, sig: int) -> None:
        """Signals all that is contained. It is harmless after the exit."""
        self._lifecycle.signal(checks.signal_number("sig", sig, lowest=0))

    def terminate(self) -> None:
        self.send_signal(signal.SIGTERM)

    def kill(self) -> None:
        self.send_signal(signal.SIGKILL)

    async def stop(self, grace: float | None = None) -> ExitStatus:
        """Sends `stop_signal`, and after `grace` SIGKILL. That goes on even if you cancel."""
        grace = checks.optional_seconds("grace", grace)
        lifecycle, loop = self._lifecycle, self._loop()
        lifecycle.advance()
        lifecycle.stop(grace, why="request")
        if lifecycle.is_over:
            await loop.checkpoint()
        await lifecycle.monitor.until(lambda: lifecycle.is_over)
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
    async def collect(self, **options: Any) -> Result[Any]:
        """Feeds, captures and waits as `run` does. If cancelled, call it again: nothing is lost."""
        settings = Settings(options)
        if options:
            raise TypeError(f"collect() has no option {next(iter(options))!r}")
        lifecycle = self._lifecycle
        await self._loop().checkpoint()
        self._check_collectable(settings)
        execution, cause = Execution(lifecycle.monitor, settings), None
        self._collecting = True
        try:
            execution.add(lifecycle)
            await execution.wait()
        except BaseException as error:
            cause = error
            if isinstance(error, Exception):  # It has stopped the child.
                lifecycle.stop()
                await lifecycle.monitor.until_shielded(lambda: lifecycle.is_over)
            raise
        finally:
            try:
                await execution.detach(cause)
            finally:
                self._collecting = False
                del cause
        lifecycle.warn_if_abandoned()
        return execution.conclude(execution.stage_results()[0])

    def _check_collectable(self, settings: Settings) -> None:
        stdio = self._lifecycle.stdio
        if self._served or self._collecting or any(map(Output.is_being_read, stdio.outputs)):
            raise RuntimeError("another task is already reading this child's output")
        if stdio.feeder is None and stdio.stdin is not None and stdio.stdin.is_watched:
            raise RuntimeError("collect() would close stdin while another task is writing to it")
        if self._lifecycle.is_released:
            raise RuntimeError("this Child is closed")
        settings.check_outputs(stdio.routes)
        if settings.input is None:
            return
        if stdio.feeder is not None and not isinstance(stdio.routes.stdin, Fed):
            earlier = stdio.feeder.source
            if earlier is not settings.input and earlier != settings.input:
                raise ValueError("an earlier collect() has already given this child its input")
        elif stdio.stdin is None or not stdio.stdin.is_open or stdio.feeder is not None:
            raise ValueError("input needs an open stdin=PIPE")

    def resize(self, rows: int, columns: int) -> None:
        """Sets the size of the pty. The child gets SIGWINCH."""
        size, terminal = Pty(rows, columns), self._lifecycle.stdio.terminal
        if terminal is None:
            raise ValueError("this child has no terminal: start it with pty=True")
        terminal.resize(size)

    @uninterrupted
    async def aclose(self) -> None:
        """Closes the pipes and waits for the child. If cancelled, it stops the child."""
        lifecycle, stdio = self._lifecycle, self._lifecycle.stdio
        if not lifecycle.is_ours:
            return
        loop = self._loop()
        try:
            if lifecycle.is_over:
                await loop.checkpoint()
            if not self._served:
                await self._close_pipes()
            elif stdio.feeder is None:
                stdio.close_stdin()
            await lifecycle.monitor.until(lambda: lifecycle.is_over)
            if not self._served and any(output.targets for output in stdio.outputs):
                await drain(lifecycle, None)
        except BaseException as error:
            await self._shut_down(error)
            raise
        await self._shut_down(None)

    async def _close_pipes(self) -> None:
        lifecycle, stdio = self._lifecycle, self._lifecycle.stdio
        if not isinstance(stdio.routes.stdin, Fed):
            stdio.close_stdin()
        if stdio.terminal is not None and not lifecycle.is_over:
            output = stdio.outputs[0]
            output.leave_to_targets() if output.targets else output.hurry()
            if not await self._end_with_keys(stdio.terminal):
                output.close()
            stdio.terminal.close()
        for output in stdio.outputs:
            output.leave_to_targets()

    async def _end_with_keys(self, terminal: Terminal) -> bool:
        """Closing it would hang up on the child, so press Ctrl-D until the child has ended.

        A program that reads single keys may never end that way. It gets `grace`.
        """
        lifecycle, last_call = self._lifecycle, math.inf
        while time.monotonic() < last_call:
            terminal.press_end_of_file()
            if terminal.reads_lines():
                last_call = math.inf
            else:
                last_call = min(last_call, time.monotonic() + lifecycle.command.grace)
            if await lifecycle.monitor.until_within(lambda: lifecycle.is_over, _KEY_REPEAT):
                return True
        return False

    async def _shut_down(self, cause: BaseException | None) -> None:
        lifecycle = self._lifecycle
        if not self._served:
            await shut_down([lifecycle], cause)
        elif lifecycle.is_ours and not lifecycle.is_over:
            lifecycle.stop()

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
        lifecycle: Lifecycle | None = self.__dict__.get("_lifecycle")
        if lifecycle is None or lifecycle.is_over or lifecycle.is_released or self._served:
            return
        if not lifecycle.is_ours:
            return
        lifecycle.process.poll()
        was_running = lifecycle.process.state < EXITED
        lifecycle.drop()
        if was_running:
            message = f"process {self.pid} was still running when its Child was dropped: killed it"
            warnings.warn(message, ResourceWarning, stacklevel=1, source=self)

    def __reduce__(self) -> NoReturn:
        raise TypeError("a Child cannot be pickled or copied")

    def __repr__(self) -> str:
        lifecycle = self._lifecycle
        if (status := lifecycle.process.status) is not None:
            state = status.describe()
        else:
            state = (
                lifecycle.result()._outcome.describe(None) if lifecycle.has_ended() else "running"
            )
        return f"<Child {self.pid}, {state}: {lifecycle.command!r}>"
