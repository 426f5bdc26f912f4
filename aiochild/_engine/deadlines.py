"""`timeout` and `idle_timeout`."""

from __future__ import annotations

import time
from collections.abc import Callable
from typing import Protocol

from .._loops.monitor import Monitor
from .._loops.reactor import Timer
from .._model.outcome import Outcome


class Watched(Protocol):
    """What `idle_timeout` needs of an output."""

    on_output: Callable[[], object] | None

    def is_silent(self) -> bool: ...


class Deadlines:
    """The clock runs from when this is made. Each deadline is reported once."""

    _idle_timer: Timer | None = None
    _outputs: tuple[Watched, ...] = ()

    def __init__(self, monitor: Monitor, timeout: float | None, idle_timeout: float | None) -> None:
        self._monitor = monitor
        self._timeout = timeout
        self._idle_timeout = idle_timeout
        self._timer: Timer | None = None
        self._on_passed: Callable[[Outcome], object] | None = None
        self.began = time.monotonic()

    def time_left(self) -> float | None:
        timeout = self._timeout
        return None if timeout is None else max(0.0, self.began + timeout - time.monotonic())

    def arm(self, on_passed: Callable[[Outcome], object]) -> None:
        monitor, self._on_passed = self._monitor, on_passed
        if (left := self.time_left()) is not None:
            self._timer = monitor.loop.later(left, self._on_timeout, monitor)
        if self._idle_timeout is not None:
            self._note_output()
            self._idle_timer = monitor.loop.later(self._idle_timeout, self._on_silence, monitor)

    def listen_to(self, output: Watched) -> None:
        self._outputs += (output,)
        output.on_output = self._note_output

    def cancel(self) -> None:
        self._on_passed = None
        for timer in (self._timer, self._idle_timer):
            if timer is not None:
                self._monitor.loop.cancel(timer)
        for output in self._outputs:
            output.on_output = None

    def _on_timeout(self) -> None:
        if self._on_passed is not None:
            self._on_passed(Outcome("timeout", self._timeout))

    def _note_output(self) -> None:
        self._last_output = self._monitor.loop.now()

    def _on_silence(self) -> None:
        monitor, limit = self._monitor, self._idle_timeout or 0.0
        if not all(output.is_silent() for output in self._outputs):
            self._note_output()
        if (left := self._last_output + limit - monitor.loop.now()) > 0:
            self._idle_timer = monitor.loop.later(left, self._on_silence, monitor)
        elif self._on_passed is not None:
            self._on_passed(Outcome("idle_timeout", limit))
