"""`BackgroundJob`: a line that runs beside the others, and whose output waits to be asked for."""

from __future__ import annotations

import codecs
from collections.abc import Callable
from typing import Any, Generic, TypeVar

from .._engine.lifecycle import Lifecycle
from .._engine.settings import Settings
from .._loops.interface import uninterrupted
from .._loops.scope import Scope
from .._model import checks
from .._model.outcome import StoppedBy
from .._model.sandbox import Denial
from .._model.status import ExitStatus
from .line import Line

Output = TypeVar("Output", str, bytes)


class BackgroundJob(Generic[Output]):
    """A line that `ShellSession.start` has started, together with all that the line starts.

    It runs until it ends, it is stopped or the session ends, whether or not you keep this object.
    It never blocks on output that you have not read.

    Example:
        server = await session.start("python -m http.server 8000")
        ...
        print(await server.read())
        await server.stop()
    """

    _scope: Scope
    _line: Line
    _lifecycle: Lifecycle
    _decoder: codecs.IncrementalDecoder | None
    _check_caller: Callable[[], object]

    def __init__(self) -> None:
        raise TypeError("a BackgroundJob comes from ShellSession.start()")

    def __repr__(self) -> str:
        state = "ended" if self._lifecycle.has_ended() else "running"
        return f"<BackgroundJob {self.pid} {state}: {self._lifecycle.command.argv[-1]!r}>"

    @property
    def pid(self) -> int:
        """The process id of the job's shell, which leads a group: a line can `kill -- -PID`."""
        return self._lifecycle.pid

    @property
    def returncode(self) -> ExitStatus | None:
        """The status of the job's shell, or `None` while that runs."""
        return self._lifecycle.poll()

    @property
    def stopped_by(self) -> StoppedBy | None:
        """Why aiochild stopped the job, as in a `Result`. A limit may be the session's."""
        result = self._lifecycle.result()
        return (self._line.blame_session(result) if self._line.was_killed else result).stopped_by

    @property
    def denials(self) -> tuple[Denial, ...]:
        """What the session's sandbox has refused while the job ran, as in a `Result`."""
        self._line.place.hand_out_denials()
        return self._lifecycle.result().denials

    async def read(self) -> Output:
        """Returns the output that is new since the last read, with stderr joined to stdout.

        It does not wait for any, so the value may be empty. If more than `max_output` has come, it
        returns the newest, after a line that says how many bytes were omitted.
        """
        self._check_caller()
        await self._scope.loop.checkpoint()
        output = self._line.started.stdio.outputs[0]
        for _ in range(2):  # for all that the pipe holds, and then for its end
            if output.is_open:
                output.pump()
        assert output.capture is not None
        output.capture.cut()
        has_gap = output.buffer.show_gap()
        data: Any = output.take(len(output.buffer))
        if self._decoder is not None:
            if has_gap:
                self._decoder.reset()
            data = self._decoder.decode(data, final=not output.is_open)
        return data  # type: ignore[no-any-return]

    async def wait(self, timeout: float | None = None) -> ExitStatus:
        """Returns the status once the job's shell has exited. What it left with `&` runs on.

        Raises:
            TimeoutError: `timeout` seconds have passed. The job runs on.
        """
        timeout = checks.timeout("timeout", timeout)
        self._check_caller()
        await self._scope.loop.checkpoint()
        self._lifecycle.advance()
        if not await self._scope.until(self._lifecycle.has_ended, timeout):
            raise TimeoutError(f"job {self.pid} is still running after {timeout:g} s")
        await self._line.review()
        return self._lifecycle.status()

    @uninterrupted
    async def stop(self, grace: float | None = None) -> ExitStatus:
        """Stops the job and all that it started, and returns the status of its shell.

        They get the session's `stop_signal`, and SIGKILL after `grace`, which defaults to the
        session's. That goes on even if you cancel this call. The output can still be read.
        """
        grace = checks.optional_seconds("grace", grace)
        self._check_caller()
        self._lifecycle.advance()
        self._lifecycle.stop(grace=grace)
        await self._scope.loop.checkpoint()
        await self._scope.until(lambda: self._lifecycle.is_over)
        return self._lifecycle.status()


def follow(
    scope: Scope, line: Line, settings: Settings, check_caller: Callable[[], object]
) -> BackgroundJob[Any]:
    """Keeps the newest of a started line's output, and closes its descriptors when it is over."""
    lifecycle, (output,) = line.started.lifecycle, line.started.stdio.outputs

    def close_if_over(lifecycle: Lifecycle) -> None:
        if lifecycle.is_over:
            output.take_rest()
            lifecycle.release()
            line.close()

    output.begin_collecting(settings.max_output, "tail", None, None)
    lifecycle.observe(close_if_over)
    job: BackgroundJob[Any] = object.__new__(BackgroundJob)
    job._scope, job._line, job._lifecycle = scope, line, lifecycle
    job._check_caller = check_caller
    job._decoder = None
    if settings.encoding is not None:
        job._decoder = codecs.getincrementaldecoder(settings.encoding)(settings.errors)
    return job
