"""The Landlock ruleset, as records from which native/child/sandbox.c builds it at each start.

A ruleset refuses the rights that it handles, but where a rule grants them. No rule can take a
right away. So "all of a folder but this" is a rule for each other entry on the way down.
"""

from __future__ import annotations

import os
from collections.abc import Collection, Iterable, Iterator, Sequence
from typing import NamedTuple

from ..native import lib, pack
from ..plan import Plan
from .paths import is_within, parents
from .policy import DEVICES, SHARED_MEMORY, TERMINALS, Gap, Policy
from .supervision import served_folders

# Rights over files
_EXECUTE, _WRITE_FILE, _READ_FILE, _READ_DIR = 1 << 0, 1 << 1, 1 << 2, 1 << 3
_REMOVE_FILE, _MAKE_CHAR, _MAKE_REG, _MAKE_BLOCK = 1 << 5, 1 << 6, 1 << 8, 1 << 11
_REFER, _TRUNCATE, _IOCTL_DEV, _RESOLVE_UNIX = 1 << 13, 1 << 14, 1 << 15, 1 << 16
_RIGHTS_BY_ABI = {1: _REFER - 1, 2: _REFER, 3: _TRUNCATE, 5: _IOCTL_DEV, 9: _RESOLVE_UNIX}

_READ_CONTENTS = _EXECUTE | _READ_FILE
_READ = _READ_CONTENTS | _READ_DIR
# A device node of its own would let root write to the disk.
_CHANGE = sum(_RIGHTS_BY_ABI.values()) & ~(_READ | _MAKE_CHAR | _MAKE_BLOCK)
_USE_DEVICE = _READ_FILE | _WRITE_FILE | _IOCTL_DEV
_USE_PLAIN_FILES = _READ_FILE | _WRITE_FILE | _TRUNCATE | _MAKE_REG | _REMOVE_FILE

_BIND_AND_CONNECT_TCP = 0x3  # from ABI 4
_SCOPE_ABSTRACT_SOCKETS, _SCOPE_SIGNALS = 0x1, 0x2  # from ABI 6

# Root keeps the capabilities that the sandbox bounds: CHOWN, DAC_OVERRIDE, FOWNER, FSETID, KILL,
# SETGID, SETUID and NET_BIND_SERVICE. It loses those that go round it, such as loading modules.
_CAPABILITIES = sum(1 << number for number in (0, 1, 3, 4, 5, 6, 7, 10))
_NET_RAW = 1 << 13


class Grant(NamedTuple):
    """`rights` beneath `path`. With `but`, beneath each of its entries that is not named there."""

    path: bytes
    rights: int
    but: tuple[bytes, ...] = ()


def add_to(plan: Plan, policy: Policy) -> None:
    handled = _handled_rights(policy)
    scopes = _SCOPE_SIGNALS | (0 if policy.network is True else _SCOPE_ABSTRACT_SOCKETS)
    # The supervisor binds and connects for the child, so the child itself never may.
    handles_ports = Gap.NETWORK in policy.supervised and policy.abi >= 4
    header = pack(
        "ac_sandbox",
        file_rights=handled,
        port_rights=_BIND_AND_CONNECT_TCP if handles_ports else 0,
        scopes=scopes if policy.abi >= 6 else 0,
        capabilities=_CAPABILITIES | (_NET_RAW if policy.network is True else 0),
    )
    plan.add(lib.AC_RECORD_SANDBOX, header)
    _add_rules(plan, grants(policy), handled)


def withhold_proc(plan: Plan, policy: Policy) -> None:
    """For a child whose parent has `policy` and /proc besides: a second ruleset takes /proc back.

    It has no scopes, so children that each have one can still signal each other.
    """
    # Any ruleset refuses to move a file between folders, unless it grants that.
    handled = _READ | (_REFER if policy.abi >= 2 else 0)
    header = pack("ac_sandbox", file_rights=handled, capabilities=_CAPABILITIES | _NET_RAW)
    plan.add(lib.AC_RECORD_SANDBOX, header)
    listed = [Grant(path, _READ) for path in policy.write + (policy.read or ())]
    in_proc = [grant for grant in listed if is_within(grant.path, b"/proc")]
    # The child cannot list "/" itself. A link there leads into another of these, or into /proc.
    tops = [entry.path for entry in os.scandir(b"/") if not entry.is_symlink()]
    others = [Grant(path, _READ) for path in tops if path != b"/proc"]
    _add_rules(plan, [Grant(b"/", _REFER), *others, *in_proc], handled)


def _add_rules(plan: Plan, granted: Iterable[Grant], handled: int) -> None:
    for path, rights, but in granted:
        if rights & handled:
            rule = pack("ac_rule", rights=rights & handled)
            plan.add(lib.AC_RECORD_RULE, rule, b"\0".join((path, *but)), b"\0")


def _handled_rights(policy: Policy) -> int:
    """Leaves out the rights to read that it would grant everywhere, since each check takes time."""
    rights = sum(added for abi, added in _RIGHTS_BY_ABI.items() if abi <= policy.abi)
    if policy.read is None:
        unreadable, unlistable = _holes(policy)
        rights &= ~((0 if unreadable else _READ_CONTENTS) | (0 if unlistable else _READ_DIR))
    return rights


def _holes(policy: Policy) -> tuple[Sequence[bytes], Sequence[bytes]]:
    """The paths that Landlock must keep from being read, and those from being listed."""
    if policy.isolation == "namespaces":
        # The mounts hide them, but a file loses its mount when the host saves it by a rename.
        files = filter(os.path.isfile, set(policy.hide).difference(policy.exceptions))
        return list(filter(_has_known_neighbours, files)), ()
    return policy.hide + policy.foreign, [path for path in policy.hide if os.path.isdir(path)]


def _has_known_neighbours(path: bytes) -> bool:
    """Whether `_around` can name all that must stay readable. /proc gains entries all the time."""
    return not is_within(path, b"/proc") and all(os.access(each, os.R_OK) for each in parents(path))


def grants(policy: Policy) -> Iterator[Grant]:
    unreadable, unlistable = _holes(policy)
    served = served_folders(policy)
    for path in policy.write:
        yield Grant(path, _READ)  # The supervisor guards what is hidden within `write`.
        if path not in served:
            yield Grant(path, _CHANGE)
    for path in (b"/",) if policy.read is None else policy.read:
        yield from _around(path, _READ_CONTENTS, unreadable)
        yield from _around(path, _READ_DIR, unlistable)
    if policy.read is not None:  # Where `close_range` is refused, libc lists /proc/self/fd.
        yield from _around(b"/proc", _READ_DIR, unlistable)
    yield from (Grant(path, _USE_DEVICE) for path in DEVICES)

    if policy.isolation == "namespaces" or Gap.TERMINALS in policy.supervised:
        yield Grant(b"/dev/ptmx", _USE_DEVICE)
    if policy.isolation == "namespaces":  # These two are the tree's own.
        yield Grant(TERMINALS, _USE_DEVICE | _READ_DIR)
        yield Grant(SHARED_MEMORY, _READ | _CHANGE)
    if policy.shared_memory is not None:
        yield Grant(policy.shared_memory, _USE_PLAIN_FILES)


def _around(top: bytes, rights: int, holes: Collection[bytes]) -> Iterator[Grant]:
    """Grants `rights` beneath `top`, but not on the `holes` in it, nor on their parents."""
    holes = {hole for hole in holes if is_within(hole, top)}
    if not holes:
        yield Grant(top, rights)
    skipped: dict[bytes, set[bytes]] = {}
    for hole in holes:
        if not holes.isdisjoint(parents(hole)):
            continue
        for path in (hole, *parents(hole)):
            if path == top:
                break
            folder, name = os.path.split(path)
            skipped.setdefault(folder, set()).add(name)
    for folder, names in skipped.items():
        yield Grant(folder, rights, tuple(names))
