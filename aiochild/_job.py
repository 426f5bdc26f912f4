"""Feeds, captures and times children: the work of `run`, `collect` and `pipeline`."""

from __future__ import annotations

import time
from typing import Any

from . import _turns
from ._capture import MAX_LINE, Capture, LineTooLong
from ._feed import Feeder
from ._life import Life, can_await, shut_down
from ._loops import Condition, Task, Timer
from ._options import JobOptions
from ._pipes import Reader
from ._result import Result

# What callbacks get for the last lines, once the time is up and the children are gone.
_LAST_CALL = 0.05


class Job:
    """One call's hold on some children, which share `changed`."""

    error: BaseException | None = None  # what a callback or the input raised
    verdict: dict[str, Any] | None = None  # why we stopped the children, as fields of a Result

    _timer: Timer | None = None
    _idle_timer: Timer | None = None
    _overdue: dict[str, Any] | None = None  # the verdict, if a callback cannot catch up
    _last_deadline: dict[str, Any] | None = None
    _halted = False
    _last_call_made = False
    _last_output = 0.0

    def __init__(self, changed: Condition, options: JobOptions) -> None:
        self.changed = changed
        self.options = options
        self.lives: list[Life] = []
        self._began = time.monotonic()
        self._captures: dict[Reader, Capture] = {}
        self._tasks: list[Task] = []

    async def take_turn(self) -> None:
        """Call it before the first spawn. The wait does not count towards the timeout."""
        if _turns.must_wait():
            await _turns.wait(self.changed.loop)
            self._began = time.monotonic()
        await self.changed.loop.raise_if_cancelled()

    def time_left(self) -> float | None:
        timeout = self.options.timeout
        return None if timeout is None else max(0.0, self._began + timeout - time.monotonic())

    def add(self, life: Life, *, feed: bool = True) -> None:
        self.lives.append(life)
        options, stdio = self.options, life.stdio
        if len(self.lives) == 1:
            if (left := self.time_left()) is not None:
                self._timer = self.changed.loop.call_later(left, self._on_timeout)
            if options.idle_timeout is not None:
                self._note_output()
                self._on_idle()
        for pipe, callback in (
            (stdio.stdout, options.on_stdout),
            (stdio.stderr, options.on_stderr),
        ):
            if pipe is not None:
                capture = self._captures[pipe] = Capture.of(self.changed, pipe)
                if options.idle_timeout is not None:
                    capture.on_output = self._note_output
                capture.resume(options.max_output, callback, options.encoding, options.errors)
                if capture.pump is not None:
                    self._tasks.append(capture.pump)
        if feed and stdio.stdin is not None and life.feeder is None and stdio.stdin.is_open:
            source = b"" if options.input is None else options.input
            life.feeder = Feeder(
                self.changed, stdio.stdin, source, options.input_encoding, options.errors
            )
            if life.over:
                life.feeder.cancel()
        if life.feeder is not None and life.feeder.task is not None:
            self._tasks.append(life.feeder.task)
        if self._halted:
            self.cut_short()
            life.stop()

    # ---- Deadlines

    def _note_output(self) -> None:
        self._last_output = time.monotonic()

    def _on_idle(self) -> None:
        limit = self.options.idle_timeout or 0.0
        if any(capture.is_held_back or capture.has_unread() for capture in self._captures.values()):
            self._note_output()
        left = self._last_output + limit - time.monotonic()
        if left > 0 or self._idle_timer is None:
            self._idle_timer = self.changed.loop.call_later(max(left, 0), self._on_idle)
        else:
            self._time_is_up(
                f"timed out: it was silent for {limit:g} s", limit, binds_callbacks=False
            )

    def _on_timeout(self) -> None:
        limit = self.options.timeout or 0.0
        self._time_is_up(f"timed out after {limit:g} s", limit, binds_callbacks=True)

    def _time_is_up(self, trouble: str, limit: float, *, binds_callbacks: bool) -> None:
        verdict = {"timed_out": True, "_trouble": trouble, "_timeout": limit}
        self._last_deadline = verdict
        for life in self.lives:
            life.advance()  # The loop may have been busy while the child finished in time.
        if binds_callbacks:
            self._overdue = verdict
        self._halt(None if all(life.process.exited for life in self.lives) else verdict)
        self.changed.notify()

    def _halt(self, verdict: dict[str, Any] | None) -> None:
        self.verdict = self.verdict or verdict
        if not self._halted:
            self._halted = True
            for life in self.lives:
                life.stop()

    def cut_short(self) -> None:
        """Not all of the children were started, so a deadline that has passed is a timeout."""
        self.verdict = self.verdict or self._last_deadline

    def _end_callbacks(self) -> None:
        for capture in self._captures.values():
            if capture.pump is not None and not capture.pump.done:
                self.verdict = self.verdict or self._overdue
                capture.pause()

    # ---- Waiting

    async def wait(self) -> None:
        """Until all is over and read. Raises a failure to start, or what user code raised."""
        await self.changed.until(self._is_done)
        for life in self.lives:
            if life.process.failure is not None:
                raise life.process.failure
        if self.error is not None:
            error, self.error = self.error, None
            try:
                raise error
            finally:
                del error

    async def until_started(self, life: Life) -> bool:
        """Whether it has started and the job goes on. If not, `wait` has the reason."""
        await self.changed.until(lambda: self._is_done() or self._halted or life.has_settled)
        return life.process.started and not self._halted

    def _is_done(self) -> bool:
        """Runs at every change, and acts on it too."""
        done = True
        for task in self._tasks:
            done = done and task.done
            if task.error is not None:
                error, task.error = task.error, None
                self._on_error(error)
        captures, all_read = self._captures, True
        for capture in captures.values():
            all_read = all_read and capture.ended
            if capture.overflowed and self.verdict is None:
                limit = self.options.max_output
                self._halt(
                    {"_trouble": f"wrote more than max_output, {limit} bytes", "_max_output": limit}
                )
        all_over = True
        for life in self.lives:
            if life.process.failure is not None:
                self._halt(None)
            if not life.over:
                all_over = False
            elif life.expired:
                for pipe in life.stdio.readers:
                    if not captures[pipe].ended:
                        captures[pipe].cut()
                        self.changed.notify()
                        return self._is_done()
        if not all_over:
            return False
        if not done and self._overdue is not None and not self._last_call_made:
            self._last_call_made = True
            self._timer = self.changed.loop.call_later(_LAST_CALL, self._end_callbacks)
        return done and all_read

    def _on_error(self, error: BaseException) -> None:
        for task in self._tasks:
            task.cancel()
        for capture in self._captures.values():
            capture.mute()
        if isinstance(error, LineTooLong):
            self._halt(
                {"_trouble": f"wrote a line longer than {MAX_LINE} bytes", "_max_output": MAX_LINE}
            )
        else:
            self.error = self.error or error
            self._halt(None)

    # ---- The end

    def _let_go(self) -> None:
        for timer in (self._timer, self._idle_timer):
            if timer is not None:
                timer.cancel()
        for capture in self._captures.values():
            capture.pause()

    async def detach(self, cause: BaseException | None) -> None:
        """Ends this call's hold, and leaves the children as they are."""
        self._let_go()
        await self._outwait([c.pump for c in self._captures.values() if c.pump], cause)

    async def close(self, cause: BaseException | None) -> None:
        """Stops what still runs, and closes everything."""
        if self.lives and not self.lives[0].is_ours:
            return
        self._let_go()
        try:
            await shut_down(self.lives, cause)
        except BaseException as error:
            cause = error
            raise
        finally:
            for pipe in self._captures:
                pipe.holder = None  # a cycle, which would keep the output alive
            if self._tasks:
                await self._outwait(self._tasks, cause)

    async def _outwait(self, tasks: list[Task], cause: BaseException | None) -> None:
        if can_await(cause):
            await self.changed.until_shielded(lambda: all(task.done for task in tasks))

    def result(self, life: Life, *, failed: bool = False) -> Result[Any]:
        process = life.process
        fields = self.verdict or {"_trouble": life.trouble}
        truncated = life.cut_off
        for pipe in life.stdio.readers:
            truncated = truncated or pipe.cut or self._captures[pipe].dropped
        whole = not (truncated or failed) and self.verdict is None and process.status == 0
        return Result(
            life.command,
            process.pid,
            process.status,
            self._output(life.stdio.stdout, whole),
            self._output(life.stdio.stderr, whole),
            life.duration,
            process.usage,
            truncated=truncated,
            **fields,
        )

    def _output(self, pipe: Reader | None, whole: bool) -> Any:
        if pipe is None:
            return None
        data, encoding = self._captures[pipe].value(), self.options.encoding
        if encoding is None:
            return data
        try:
            return data.decode(encoding, self.options.errors)
        except UnicodeDecodeError:
            if whole:
                raise
            return data.decode(encoding, "replace")  # A cut character must not hide the real error.


def conclude(
    result: Result[Any], options: JobOptions, *, stop_was_asked: bool = False
) -> Result[Any]:
    """Raises unless the only blemish is a status that the caller does not mind."""
    if result._trouble is not None or (options.check and not stop_was_asked):
        result.check()
    return result
