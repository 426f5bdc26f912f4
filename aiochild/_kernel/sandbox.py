"""Turns a `Sandbox` into the rules that native/child/sandbox.c applies."""

from __future__ import annotations

import errno
import functools
import os

from .._model.sandbox import Sandbox
from .features import landlock_abi
from .native import lib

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


def orders(sandbox: Sandbox) -> tuple[dict[str, int], tuple[bytes, ...]]:
    """The members of `struct ac_plan`, and the rules.

    The child builds a ruleset from them at each start. One that was kept would go on naming a
    folder that has been replaced, and would lack this child's streams.
    """
    for field in ("read_only", "hide", "private", "audit"):
        if getattr(sandbox, field):
            raise OSError(errno.ENOTSUP, f"sandbox.{field} cannot be enforced here")
    if not isinstance(sandbox.network, bool):
        raise OSError(errno.ENOTSUP, "a list as sandbox.network cannot be enforced here")
    for option, paths in (("write", sandbox.write), ("read", sandbox.read or ())):
        for path in paths:
            _require(option, path)
    flags = lib.AC_SANDBOXED
    flags |= lib.AC_SANDBOX_READ_ALL if sandbox.read is None else 0
    flags |= lib.AC_SANDBOX_NETWORK if sandbox.network else 0
    rules = _rules(sandbox)
    return {"sandbox": flags, "landlock_abi": landlock_abi(), "rule_count": len(rules)}, rules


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
