"""The output of `batch`. A slow reader holds up the next job, but no timeout and no Ctrl-C."""

from __future__ import annotations

import os

from .._io.files import FileSink
from .._loops.scope import Scope
from .exits import Failure
from .output import STDERR, STDOUT, streams_are_joined


class Printer:
    """Writes go out in the order of the calls, each in one piece."""

    _error: Exception | None = None
    _patience: float | None = None

    def __init__(self, scope: Scope) -> None:
        self.is_joined = streams_are_joined()
        self._scope = scope
        self._sinks = {STDOUT: self._open(STDOUT, "stdout")}
        self._sinks[STDERR] = (
            self._sinks[STDOUT] if self.is_joined else self._open(STDERR, "stderr")
        )

    def _open(self, fd: int, name: str) -> FileSink:
        sink = FileSink(self._scope, name)
        sink.open_descriptor(fd)
        return sink

    async def write(self, fd: int, data: bytes) -> None:
        """Returns once it is out. After an error, that of any write, it raises that error."""
        sink = self._sinks[fd]
        try:
            if data and self._error is None:
                sink.write(data)
                if sink.is_busy:
                    await self._drain(sink)
        except BrokenPipeError as error:
            self._error = error
        except OSError as error:
            self._error = Failure(f"cannot write the output: {os.strerror(error.errno or 0)}")
        self.raise_any_error()

    async def _drain(self, sink: FileSink) -> None:
        await self._scope.until(lambda: not sink.is_busy or self._patience is not None)
        if not await self._scope.until(lambda: not sink.is_busy, self._patience):
            sink.close()

    def raise_any_error(self) -> None:
        if self._error is not None:
            raise self._error

    def lose_patience(self, seconds: float) -> None:
        """From now on, a stream on which a write takes longer gets nothing more."""
        self._patience = seconds
        self._scope.notify()
