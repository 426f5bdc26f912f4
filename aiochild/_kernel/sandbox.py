"""Turns a `Sandbox` into the rules that native/child/sandbox.c applies."""

from __future__ import annotations

import errno
import functools
import os

from .._model.command import Command
from .._model.sandbox import Sandbox
from .features import landlock_abi
from .native import lib, pack
from .plan import Plan, Report

# What a launcher declares, if its child can enter a sandbox.
OPTIONS = frozenset({"sandbox"}).union(
    f"sandbox.{field}"
    for field in ("write", "read", "network", "read_only", "hide", "private", "audit")
)

_DEVICES = ("/dev/null", "/dev/zero", "/dev/full", "/dev/random", "/dev/urandom", "/dev/tty")
_SHARED_MEMORY = "/dev/shm"  # POSIX semaphores are files there, and multiprocessing needs them.
_SYSTEM = (
    *("/usr", "/bin", "/sbin", "/lib", "/lib32", "/lib64", "/nix/store"),
    *("/etc/ld.so.cache", "/etc/ld.so.preload", f"/etc/ld-musl-{os.uname().machine}.path"),
    *("/etc/localtime", "/etc/ssl/openssl.cnf", "/etc/pki/tls/openssl.cnf"),
)
_NAMES_AND_CERTIFICATES = (
    *("/etc/hosts", "/etc/resolv.conf", "/etc/nsswitch.conf", "/etc/host.conf", "/etc/gai.conf"),
    *("/etc/services", "/etc/protocols", "/etc/ssl/certs", "/etc/ssl/cert.pem"),
    *("/etc/pki/tls/certs", "/etc/pki/ca-trust", "/etc/ca-certificates"),
)
_STEPS = {
    lib.AC_STEP_LANDLOCK: "cannot apply the sandbox with Landlock",
    lib.AC_STEP_PRIVILEGES: "cannot give up privileges for the sandbox",
    lib.AC_STEP_FILTER: "cannot install the sandbox's seccomp filter",
    lib.AC_STEP_THREADS: "sandbox needs /proc to show that no at-fork handler started a thread",
}
_RULES = {lib.AC_RULE_WRITE: "sandbox.write", lib.AC_RULE_READ: "sandbox.read"}


def check(command: Command) -> None:
    """Raises if the command's sandbox cannot be enforced."""
    if (sandbox := command.sandbox) is None:
        return
    for field in ("read_only", "hide", "private", "audit"):
        if getattr(sandbox, field):
            raise OSError(errno.ENOTSUP, f"sandbox.{field} cannot be enforced here")
    if not isinstance(sandbox.network, bool):
        raise OSError(errno.ENOTSUP, "a list as sandbox.network cannot be enforced here")
    for option, paths in (("write", sandbox.write), ("read", sandbox.read or ())):
        for path in paths:
            _require(option, path)
    landlock_abi()


def add_to(plan: Plan, sandbox: Sandbox) -> None:
    """The child builds a ruleset from the rules at each start.

    One that was kept would go on naming a folder that has been replaced, and would lack this
    child's streams.
    """
    flags = lib.AC_SANDBOX_READ_ALL if sandbox.read is None else 0
    flags |= lib.AC_SANDBOX_NETWORK if sandbox.network else 0
    plan.add(lib.AC_RECORD_SANDBOX, pack("ac_sandbox", flags=flags, landlock_abi=landlock_abi()))
    for rule in _rules(sandbox):
        plan.add(lib.AC_RECORD_RULE, rule)
    plan.explainers += (_explain,)


def _explain(report: Report, plan: Plan) -> tuple[str, bytes] | None:
    step, program, sandbox = report.step, plan.program, plan.command.sandbox
    restricts_reading = sandbox is not None and sandbox.read is not None
    if step == lib.AC_STEP_EXEC and report.error == errno.EACCES and restricts_reading:
        return "cannot execute the program; sandbox.read must cover it, and any #!", program
    if step == lib.AC_STEP_LANDLOCK and report.error == errno.E2BIG:
        return f"{_STEPS[step]}; at most 16 can nest", program
    if step == lib.AC_STEP_RULE:
        rule = plan.bodies(lib.AC_RECORD_RULE)[report.position]
        return f"cannot allow a path of {_RULES.get(rule[0], 'the sandbox')}", rule[1:]
    return (_STEPS[step], program) if step in _STEPS else None


def _require(option: str, path: str | bytes) -> None:
    try:
        os.stat(path)
    except OSError as error:
        message = f"{error.strerror} (cannot find a path of sandbox.{option})"
        raise OSError(error.errno, message, os.fsdecode(path)) from None


@functools.lru_cache(64)
def _rules(sandbox: Sandbox) -> tuple[bytes, ...]:
    writable = set(map(_parts, sandbox.write))
    rules = [(lib.AC_RULE_WRITE, path) for path in sandbox.write if not _is_inside(path, writable)]
    rules += [(lib.AC_RULE_DEVICE, path) for path in _DEVICES]
    rules.append((lib.AC_RULE_SHARED_MEMORY, _SHARED_MEMORY))
    if sandbox.read is not None:
        rules += [(lib.AC_RULE_READ, p) for p in sandbox.read if not _is_inside(p, writable)]
        system = _SYSTEM + _NAMES_AND_CERTIFICATES if sandbox.network else _SYSTEM
        rules += [(lib.AC_RULE_SYSTEM, path) for path in system]
    return tuple(bytes([kind]) + os.fsencode(path) for kind, path in rules)


def _is_inside(path: str | bytes, writable: set[tuple[bytes, ...]]) -> bool:
    """A rule for such a path adds nothing, unless an earlier child has made it a symlink."""
    parts = _parts(path)
    return any(parts[:cut] in writable and b".." not in parts[cut:] for cut in range(len(parts)))


def _parts(path: str | bytes) -> tuple[bytes, ...]:
    encoded = os.fsencode(path)
    start = b"/" if encoded.startswith(b"/") else b"."
    return start, *(part for part in encoded.split(b"/") if part not in (b"", b"."))
