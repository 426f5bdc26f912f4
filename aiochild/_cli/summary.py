"""How a command ended, in words and as JSON, for both `run` and `batch`."""

from __future__ import annotations

import os
from contextlib import suppress
from typing import Any

from .._model.result import Result, outcome_of
from .._model.result import describe as describe_result
from .exits import Failure, as_exit_code
from .output import STDERR, STDOUT, is_closed, write
from .units import show_size

# By `Result.stopped_by`.
LIMIT_FLAGS = {
    "memory": "--max-memory",
    "processes": "--max-processes",
    "cpu_time": "--max-cpu-time",
    "disk": "--max-disk",
}
_VERBS = {"connect": "connect to"}
_USAGE_KEYS = ("user_time", "system_time", "max_rss", "peak_memory")


def describe(result: Result[Any]) -> str:
    """What the command did, as the rest of a sentence, with the flag that bears on it."""
    if has_lost_work(result):
        return f"{describe_result(result)} (see --leftovers)"
    if not outcome_of(result).is_error and result.returncode is not None:
        return result.returncode.describe()
    flag = LIMIT_FLAGS.get(result.stopped_by or "")
    return describe_result(result) + (f" ({flag})" if flag else "")


def has_lost_work(result: Result[Any]) -> bool:
    """Whether the command's only fault is that its leftovers had to be stopped."""
    outcome = outcome_of(result)
    return outcome.lost_work and not outcome.is_error and result.returncode == 0


def denials(result: Result[Any]) -> list[str]:
    return [f"the sandbox refused to {_VERBS.get(act, act)} {what}" for act, what in result.denials]


def statistics(result: Result[Any]) -> str:
    """The line of `--stats`."""
    outcome, status, usage = describe(result), result.returncode, result.usage
    if result.timed_out:
        outcome += ", no exit status" if status is None else f", {status.describe()}"
    figures = [f"{result.duration:.2f} s elapsed"]
    if usage is not None:
        figures += [f"{usage.user_time:.2f} s user", f"{usage.system_time:.2f} s system"]
        if (peak := usage.peak_memory or usage.max_rss) is not None:
            figures.append(f"{show_size(peak)} peak memory")
    return f"{outcome}; {', '.join(figures)}"


def record_of(result: Result[Any] | None) -> dict[str, Any]:
    """`Result.to_dict()`, with the same keys for a command that could not start."""
    if result is None:
        return {**Result(["none"], 0, None, None, None, 0.0, None).to_dict(), "pid": None}
    return {**result.to_dict(), "duration": round(result.duration, 6)}


def json_line(record: dict[str, Any]) -> bytes:
    """One line of ASCII. Bytes are read as UTF-8, in which a bad one becomes U+FFFD."""
    import json

    return json.dumps(record, default=lambda data: data.decode(errors="replace")).encode() + b"\n"


class ReportFile:
    """The file of `--report`.

    It is emptied at once, so that a bad path runs nothing and no old report passes for new.
    """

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
        record = record_of(result)
        record |= {
            "command": list(map(os.fsencode, self._argv)),
            "ok": record["ok"] and not isinstance(end, Failure),
            "exit_code": end.code if isinstance(end, Failure) else as_exit_code(end),
            "error": os.fsencode(str(end)) if isinstance(end, Failure) else None,
            **{key: (record["usage"] or {}).get(key) for key in _USAGE_KEYS},
        }
        try:
            write(self._fd, json_line(record))
            os.close(self._fd)
        except OSError as error:
            raise self._failure(error) from None

    def _failure(self, error: OSError) -> Failure:
        return Failure(f"--report: cannot write {self._path}: {error.strerror}")


def _stream_named(path: str) -> int | None:
    """Our stream that `path` names, if any. To open /dev/stdout anew would empty a log."""
    with suppress(OSError):
        for fd in (STDOUT, STDERR):
            if not is_closed(fd) and os.path.samestat(os.stat(path), os.fstat(fd)):
                return fd
    return None
