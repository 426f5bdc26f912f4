"""What `batch` prints: the jobs' own output or JSON on stdout, and ours on stderr."""

from __future__ import annotations

import os
import re
import time
from argparse import Namespace
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager, suppress
from functools import partial
from typing import TYPE_CHECKING

from .._loops.scope import Scope
from .._model.result import FinishedJob
from .batchfile import Entry
from .exits import Failure, explain
from .output import STDERR, STDOUT, Printer, is_closed, is_pipe, line
from .summary import denials, describe, json_line, record_of

if TYPE_CHECKING:
    from .progress import Bar

_ERASE_LINE = b"\r\x1b[K"
_REDRAW_INTERVAL = 0.1
_LONGEST_COMMAND_SHOWN = 200
_FAILURES_LISTED = 20
_CONTROL = re.compile(rb"[\0-\x1f\x7f]")
_TAGGED_AT_ONCE = 4096  # bytes of output, which a long tag on short lines multiplies


class Report:
    """Prints each finished job, the progress bar between them, and the summary."""

    _done = _failed = 0
    _bar_is_drawn = _is_printing_a_job = False

    def __init__(self, total: int, printer: Printer, flags: Namespace) -> None:
        self._total = total
        self._printer = printer
        self._flags = flags
        self._began = time.monotonic()
        self._failures: list[str] = []
        self._has_stderr = not is_closed(STDERR)

    @property
    def has_failures(self) -> bool:
        return self._failed > 0

    async def job(self, entry: Entry, job: FinishedJob) -> None:
        self._done += 1
        script = os.fsencode(str(job.command)) if self._flags.template else entry.text
        command, outcome, result = _shorten(script), _outcome(job), job.result
        if job.error is not None:
            self._failed += 1
            if len(self._failures) < _FAILURES_LISTED:
                self._failures.append(f"  line {entry.line}, {outcome}: {command}")
        self._is_printing_a_job = True
        if self._flags.json:
            await self._write(STDOUT, _as_json(entry, script, job))
        else:
            if job.error is not None or not self._flags.quiet:
                took = "" if result is None else f" ({result.duration:.2f} s)"
                heading = f"[{self._done}/{self._total}] {outcome}{took}: {command}"
                refused = [] if result is None else denials(result)
                await self._say(heading, *(f"  {denial}" for denial in refused))
            if result is not None and result.stdout:
                await self._output(STDOUT, entry, result.stdout)
            if result is not None and result.stderr:
                await self._output(STDERR, entry, result.stderr)
        self._is_printing_a_job = False

    async def _output(self, fd: int, entry: Entry, data: bytes) -> None:
        if self._flags.tag:
            start = 0
            while start < len(data):
                end = data.find(b"\n", start + _TAGGED_AT_ONCE) + 1 or len(data)
                await self.tagged_line(fd, entry, data[start:end].removesuffix(b"\n"))
                start = end
        else:
            await self._write(fd, data)
            if (fd == STDERR or self._printer.is_joined) and not data.endswith(b"\n"):
                await self._write(fd, b"\n")

    async def tagged_line(self, fd: int, entry: Entry, text: bytes) -> None:
        """Prints each line of `text`, which has no final newline, after the job's name."""
        tag = _CONTROL.sub(lambda match: repr(match[0])[2:-1].encode(), entry.text) + b"\t"
        await self._write(fd, tag + text.replace(b"\n", b"\n" + tag) + b"\n")

    async def summary(self) -> None:
        if self._flags.quiet:
            return
        counts = [f"{self._done - self._failed} ok", f"{self._failed} failed"]
        if unfinished := self._total - self._done:
            counts.append(f"{unfinished} stopped or not started")
        jobs = "1 job" if self._total == 1 else f"{self._total} jobs"
        lines = [f"{jobs} in {time.monotonic() - self._began:.2f} s: {', '.join(counts)}"]
        lines += self._failures
        if unlisted := self._failed - len(self._failures):
            lines.append(f"  and {unlisted} more")
        await self._say(*lines)

    async def _say(self, *lines: str) -> None:
        if self._has_stderr:
            await self._write(STDERR, b"".join(map(line, lines)))

    async def _write(self, fd: int, data: bytes) -> None:
        if self._bar_is_drawn:
            await self._erase_bar()
        await self._printer.write(fd, data)

    # ---- The progress bar

    @asynccontextmanager
    async def showing_progress(self, scope: Scope) -> AsyncIterator[None]:
        if self._flags.quiet or (bar := _bar_for(self._total)) is None:
            yield
            return
        drawing = scope.start(partial(self._keep_drawing, scope, bar))
        try:
            yield
        finally:
            drawing.cancel()
            await self._erase_bar()
        scope.raise_any_error()

    async def _keep_drawing(self, scope: Scope, bar: Bar) -> None:
        with suppress(Failure, OSError):  # The terminal has hung up.
            while True:
                if not self._is_printing_a_job and not _in_background():
                    drawn = bar.render(self._done, self._failed, time.monotonic() - self._began)
                    self._bar_is_drawn = True
                    await self._printer.write(STDERR, _ERASE_LINE + drawn)
                await scope.sleep(_REDRAW_INTERVAL)

    async def _erase_bar(self) -> None:
        if self._bar_is_drawn:
            self._bar_is_drawn = False
            await self._printer.write(STDERR, _ERASE_LINE)


def _bar_for(total: int) -> Bar | None:
    # Whoever reads a piped stdout may write to the terminal too, across the bar.
    if not os.isatty(STDERR) or is_pipe(STDOUT) or os.environ.get("TERM", "dumb") == "dumb":
        return None
    try:
        from .progress import Bar
    except ImportError:
        return None
    return Bar(total)


def _in_background() -> bool:
    try:
        return os.tcgetpgrp(STDERR) != os.getpgrp()
    except OSError:  # It is not our controlling terminal.
        return False


def _shorten(script: bytes) -> str:
    text = script.decode(errors="backslashreplace")
    return text if len(text) <= _LONGEST_COMMAND_SHOWN else text[:_LONGEST_COMMAND_SHOWN] + "..."


def _outcome(job: FinishedJob) -> str:
    if (result := job.result) is None:
        cause = explain(job.error) if isinstance(job.error, OSError) else job.error
        return f"could not start ({cause})"
    outcome = "ok" if job.error is None else repr(job.error) if result.ok else describe(result)
    if job.attempts > 1:
        outcome += f" on attempt {job.attempts}"
    return f"{outcome}, output cut short" if result.truncated else outcome


def _as_json(entry: Entry, script: bytes, job: FinishedJob) -> bytes:
    record = record_of(job.result)
    record.update(command=script, ok=job.error is None, line=entry.line, attempts=job.attempts)
    if job.result is None:
        record.update(stdout="", stderr=os.fsencode(f"{_outcome(job)}\n"))
    return json_line(record)
