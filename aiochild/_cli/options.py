"""What the flags that `run` and `batch` share mean, in the library's terms."""

from __future__ import annotations

import dataclasses
import math
import resource
import signal
from argparse import Namespace
from typing import Any

from .._engine.start import check_ahead
from .._model.command import Command
from .._model.limits import Limits
from .._model.options import CommandOptions
from .._model.result import Result, with_outcome
from .._model.sandbox import Sandbox
from .exits import Failure, explain

# A larger figure than these is as good as no limit, and would overflow in the kernel.
_MOST_BYTES = 2**62
_MOST_CPU_SECONDS = 2**32
_LINGER = 1.0


def deadlines(flags: Namespace) -> dict[str, Any]:
    return {"timeout": _finite(flags.timeout), "idle_timeout": _finite(flags.idle_timeout)}


def judge(flags: Namespace, result: Result[Any]) -> Result[Any]:
    """Only `--leftovers stop` accepts that leftovers were stopped.

    The library also accepts it when a deadline ends `linger=None`, or when a batch is called off.
    """
    if not result.ok or not result.leftovers or flags.leftovers == "stop":
        return result
    if result.duration < flags.timeout:
        return with_outcome(result, lost_work=True)
    result = dataclasses.replace(result, timed_out=True, stopped_by="timeout")
    return with_outcome(result, breach="timeout", limit=flags.timeout)


def command_options(flags: Namespace) -> CommandOptions:
    """Raises `Failure` now if the limits or the sandbox cannot be had, not once for each job."""
    options: CommandOptions = {
        "stop_signal": flags.signal or signal.SIGTERM,
        "grace": flags.grace,
        "rlimits": _rlimits(flags),
    }
    if flags.leftovers != "fail":  # To give any `linger` is to accept that leftovers are stopped.
        options["linger"] = None if flags.leftovers == "wait" else _LINGER
    if (limits := _limits(flags)) is not None:
        _check("--cgroup" if flags.cgroup else "limits", {"limits": limits})
        options["limits"] = limits
    if (sandbox := _sandbox(flags)) is not None:
        _check("--sandbox", {"sandbox": sandbox})
        options["sandbox"] = sandbox
    return options


def _limits(flags: Namespace) -> Limits | None:
    fields = {
        "memory": _bytes(flags.max_memory),
        "processes": flags.max_processes,
        "cpu_time": _finite(flags.max_cpu_time),
        "cgroup": flags.cgroup,
        "disk": _bytes(flags.max_disk),
    }
    return Limits(**fields) if any(fields.values()) else None


def _sandbox(flags: Namespace) -> Sandbox | None:
    fields = {
        "write": flags.write,
        "read": flags.read,
        "network": flags.allow or flags.network,
        "read_only": flags.read_only,
        "hide": flags.hide,
        "private": flags.private,
        "audit": flags.audit,
    }
    given = {name: value for name, value in fields.items() if value}
    return Sandbox(**given) if given or flags.sandbox else None


def _check(flag: str, options: CommandOptions) -> None:
    try:
        check_ahead(Command(["true"], **options))
    except OSError as error:
        raise Failure(f"{flag}: {explain(error)}") from None
    except ValueError as error:
        raise Failure(f"{flag}: {error}") from None


def _rlimits(flags: Namespace) -> dict[int, tuple[int, int]]:
    rlimits = {}
    if flags.cpu < _MOST_CPU_SECONDS:
        seconds = math.ceil(flags.cpu)  # SIGXCPU, and a second later SIGKILL
        rlimits[resource.RLIMIT_CPU] = _no_looser(resource.RLIMIT_CPU, seconds, seconds + 1)
    if (size := _bytes(flags.memory)) is not None:
        rlimits[resource.RLIMIT_AS] = _no_looser(resource.RLIMIT_AS, size, size)
    return rlimits


def _no_looser(which: int, soft: int, hard: int) -> tuple[int, int]:
    """A stricter limit that this process is under already stays."""
    our_soft, our_hard = (limit % 2**64 for limit in resource.getrlimit(which))
    return min(soft, our_soft), min(hard, our_hard)


def _finite(seconds: float) -> float | None:
    """The flags spell no limit as infinity, and the library as None."""
    return seconds if seconds < math.inf else None


def _bytes(size: float) -> int | None:
    return math.ceil(size) if size < _MOST_BYTES else None
