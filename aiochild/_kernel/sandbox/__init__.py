"""Adds a `Sandbox` to a plan. docs/internals.md says how the parts fit together."""

from __future__ import annotations

import dataclasses
import errno
import os

from ..._model.command import Command
from ..._model.maps import Variables
from ..._model.sandbox import Sandbox
from .. import fds
from ..native import ffi, lib, unpack
from ..plan import Plan, Report
from . import descriptors, filter, folders, isolation, mounts, resolution, rules, supervision
from .paths import is_within, real_path
from .policy import SHARED_MEMORY, Gap, Policy

OPTIONS = frozenset({"sandbox", *(f"sandbox.{each.name}" for each in dataclasses.fields(Sandbox))})

_FAILURES = {
    lib.AC_STEP_LANDLOCK: "cannot apply the sandbox with Landlock",
    lib.AC_STEP_PRIVILEGES: "cannot give up privileges for the sandbox",
    lib.AC_STEP_FILTER: "cannot install the sandbox's seccomp filter",
    lib.AC_STEP_THREADS: "sandbox needs /proc to show that no at-fork handler started a thread",
    lib.AC_STEP_NAMESPACES: "cannot make the sandbox's namespaces",
}
_MOUNT_FAILURES = {
    lib.AC_MOUNT_ENTER: "cannot enter the working directory, which the sandbox hides or replaces",
    lib.AC_MOUNT_REOPEN: "cannot open a descriptor's file again inside the sandbox",
}


def check(command: Command) -> None:
    """Raises if the command's sandbox names a missing path, or cannot be enforced here."""
    if command.sandbox is not None:
        resolution.resolve(command.sandbox, os.fsencode(command.cwd or b""))


def add_to(plan: Plan, sandbox: Sandbox) -> None:
    """Call it once the plan has its identity and its descriptors."""
    policy = resolution.resolve(sandbox, plan.cwd)
    plan.need_keeper("sandbox")
    plan.explainers += (_explain,)
    policy = _add_temporary_folder(plan, policy)
    _keep_git_from_what_it_cannot_read(plan, policy)
    if policy.isolation == "namespaces":
        policy = _add_view(plan, policy)
    elif Gap.SHARED_MEMORY in policy.supervised:
        own = folders.new(plan, SHARED_MEMORY, is_shared_memory=True)
        policy = dataclasses.replace(policy, shared_memory=own)
    rules.add_to(plan, policy)
    plan.add(lib.AC_RECORD_FILTER, filter.program(policy))
    if policy.supervised:
        supervision.add_to(plan, policy)


def _add_temporary_folder(plan: Plan, policy: Policy) -> Policy:
    named = os.fsencode(plan.environment.variables.get("TMPDIR", ""))
    real = real_path(os.path.join(plan.cwd, named)) if named else None
    is_there = real is not None and (real in policy.private or not policy.is_replaced(real))
    if real is not None and is_there and os.path.isdir(real) and policy.may_write(real):
        return policy
    place = folders.temporary_place(plan)
    if policy.is_replaced(place):
        folder = max(each for each in policy.private if is_within(place, each))
    else:
        folder = folders.new(plan, place)
        write = policy.write if policy.may_write(folder) else (*policy.write, folder)
        policy = dataclasses.replace(policy, write=write, temporary=folder)
    plan.environment = plan.environment.changed(Variables({"TMPDIR": os.fsdecode(folder)}))
    return policy


def _keep_git_from_what_it_cannot_read(plan: Plan, policy: Policy) -> None:
    """Git dies of settings that it can see and cannot open. They may hold credentials, so the
    sandbox tells git to do without them."""
    if policy.read is None and not policy.hide:
        return
    variables = plan.environment.variables
    home = variables.get("HOME", "")
    settings = variables.get("XDG_CONFIG_HOME") or f"{home}/.config"
    for name, files in (
        ("GIT_CONFIG_SYSTEM", ["/etc/gitconfig"]),
        ("GIT_CONFIG_GLOBAL", [f"{home}/.gitconfig", f"{settings}/git/config"]),
    ):
        existing = [real_path(os.fsencode(file)) for file in files]
        if name not in variables and not all(policy.may_read(file) for file in existing if file):
            plan.environment = plan.environment.changed(Variables({name: os.devnull}))


def _add_view(plan: Plan, policy: Policy) -> Policy:
    survey = descriptors.survey(plan, policy)
    # Without an exec, /proc/self/exe and the open files still lead to the host's mounts.
    if survey.exposes_metadata or not plan.execs:
        policy = resolution.with_gaps(policy, Gap.METADATA)
    backing = {path: folders.new(plan, folders.temporary_place(plan)) for path in policy.private}
    plan.add(lib.AC_RECORD_NAMESPACES, bytes([policy.network is not True]))
    mounts.add_to(plan, mounts.steps(policy, backing, survey.to_reopen, plan.cwd))
    if plan.command.limits is not None and SHARED_MEMORY in policy.foreign:
        childs_end, keepers_end = fds.with_room(fds.socket_pair)
        plan.hand(childs_end, lib.AC_FD_SHARED_MEMORY_SENDER)
        plan.hand(keepers_end, lib.AC_FD_SHARED_MEMORY_RECEIVER)
    return policy


def _explain(report: Report, plan: Plan) -> tuple[str, str | bytes] | None:
    def path_of(tag: int, header: str) -> bytes:
        body = plan.bodies(tag)[report.position]
        return body[ffi.sizeof(f"struct {header}") :].partition(b"\0")[0]

    step, sandbox = report.step, plan.command.sandbox
    if step == lib.AC_STEP_RULE:
        return "cannot allow a path of the sandbox", path_of(lib.AC_RECORD_RULE, "ac_rule")
    if step == lib.AC_STEP_FOLDER:
        what = "cannot make the sandbox's temporary folder"
        return what, path_of(lib.AC_RECORD_FOLDER, "ac_folder")
    if step == lib.AC_STEP_MOUNT:
        kind = unpack("ac_mount", plan.bodies(lib.AC_RECORD_MOUNT)[report.position]).kind
        what = _MOUNT_FAILURES.get(kind, "cannot mount a path of the sandbox")
        return what, path_of(lib.AC_RECORD_MOUNT, "ac_mount")
    if step == lib.AC_STEP_NAMESPACES and report.error == errno.EINVAL and not plan.execs:
        # The kernel gives no user namespace to a process that has threads.
        return f"{_FAILURES[step]}, as when an at-fork handler has started a thread", plan.program
    if step == lib.AC_STEP_NAMESPACES:
        isolation.forget()
    if step == lib.AC_STEP_LANDLOCK and report.error == errno.E2BIG:
        return f"{_FAILURES[step]}; at most 16 can nest", plan.program
    if (
        step == lib.AC_STEP_EXEC
        and report.error == errno.EACCES
        and sandbox
        and sandbox.read is not None
    ):
        return "cannot execute the program; sandbox.read must cover it, and any #!", plan.program
    return (_FAILURES[step], plan.program) if step in _FAILURES else None
