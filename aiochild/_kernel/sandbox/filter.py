"""The seccomp filter's table, for what Landlock and the namespaces leave open.

A call's first matching row wins. The rows come in this order:

1. What no sandbox allows.
2. The supervisor's rows, for the gaps that it closes.
3. A refusal of each call in a gap. So a call that the supervisor does not claim stays refused.
4. The file systems' own ioctls, of which the supervisor may have claimed a few.
"""

from __future__ import annotations

import errno
import functools
import os
from collections.abc import Iterator

from . import calls, supervision
from .bpf import ALLOW, Arg, Rule, compile_rules, refuse
from .policy import Gap, Policy

_DENIED, _NOT_PERMITTED, _MISSING = map(refuse, (errno.EACCES, errno.EPERM, errno.ENOSYS))

# A filter cannot see what io_uring or clone3 is asked, and clone3 can choose a cgroup. Landlock
# is not asked when a mount's flags change, or when an overlay is set up, which clears its work
# folder. Callers of all these know how to do without.
_HIDDEN_CALLS = (
    *("io_uring_setup", "io_uring_enter", "io_uring_register", "clone3", "lsm_set_self_attr"),
    *("open_tree", "open_tree_attr", "move_mount", "mount_setattr"),
    *("fsopen", "fsconfig", "fsmount", "fspick"),
)
# The flags that unshare lacks in Linux 6.17. Later, one of them gives a mount namespace with no
# mounts, from which the mount points that guard the exceptions could be renamed.
_UNKNOWN_UNSHARE_FLAGS = 0xFFFFFFFF & ~0x7E070F80
_KEYRING_CALLS = ("add_key", "request_key", "keyctl")
_IPC_CALLS = (
    *("shmget", "shmat", "shmctl", "semget", "semop", "semtimedop", "semctl"),
    *("msgget", "msgsnd", "msgrcv", "msgctl", "mq_open", "mq_unlink"),
)

_AF_UNIX, _AF_INET, _AF_INET6, _AF_NETLINK = 1, 2, 10, 16
_SOCK_STREAM, _SOCK_SEQPACKET, _SOCKET_TYPE = 1, 5, 0xF
_NETLINK_ROUTE = 0
_F_SETOWN, _F_SETOWN_EX = 8, 15
_TIOCSTI, _TIOCLINUX, _FIOSETOWN, _SIOCSPGRP = 0x5412, 0x541C, 0x8901, 0x8902
_FS_IOC_SETFLAGS, _FS_IOC_FSSETXATTR = 0x40086602, 0x401C5820

# Many ioctls of file systems change a file or a folder through a descriptor that is open only for
# reading: they delete subvolumes, seal files with fs-verity, or encrypt folders. Each file system
# has its own, under one of these type bytes.
_IOCTL_TYPE = 0xFF00
_FILE_SYSTEM_IOCTL_TYPES = {
    "ext4": 0x66,
    "XFS": 0x58,
    "btrfs": 0x94,
    "bcachefs": 0xBC,
    "F2FS": 0xF5,
}
_STRAY_FILE_SYSTEM_IOCTLS = {"FS_IOC_SETVERSION": 0x40087602, "FAT_SET_ATTRIBUTES": 0x40047211}
# These only read, or need a descriptor that is open for writing.
_HARMLESS_IOCTLS = {
    "FS_IOC_GETFLAGS": 0x80086601,
    "FS_IOC_FSGETXATTR": 0x801C581F,
    "FS_IOC_FIEMAP": 0xC020660B,
    "FICLONE": 0x40049409,
    "FICLONERANGE": 0x4020940D,
}


def program(policy: Policy, machine: str = os.uname().machine) -> bytes:
    """The seccomp program that enforces `policy`, as an array of `struct sock_filter`."""
    return _compile(
        machine,
        tuple(supervision.rules(policy)) if policy.supervised else (),
        policy.supervised | policy.refused,
        has_namespaces=policy.isolation == "namespaces",
        has_hosts_network=policy.network is True,
        guards_truncation=policy.abi < 3,
        guards_devices=policy.abi < 5,
    )


@functools.lru_cache(32)
def _compile(
    machine: str,
    supervisors: tuple[Rule, ...],
    gaps: Gap,
    *,
    has_namespaces: bool,
    has_hosts_network: bool,
    guards_truncation: bool,
    guards_devices: bool,
) -> bytes:
    rows = [*_always()]
    if not has_namespaces:
        rows += [Rule(call, _DENIED) for call in _IPC_CALLS]
    if guards_devices:
        rows += _opens_that_landlock_misses(guards_truncation)
    rows += supervisors
    if guards_truncation:
        rows.append(Rule("truncate", _DENIED))
    if Gap.METADATA in gaps:
        rows += _metadata()
    if Gap.SIGNALS in gaps:
        rows += _signals()
    if Gap.UNIX_SOCKETS in gaps:
        rows += _unix_sockets()
    if not has_hosts_network:
        rows += _socket_families(has_own_network=Gap.NETWORK not in gaps)
    rows += _file_system_ioctls()
    return compile_rules(rows, calls.CPUS[machine])


def _always() -> Iterator[Rule]:
    yield from (Rule(call, _MISSING) for call in _HIDDEN_CALLS)
    yield from (Rule(call, _DENIED) for call in _KEYRING_CALLS)
    yield Rule("unshare", refuse(errno.EINVAL), Arg(0, 0, _UNKNOWN_UNSHARE_FLAGS, equal=False))
    for typing in (_TIOCSTI, _TIOCLINUX):  # into a terminal, for the user's shell to run
        yield Rule("ioctl", _DENIED, Arg(1, typing))
    for high in (False, True):  # New rlimits for another process could blind the keeper.
        yield Rule("prlimit64", _DENIED, Arg(0, 0, equal=False), Arg(2, 0, equal=False, high=high))


def _opens_that_landlock_misses(guards_truncation: bool) -> Iterator[Rule]:
    """The access mode 3 neither reads nor writes, so Landlock allows it on any file. Before Linux
    6.10, a device then takes ioctls. And before 6.2, Landlock checks truncation only as part of an
    open for writing."""
    yield Rule("openat2", _MISSING)  # Its flags lie behind a pointer.
    for call, flags in (("open", 1), ("openat", 2)):
        yield Rule(call, _DENIED, Arg(flags, 3, os.O_PATH | 3))
        if guards_truncation:
            yield Rule(call, _DENIED, Arg(flags, os.O_TRUNC | os.O_RDONLY, os.O_TRUNC | 3))


def _metadata() -> Iterator[Rule]:
    yield from (Rule(call, _NOT_PERMITTED) for call in calls.METADATA)
    for request in (_FS_IOC_SETFLAGS, _FS_IOC_FSSETXATTR):
        yield Rule("ioctl", _NOT_PERMITTED, Arg(1, request))


def _signals() -> Iterator[Rule]:
    for call, position in calls.SIGNALS.items():
        yield Rule(call, _NOT_PERMITTED, Arg(position, 0, equal=False))
    for command in (_F_SETOWN, _F_SETOWN_EX):  # A descriptor signals its owner.
        yield Rule("fcntl", _NOT_PERMITTED, Arg(1, command))
    for request in (_FIOSETOWN, _SIOCSPGRP):
        yield Rule("ioctl", _NOT_PERMITTED, Arg(1, request))


def _unix_sockets() -> Iterator[Rule]:
    """Leaves only the pairs that can never be given another peer."""
    yield Rule("socket", _DENIED, Arg(0, _AF_UNIX))
    kinds = (_SOCK_STREAM, _SOCK_SEQPACKET)
    yield Rule("socketpair", _DENIED, *[Arg(1, kind, _SOCKET_TYPE, equal=False) for kind in kinds])


def _socket_families(*, has_own_network: bool) -> Iterator[Rule]:
    """Even a network namespace does not hold every family: vsock reaches the hypervisor."""
    families = (_AF_UNIX, _AF_INET, _AF_INET6) if has_own_network else (_AF_UNIX,)
    yield Rule("socket", ALLOW, Arg(0, _AF_NETLINK), Arg(2, _NETLINK_ROUTE))  # for getifaddrs
    yield Rule("socket", _DENIED, *[Arg(0, family, equal=False) for family in families])
    yield Rule("socketpair", _DENIED, Arg(0, _AF_UNIX, equal=False))


def _file_system_ioctls() -> Iterator[Rule]:
    # If the first two get this far, the read-only mounts judge them.
    allowed = (_FS_IOC_SETFLAGS, _FS_IOC_FSSETXATTR, *_HARMLESS_IOCTLS.values())
    others = [Arg(1, request, equal=False) for request in allowed]
    types = [
        Arg(1, byte << 8, _IOCTL_TYPE, equal=False) for byte in _FILE_SYSTEM_IOCTL_TYPES.values()
    ]
    yield from (Rule("ioctl", _DENIED, Arg(1, each)) for each in _STRAY_FILE_SYSTEM_IOCTLS.values())
    yield Rule("ioctl", ALLOW, *types)
    yield Rule("ioctl", _DENIED, *others)
