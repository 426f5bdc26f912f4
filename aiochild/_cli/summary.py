"""How a command ended: in words, as `--stats` gives it, and as the JSON of `--report`."""

from __future__ import annotations

import os
from contextlib import suppress
from typing import Any

from .._model.result import Result, outcome_of
from .exits import Failure, as_exit_code
from .output import STDERR, STDOUT, is_closed, write
from .units import show_size

# By `Result.stopped_by`.
LIMIT_FLAGS = {
    "memory": "--max-memory",
    "processes": "--max-processes",
    "cpu_time": "--max-cpu-time",
}


def describe(result: Result[Any]) -> str:
    if not outcome_of(result).is_error and result.returncode is not None:
        return result.returncode.describe()
    words = outcome_of(result).describe(result.returncode)
    flag = LIMIT_FLAGS.get(result.stopped_by or "")
    return words if flag is None else f"{words} ({flag})"


def statistics(result: Result[Any]) -> str:
    outcome, status, usage = describe(result), result.returncode, result.usage
    if result.timed_out:
        outcome += ", no exit status" if status is None else f", {status.describe()}"
    figures = [f"{result.duration:.2f} s elapsed"]
    if usage is not None:
        figures += [f"{usage.user_time:.2f} s user", f"{usage.system_time:.2f} s system"]
        if (peak := usage.peak_memory or usage.max_rss) is not None:
            figures.append(f"{show_size(peak)} peak memory")
    return f"{outcome}; {', '.join(figures)}"


def json_line(record: dict[str, Any]) -> bytes:
    """Pure ASCII. Strict parsers refuse lone surrogates, so what is not UTF-8 becomes U+FFFD."""
    import json

    return json.dumps(record, default=lambda data: data.decode(errors="replace")).encode() + b"\n"


class ReportFile:
    """It is emptied first, so that a bad path runs nothing and no old report passes for new."""

    def __init__(self, path: str, argv: list[str]) -> None:
        self._path = path
        self._argv = argv
        try:
            if (stream := _stream_named(path)) is not None:
                self._fd = os.dup(stream)
            else:
                self._fd = os.open(path, os.O_WRONLY | os.O_CREAT | os.O_TRUNC, 0o666)
        except OSError as error:
            raise self._failure(error) from None

    def write(self, result: Result[Any] | None, end: int | Failure) -> None:
        """`end` is the status that we leave with, or why we fail."""
        usage = result and result.usage
        record = {
            "command": list(map(os.fsencode, self._argv)),
            "exit_code": end.code if isinstance(end, Failure) else as_exit_code(end),
            "error": os.fsencode(str(end)) if isinstance(end, Failure) else None,
            "returncode": result and result.returncode,
            "stopped_by": result and result.stopped_by,
            "timed_out": result is not None and result.timed_out,
            "duration": round(result.duration, 6) if result else 0.0,
            **{
                name: usage and getattr(usage, name)
                for name in ("user_time", "system_time", "max_rss", "peak_memory")
            },
            "leftovers": [
                {"pid": pid, "name": os.fsencode(name)}
                for pid, name in (result.leftovers if result else ())
            ],
        }
        try:
            write(self._fd, json_line(record))
            os.close(self._fd)
        except OSError as error:
            raise self._failure(error) from None

    def _failure(self, error: OSError) -> Failure:
        return Failure(f"--report: cannot write {self._path}: {error.strerror}")


def _stream_named(path: str) -> int | None:
    """To open /dev/stdout anew would empty the log that it leads to."""
    with suppress(OSError):
        for fd in (STDOUT, STDERR):
            if not is_closed(fd) and os.path.samestat(os.stat(path), os.fstat(fd)):
                return fd
    return None
