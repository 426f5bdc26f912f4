"""`timeout` and `idle_timeout`."""

from __future__ import annotations

import time
from collections.abc import Callable
from typing import Protocol

from .._loops.scope import Scope
from .._model.outcome import Outcome


class Countdown:
    """One time limit that several steps share. `None` is no limit."""

    def __init__(self, seconds: float | None) -> None:
        self.seconds = seconds
        self._began: float | None = None

    def begin(self) -> None:
        """Starts the clock, unless it is running."""
        if self._began is None:
            self._began = time.monotonic()

    def left(self) -> float | None:
        if self.seconds is None or self._began is None:
            return self.seconds
        return max(0.0, self._began + self.seconds - time.monotonic())


class Watched(Protocol):
    """What `idle_timeout` needs of an output."""

    on_output: Callable[[], object] | None

    def is_silent(self) -> bool: ...


class Deadlines:
    """Reports each of a call's two deadlines once, unless their scope is closed first."""

    def __init__(self, scope: Scope, timeout: float | None, idle_timeout: float | None) -> None:
        self.countdown = Countdown(timeout)
        self._scope = scope
        self._idle_timeout = idle_timeout
        self._outputs: list[Watched] = []
        self._last_output = 0.0

    def arm(self, on_passed: Callable[[Outcome], object]) -> None:
        self.countdown.begin()
        if (left := self.countdown.left()) is not None:
            self._scope.later(left, lambda: on_passed(Outcome("timeout", self.countdown.seconds)))
        if self._idle_timeout is not None:
            self._note_output()
            self._scope.later(self._idle_timeout, lambda: self._check_silence(on_passed))

    def listen_to(self, output: Watched) -> None:
        """Makes `idle_timeout` count this output."""
        if self._idle_timeout is not None:
            self._outputs.append(output)
            output.on_output = self._note_output

    def _note_output(self) -> None:
        self._last_output = self._scope.loop.now()

    def _check_silence(self, on_passed: Callable[[Outcome], object]) -> None:
        limit = self._idle_timeout or 0.0
        if not all(output.is_silent() for output in self._outputs):
            self._note_output()
        if (left := self._last_output + limit - self._scope.loop.now()) > 0:
            self._scope.later(left, lambda: self._check_silence(on_passed))
        else:
            on_passed(Outcome("idle_timeout", limit))
