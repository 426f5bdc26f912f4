"""What `batch` prints: the jobs' own output or JSON on stdout, and ours on stderr."""

from __future__ import annotations

import json
import os
import time
from contextlib import suppress
from typing import TYPE_CHECKING

from .._model.result import FinishedJob
from .batchfile import Entry
from .exits import Failure
from .output import STDERR, STDOUT, explain, is_pipe, line, streams_are_joined, write

if TYPE_CHECKING:
    from .progress import Bar

_ERASE_LINE = b"\r\x1b[K"
_COMMAND_SIZE = 200
_FAILURES_LISTED = 20


class Report:
    """Its methods block, so call them from one thread that is not the loop's."""

    def __init__(self, total: int, *, as_json: bool) -> None:
        self._total = total
        self._as_json = as_json
        self._began = time.monotonic()
        self._done = self._failed = 0
        self._failures: list[str] = []
        self._bar = _bar_for(total)
        self._bar_is_drawn = False
        self._joined = streams_are_joined()

    @property
    def has_bar(self) -> bool:
        return self._bar is not None

    def job(self, entry: Entry, job: FinishedJob) -> None:
        self._done += 1
        command, outcome = _shorten(entry.text), _outcome(job)
        if job.error is not None:
            self._failed += 1
            if len(self._failures) < _FAILURES_LISTED:
                self._failures.append(f"  line {entry.line}, {outcome}: {command}")
        self.erase_bar()
        if self._as_json:
            self._write(STDOUT, _as_json(entry, job))
            if job.result is not None and job.result.truncated:  # No key says so.
                self._write(STDERR, line(f"aiochild: line {entry.line}, {outcome}: {command}"))
        else:
            took = "" if job.result is None else f" ({job.result.duration:.2f} s)"
            self._write(STDERR, line(f"[{self._done}/{self._total}] {outcome}{took}: {command}"))
            if job.result is not None:
                self._write(STDOUT, job.result.stdout, end_line=self._joined)
                self._write(STDERR, job.result.stderr, end_line=True)
        self.draw_bar()

    def summary(self) -> None:
        self.erase_bar()
        counts = [f"{self._done - self._failed} ok", f"{self._failed} failed"]
        if unfinished := self._total - self._done:
            counts.append(f"{unfinished} stopped or not started")
        jobs = "1 job" if self._total == 1 else f"{self._total} jobs"
        lines = [f"{jobs} in {time.monotonic() - self._began:.2f} s: {', '.join(counts)}"]
        lines += self._failures
        if unlisted := self._failed - len(self._failures):
            lines.append(f"  and {unlisted} more")
        self._write(STDERR, b"".join(map(line, lines)))

    def draw_bar(self) -> None:
        with suppress(OSError):  # The terminal has hung up.
            if self._bar is not None and not _in_background():
                elapsed = time.monotonic() - self._began
                write(STDERR, _ERASE_LINE + self._bar.render(self._done, self._failed, elapsed))
                self._bar_is_drawn = True

    def erase_bar(self) -> None:
        if self._bar_is_drawn:
            self._bar_is_drawn = False
            with suppress(OSError):
                write(STDERR, _ERASE_LINE)

    def _write(self, fd: int, data: bytes, *, end_line: bool = False) -> None:
        try:
            write(fd, data)
            if end_line and data and not data.endswith(b"\n"):
                write(fd, b"\n")
        except BrokenPipeError:
            raise
        except OSError as error:
            raise Failure(f"cannot write the output: {error.strerror}") from None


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
    return text if len(text) <= _COMMAND_SIZE else text[:_COMMAND_SIZE] + "..."


def _outcome(job: FinishedJob) -> str:
    if (result := job.result) is None:
        cause = explain(job.error) if isinstance(job.error, OSError) else job.error
        return f"could not start ({cause})"
    if job.error is None:
        outcome = "ok"
    elif not result._outcome.is_error and result.returncode:
        outcome = result.returncode.describe()
    else:
        is_ours = result._outcome.is_error
        outcome = result._outcome.describe(result.returncode) if is_ours else repr(job.error)
    return f"{outcome}, output cut short" if result.truncated else outcome


def _as_json(entry: Entry, job: FinishedJob) -> bytes:
    """Pure ASCII. Strict parsers refuse lone surrogates, so what is not UTF-8 becomes U+FFFD."""
    result = job.result
    record = {
        "command": entry.text.decode(errors="replace"),
        "returncode": result.returncode if result else None,
        "stdout": result.stdout.decode(errors="replace") if result else "",
        "stderr": result.stderr.decode(errors="replace") if result else f"{_outcome(job)}\n",
        "timed_out": result.timed_out if result else False,
        "duration": round(result.duration, 6) if result else 0.0,
    }
    return json.dumps(record).encode() + b"\n"
