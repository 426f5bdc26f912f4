"""Why a child did not start, as an `OSError` that names the step and the path."""

from __future__ import annotations

import errno
import os
import resource
from typing import Any, Literal, TypeAlias

from .native import ffi, lib
from .plan import Plan, Report

Culprit: TypeAlias = Literal["program", "cwd", "other"]

_STREAMS = ("stdin", "stdout", "stderr")
_CAUSES = {
    errno.EMFILE: "no free descriptor in this process",
    errno.ENFILE: "no free descriptor on this machine",
    errno.EAGAIN: "no free process: a limit on processes or threads is reached",
    errno.ENOMEM: "not enough memory",
    errno.E2BIG: "the arguments and environment are too long for the kernel",
    errno.ENOEXEC: "not a program for this machine, and no #! line",
    errno.ETXTBSY: "the program is still open for writing",
}
_CULPRITS: dict[int, Culprit] = {
    lib.AC_STEP_EXEC: "program",
    lib.AC_STEP_INTERPRETER: "program",
    lib.AC_STEP_CHDIR: "cwd",
}
_STEPS = {
    lib.AC_STEP_LANE: "cannot hand over the descriptors",
    lib.AC_STEP_GROUP: "cannot set the process group or session",
    lib.AC_STEP_TERMINAL: "cannot take the controlling terminal",
    lib.AC_STEP_NICE: "cannot set nice",
    lib.AC_STEP_SIGNALS: "cannot reset the signals",
    lib.AC_STEP_FORK: "cannot create the process",
}


def read_report(report: Any) -> Report:
    return Report(report.step, report.error, report.index, ffi.string(report.detail))


def start_error(number: int, what: str, filename: str | bytes) -> OSError:
    if number in _CAUSES and ";" not in what:  # unless it has its own
        what = f"{what}; {_CAUSES[number]}"
    return OSError(number, f"{os.strerror(number)} ({what})", os.fsdecode(filename))


def explain(report: Report, plan: Plan) -> tuple[OSError, Culprit]:
    if report.step == lib.AC_STEP_HAND_OVER and report.error == errno.E2BIG:
        report = report._replace(step=lib.AC_STEP_EXEC)  # The command travels with the plan.
    return start_error(report.error, *_blame(report, plan)), _CULPRITS.get(report.step, "other")


def _blame(report: Report, plan: Plan) -> tuple[str, str | bytes]:
    for explainer in plan.explainers:
        if (blame := explainer(report, plan)) is not None:
            return blame
    step, program = report.step, os.fsdecode(plan.program)
    if step == lib.AC_STEP_EXEC:
        if report.error == errno.ENOENT and "/" not in program:
            return "cannot find the program in PATH", program
        return "cannot execute the program", program
    if step == lib.AC_STEP_INTERPRETER:
        if not report.detail:
            return "the program exists, but its interpreter or dynamic loader does not", program
        hint = "; it has CR LF line ends" if report.detail.endswith(b"\r") else ""
        return f"cannot find the #! interpreter of {program!r}{hint}", report.detail
    if step == lib.AC_STEP_CHDIR:
        return "cannot enter the working directory, cwd", plan.cwd
    if step == lib.AC_STEP_OPEN:
        *earlier, move = plan.moves[: report.position + 1]
        path = plan.paths[sum(each.source == lib.AC_FROM_PATH for each in earlier)]
        return f"cannot open the file for {_STREAMS[move.target]}", path
    if step == lib.AC_STEP_DESCRIPTOR:
        return f"cannot set up descriptor {plan.moves[report.position].target}", program
    if step == lib.AC_STEP_RLIMIT:
        number = report.position
        known = (n for n, v in vars(resource).items() if n.startswith("RLIMIT_") and v == number)
        return "cannot set the limit", next(known, f"resource {number}")
    uid, gid, groups = plan.identity or (None, None, None)
    if step == lib.AC_STEP_GROUPS and uid is None:
        return "cannot set groups", str(list(groups or ()))
    if step == lib.AC_STEP_GROUPS:
        return "cannot set the groups of the user", str(uid)
    if step == lib.AC_STEP_GID:
        return "cannot change to the group", str(gid)
    if step == lib.AC_STEP_UID:
        return "cannot change to the user", str(uid)
    reason = plan.keeper_reason or "a change of user or group"
    if step == lib.AC_STEP_HAND_OVER:
        return f"cannot execute the keeper for {reason}", plan.keeper_program
    if step == lib.AC_STEP_SUBREAPER:
        return f"{reason} needs a subreaper, which is refused here", program
    if step == lib.AC_STEP_PROC:
        return f"{reason} needs /proc, mounted for this PID namespace", "/proc"
    if step == lib.AC_STEP_KEEPER:
        return f"cannot set up the keeper for {reason}", program
    return _STEPS[step], program
