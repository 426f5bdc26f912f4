"""The public handle on a live child."""

from __future__ import annotations

import math
import signal
import time
import warnings
from functools import cached_property
from types import TracebackType
from typing import TYPE_CHECKING, Any, Literal, NoReturn, Self, Unpack, overload

from . import _checks as check
from . import _terminal
from ._command import Command
from ._job import Job, conclude
from ._kernel import fds
from ._life import Life, shut_down
from ._loops import Loop, current_loop, uninterrupted
from ._options import CollectOptions, JobOptions, take
from ._pidfd import PidFd
from ._pipes import Reader
from ._result import Result
from ._status import ExitStatus

if TYPE_CHECKING:
    from ._streams import InputStream, OutputStream

_KEY_REPEAT = 0.05


class Child:
    """A started process, and what it contains. It belongs to the loop that started it."""

    _life: Life
    _served = False  # by a `run`, which owns it
    _collecting = False

    def __init__(self) -> None:
        raise TypeError("use aiochild.spawn() to get a Child")

    @classmethod
    def _of(cls, life: Life, *, served: bool = False) -> Self:
        self = object.__new__(cls)
        self._life, self._served = life, served
        return self

    @property
    def pid(self) -> int:
        return self._life.process.pid

    @property
    def command(self) -> Command:
        return self._life.command

    @property
    def contain(self) -> str:
        """What "auto" became: "process", "group" or "tree"."""
        return self._life.contain

    @cached_property
    def pidfd(self) -> PidFd | None:
        """Open until the child is closed. `None` on the vfork backend."""
        fd = self._life.spare_pidfd()
        return None if fd is None else PidFd._of(fd)

    @cached_property
    def stdin(self) -> InputStream | None:
        pipe = self._life.stdio.stdin
        if pipe is None or (self._served and self._life.feeder is not None):
            return None
        from ._streams import InputStream  # here, so that `run` never has to import anyio

        return InputStream(pipe)

    @cached_property
    def stdout(self) -> OutputStream | None:
        return self._output(self._life.stdio.stdout)

    @cached_property
    def stderr(self) -> OutputStream | None:
        return self._output(self._life.stdio.stderr)

    def _output(self, pipe: Reader | None) -> OutputStream | None:
        if pipe is None or self._served:
            return None
        from ._streams import OutputStream

        return OutputStream(pipe)

    @property
    def returncode(self) -> ExitStatus | None:
        """`None` while it runs. It asks the kernel, so it is never stale."""
        life = self._life
        if not life.has_ended and life.is_ours and life.process.catch_up():
            life.changed.loop.call_from_anywhere(life.advance)
        return life.status() if life.has_ended else None

    def _loop(self) -> Loop:
        life, loop = self._life, current_loop()
        if not life.is_ours:
            raise RuntimeError("this Child belongs to the process that this one was forked from")
        if loop.native is not life.changed.loop.native and not (life.over and life.closed):
            raise RuntimeError("this Child belongs to another event loop")
        return loop

    async def wait(self, timeout: float | None = None) -> ExitStatus:
        """The status at exit, whatever the pipes do. On timeout, the child keeps running."""
        timeout = check.timeout("timeout", timeout)
        life, loop = self._life, self._loop()
        if life.has_ended:
            await loop.checkpoint()
        elif not await life.changed.until_within(lambda: life.has_ended, timeout):
            life.advance()
            if not life.has_ended:
                raise TimeoutError(f"process {self.pid} is still running after {timeout:g} s")
        return life.status()

    def send_signal(self, sig: int) -> None:
        """Signals all that is contained. It is harmless after the exit."""
        self._life.process.signal(check.signal_number("sig", sig, lowest=0))

    def terminate(self) -> None:
        self.send_signal(signal.SIGTERM)

    def kill(self) -> None:
        self.send_signal(signal.SIGKILL)

    async def stop(self, grace: float | None = None) -> ExitStatus:
        """Sends `stop_signal`, and after `grace` SIGKILL. That goes on even if you cancel."""
        grace = check.optional_seconds("grace", grace)
        life, loop = self._life, self._loop()
        life.advance()
        life.stop_was_asked = life.stop_was_asked or not life.has_ended
        life.stop(grace)
        if life.over:
            await loop.checkpoint()
        await life.changed.until(lambda: life.over)
        life.warn_if_unkillable()
        return life.status()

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
        settings = JobOptions(**take(options, JobOptions.NAMES))
        if options:
            raise TypeError(f"collect() has no option {next(iter(options))!r}")
        life = self._life
        await self._loop().checkpoint()
        self._check_collectable(settings)
        job = Job(life.changed, settings)
        cause = None
        self._collecting = True
        try:
            job.add(life)
            await job.wait()
        except BaseException as error:
            cause = error
            raise
        finally:
            self._collecting = False
            await job.detach(cause)
            del cause
        life.warn_if_unkillable()
        return conclude(job.result(life), settings, stop_was_asked=life.stop_was_asked)

    def _check_collectable(self, settings: JobOptions) -> None:
        life, stdio = self._life, self._life.stdio
        if self._served or self._collecting or any(pipe.is_watched for pipe in stdio.readers):
            raise RuntimeError("another task is already reading this child's output")
        if life.feeder is None and stdio.stdin is not None and stdio.stdin.is_watched:
            raise RuntimeError("collect() would close stdin while another task is writing to it")
        if life.closed:
            raise RuntimeError("this Child is closed")
        settings.check_captured(stdout=stdio.stdout is not None, stderr=stdio.stderr is not None)
        if settings.input is None:
            return
        if life.feeder is not None:
            earlier = life.feeder.source
            if earlier is not settings.input and earlier != settings.input:
                raise ValueError("an earlier collect() has already given this child its input")
        elif stdio.stdin is None or not stdio.stdin.is_open:
            raise ValueError("input needs an open stdin=PIPE")

    def resize(self, rows: int, columns: int) -> None:
        """Sets the size of the pty. The child gets SIGWINCH."""
        size, terminal = _terminal.check_size(rows, columns), self._life.stdio.terminal
        if terminal is None:
            raise ValueError("this child has no terminal: start it with pty=True")
        if terminal.number >= 0:
            _terminal.resize(terminal, size)

    @uninterrupted
    async def aclose(self) -> None:
        """Closes the pipes and waits for the child. If cancelled, it stops the child."""
        life = self._life
        if not life.is_ours:
            return
        loop = self._loop()
        try:
            if life.over:
                await loop.checkpoint()
            if not self._served:
                await self._close_pipes()
            elif life.feeder is None and life.stdio.stdin is not None:
                life.stdio.stdin.close()
            await life.changed.until(lambda: life.over)
        except BaseException as error:
            await self._shut_down(error)
            raise
        await self._shut_down(None)

    async def _close_pipes(self) -> None:
        life, stdio = self._life, self._life.stdio
        if life.feeder is not None:
            life.feeder.cancel()
        if stdio.terminal is not None and not life.over:
            stdio.readers[0].discard()
            await self._leave_terminal(stdio.terminal)
        stdio.close()
        life.advance()

    async def _leave_terminal(self, terminal: fds.Fd) -> None:
        """Closing it would hang up on the child, so press Ctrl-D until the child has ended.

        A program that reads single keys may never end that way. It gets `grace`.
        """
        life, last_call = self._life, math.inf
        while time.monotonic() < last_call:
            if _terminal.press_end_of_file(terminal):
                last_call = math.inf
            else:
                last_call = min(last_call, time.monotonic() + life.command.grace)
            if await life.changed.until_within(lambda: life.over, _KEY_REPEAT):
                return

    async def _shut_down(self, cause: BaseException | None) -> None:
        life = self._life
        if not self._served:
            await shut_down([life], cause)
        elif life.is_ours and not life.over:
            life.stop()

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
        life: Life | None = self.__dict__.get("_life")
        if life is None or life.over or life.closed or self._served or not life.is_ours:
            return
        life.process.poll()
        was_running = not life.process.exited
        life.drop()
        if was_running:
            message = f"process {self.pid} was still running when its Child was dropped: killed it"
            warnings.warn(message, ResourceWarning, stacklevel=1, source=self)

    def __reduce__(self) -> NoReturn:
        raise TypeError("a Child cannot be pickled or copied")

    def __repr__(self) -> str:
        life = self._life
        status = life.process.status
        state = status.describe() if status is not None else life.trouble or "running"
        return f"<Child {self.pid}, {state}: {life.command!r}>"
