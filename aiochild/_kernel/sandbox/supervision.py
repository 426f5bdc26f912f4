"""The host's side of the supervisor, whose own code is in native/supervisor/.

It chooses the calls that the filter hands over, tells the supervisor the policy, and hears of
denials and of connections for the relay. A call that is handed over costs some microseconds, and
a signal can interrupt it, so the rows hand over as few as they can.
"""

from __future__ import annotations

import errno
import functools
import os
import re
from collections.abc import Callable, Iterable, Iterator
from typing import TYPE_CHECKING

from .. import fds
from ..native import KEEPER_PATH, ffi, lib, pack, unpack
from ..plan import Plan, Report
from . import calls
from .bpf import ALLOW, SUPERVISE, Arg, Rule, refuse
from .paths import is_childs_own, is_within, is_within_any
from .policy import DEVICES, SHARED_MEMORY, TERMINALS, Gap, Policy

if TYPE_CHECKING:
    from ..._model.sandbox import Action
    from ..process import Process
    from .network import Route

PROGRAM = os.path.join(os.path.dirname(KEEPER_PATH), "aiochild-supervisor")
GAPS = ~Gap(0)

_ACTIONS: dict[int, Action] = {
    lib.AC_DENIED_ADDRESS: "connect",
    lib.AC_DENIED_SOCKET: "connect",
    lib.AC_DENIED_READ: "read",
    lib.AC_DENIED_WRITE: "write",
}
_DENIED, _NOT_PERMITTED, _MISSING = map(refuse, (errno.EACCES, errno.EPERM, errno.ENOSYS))

_ENTRY_CALLS = (
    *("creat", "mkdir", "mkdirat", "mknod", "mknodat", "symlink", "symlinkat", "link", "linkat"),
    *("unlink", "unlinkat", "rmdir", "rename", "renameat", "renameat2"),
)

_NEW_USER_NAMESPACE, _NEW_LISTENER, _SET_FILTER = 0x10000000, 0x8, 1
_AT_FDCWD, _F_SETOWN = -100 & 0xFFFFFFFF, 8
_FS_IOC_SETFLAGS, _FS_IOC_FSSETXATTR, _TIOCGPTPEER = 0x40086602, 0x401C5820, 0x5441
_AF_UNIX, _AF_INET, _AF_INET6 = 1, 2, 10
_SOCK_STREAM, _SOCK_SEQPACKET, _SOCKET_TYPE = 1, 5, 0xF
_MSG_FASTOPEN = 0x20000000
# By their level, the socket options that join a multicast or anycast group
_JOINING_OPTIONS = {0: (35, 39, 42, 46), 41: (20, 27, 42, 46)}


# ---- Whether there can be a supervisor


def obstacle() -> str | None:
    """Why no supervisor can work here, as a clause. None if one can."""
    if lib.ac_can_listen() == errno.EBUSY:  # Asked each time: we may have been confined since.
        return "this process is in a sandbox that has a supervisor, and there can be only one"
    return _lasting_obstacle()


@functools.cache
def _lasting_obstacle() -> str | None:
    release = [int(number) for number in re.findall(r"\d+", os.uname().release)[:2]]
    if release < [5, 14]:
        return "a supervisor needs Linux 5.14"
    if not os.path.exists(PROGRAM):
        return "aiochild was built without its supervisor, for lack of a static libc"
    if _ptrace_scope() >= 2:
        return "kernel.yama.ptrace_scope is above 1, so no supervisor can read a child's calls"
    with fds.lock:
        error = fds.checked(lib.ac_probe_listener())
    if error in (errno.EMFILE, errno.ENFILE, errno.ENOMEM):
        raise OSError(error, os.strerror(error))
    if error == errno.EBUSY:
        return "this process has a seccomp supervisor already, as under WSL, and there can be one"
    return f"seccomp cannot hand calls to a supervisor ({os.strerror(error)})" if error else None


def _ptrace_scope() -> int:
    try:
        with open("/proc/sys/kernel/yama/ptrace_scope", "rb") as setting:
            return int(setting.read())
    except (FileNotFoundError, PermissionError):
        return 0


# ---- The filter's rows


def rules(policy: Policy) -> tuple[Rule, ...]:
    """The rows for the gaps in `policy.supervised`. A call that they leave out stays refused."""
    return _rules(policy.supervised, _duties(policy), policy.isolation == "namespaces")


@functools.lru_cache(32)
def _rules(gaps: Gap, duties: int, has_namespaces: bool) -> tuple[Rule, ...]:
    rows = [*_protection(gaps), *_files(gaps, duties), *_sockets(gaps, has_namespaces)]
    if Gap.SIGNALS in gaps:
        rows += [Rule(call, SUPERVISE) for call in calls.SIGNALS]
        rows.append(Rule("fcntl", SUPERVISE, Arg(1, _F_SETOWN)))
        rows.append(Rule("setpgid", SUPERVISE, Arg(1, 0, equal=False)))
    return tuple(rows)


def _has(position: int, flag: int) -> Arg:
    return Arg(position, flag, flag)


def _protection(gaps: Gap) -> Iterator[Rule]:
    """What would let a child go round its supervisor, or mislead it."""
    # Once ours was closed, a listener of the child's own could let its calls through.
    yield Rule("seccomp", refuse(errno.EBUSY), Arg(0, _SET_FILTER), _has(1, _NEW_LISTENER))
    # In another user namespace a child shows capabilities that it does not have here.
    yield Rule("unshare", _NOT_PERMITTED, _has(0, _NEW_USER_NAMESPACE))
    yield Rule("clone", _NOT_PERMITTED, _has(0, _NEW_USER_NAMESPACE))
    yield Rule("setns", _NOT_PERMITTED)
    if Gap.EXCEPTIONS in gaps:  # What the supervisor writes would pass by an inner ruleset.
        yield Rule("landlock_create_ruleset", _NOT_PERMITTED)
        yield Rule("landlock_restrict_self", _NOT_PERMITTED)


def _files(gaps: Gap, duties: int) -> Iterator[Rule]:
    sees_all_writes = bool(gaps & (Gap.EXCEPTIONS | Gap.AUDIT))
    sees_all_reads = bool(duties & (lib.AC_SUPERVISE_READING | lib.AC_SUPERVISE_AUDIT))
    if gaps & (Gap.METADATA | Gap.AUDIT):
        yield from (Rule(call, SUPERVISE) for call in calls.METADATA)
        yield Rule("ioctl", SUPERVISE, Arg(1, _FS_IOC_SETFLAGS))
        yield Rule("ioctl", SUPERVISE, Arg(1, _FS_IOC_FSSETXATTR))
    if sees_all_writes or duties & lib.AC_SUPERVISE_TRUNCATION:
        yield Rule("truncate", SUPERVISE)
    if sees_all_writes:
        yield from (Rule(call, SUPERVISE) for call in _ENTRY_CALLS)
        yield Rule("openat2", _MISSING)
    elif Gap.SHARED_MEMORY in gaps:  # as `sem_open` and `shm_unlink` make them
        yield from (Rule(call, SUPERVISE) for call in ("link", "unlink"))
        yield from (Rule(call, SUPERVISE, Arg(0, _AT_FDCWD)) for call in ("linkat", "unlinkat"))
    if sees_all_reads:
        yield from (Rule(call, SUPERVISE) for call in ("execve", "execveat"))
    if Gap.TERMINALS in gaps:
        yield Rule("ioctl", SUPERVISE, Arg(1, _TIOCGPTPEER))

    for call, flags in (("open", 1), ("openat", 2)):
        yield Rule(call, ALLOW, _has(flags, os.O_PATH))
        if sees_all_reads:
            yield Rule(call, SUPERVISE)
        if sees_all_writes:
            writing = os.O_ACCMODE | os.O_CREAT | os.O_TRUNC
            yield Rule(call, SUPERVISE, Arg(flags, 0, writing, equal=False))
        if Gap.LISTING in gaps:
            yield Rule(call, SUPERVISE, _has(flags, os.O_DIRECTORY))
        if gaps & (Gap.SHARED_MEMORY | Gap.TERMINALS):
            yield Rule(call, SUPERVISE, Arg(flags, os.O_RDWR, os.O_ACCMODE))
        if Gap.SHARED_MEMORY in gaps:  # `shm_open` adds these flags. tar and find add the others.
            added, others = os.O_NOFOLLOW | os.O_CLOEXEC, os.O_DIRECTORY | os.O_NOCTTY
            yield Rule(call, SUPERVISE, Arg(flags, added, added | others))


def _sockets(gaps: Gap, has_namespaces: bool) -> Iterator[Rule]:
    if gaps & (Gap.NETWORK | Gap.UNIX_SOCKETS | Gap.EXCEPTIONS | Gap.AUDIT):
        yield from (Rule(call, SUPERVISE) for call in ("bind", "listen", "connect"))
    # Under namespaces a socket must be made by the child, to be in its network.
    making = ALLOW if has_namespaces else SUPERVISE
    if Gap.UNIX_SOCKETS in gaps:  # Not datagram sockets: each send can name another path.
        for kind in (_SOCK_STREAM, _SOCK_SEQPACKET):
            yield Rule("socket", making, Arg(0, _AF_UNIX), Arg(1, kind, _SOCKET_TYPE))
    elif Gap.EXCEPTIONS in gaps:
        yield Rule("socket", making, Arg(0, _AF_UNIX))
    if Gap.NETWORK in gaps:
        yield from (Rule("socket", making, Arg(0, family)) for family in (_AF_INET, _AF_INET6))
        for call, flags in (("sendto", 3), ("sendmsg", 2), ("sendmmsg", 3)):  # This one connects.
            yield Rule(call, refuse(errno.EOPNOTSUPP), _has(flags, _MSG_FASTOPEN))
        for level, options in _JOINING_OPTIONS.items():  # The kernel announces each on the network.
            for option in options:
                yield Rule("setsockopt", _DENIED, Arg(1, level), Arg(2, option))
    elif Gap.UNIX_SOCKETS in gaps and not has_namespaces:
        # The network is open, but no connect may continue, so the supervisor needs every socket.
        yield Rule("socket", making, Arg(0, _AF_UNIX, equal=False))


# ---- The plan


def add_to(plan: Plan, policy: Policy) -> None:
    """Has the plan's keeper run a supervisor for `policy`."""
    plan.keeper_program = PROGRAM
    plan.add(lib.AC_RECORD_SUPERVISOR, pack("ac_supervisor", duties=_duties(policy)))
    for kind, paths in _marks(policy):
        mark = pack("ac_mark", kind=kind)
        for path in paths:
            if not is_childs_own(path):  # To the supervisor, it would be one of the keeper's.
                plan.add(lib.AC_RECORD_MARK, mark, path)
    childs_end, keepers_end = fds.with_room(fds.socket_pair)
    plan.hand(childs_end, lib.AC_FD_TO_SUPERVISOR)
    plan.hand(keepers_end, lib.AC_FD_TO_SUPERVISED)
    plan.listeners += tuple([(kind, _record_denial) for kind in _ACTIONS])
    plan.explainers += (_explain,)


def add_routes(
    plan: Plan,
    routes: Iterable[Route],
    on_arrival: Callable[[tuple[str, int, fds.Fd | None]], object],
) -> None:
    """Has the supervisor hand us the child's TCP connections to `routes`.

    `on_arrival` gets the address and port that the child asked for, and our end of the connection,
    which does not block. For a connection that the supervisor refused it gets None, and must record
    the denial. It runs under `fds.lock`, so it must not block either.
    """
    for network, port in routes:
        address = network.network_address.packed
        if network.version == 4:
            address = bytes(10) + b"\xff\xff" + address
        bits = network.prefixlen + 128 - network.max_prefixlen
        route = pack("ac_route", network=address, prefix_bits=bits, port=port)
        plan.add(lib.AC_RECORD_ROUTE, route)

    def hear(process: Process, packet: bytes, connection: fds.Fd | None) -> None:
        kind, address, port = _read_notice(packet)
        # If we had no descriptor free for a connection, the child sees it closed.
        if connection is not None or kind == lib.AC_DENIED_ADDRESS:
            on_arrival((address, port, connection))

    plan.listeners += ((lib.AC_CONNECTION, hear), (lib.AC_DENIED_ADDRESS, hear))


def _duties(policy: Policy) -> int:
    gaps = policy.supervised
    hides_within_write = any(is_within_any(path, policy.write) for path in policy.hide)
    shares_abstract_names = policy.isolation != "namespaces"
    has_duty = {
        lib.AC_SUPERVISE_METADATA: Gap.METADATA in gaps,
        lib.AC_SUPERVISE_NETWORK: Gap.NETWORK in gaps,
        lib.AC_SUPERVISE_TCP_PORTS: Gap.NETWORK in gaps and policy.abi < 4,
        lib.AC_SUPERVISE_UNIX: Gap.UNIX_SOCKETS in gaps,
        lib.AC_SUPERVISE_ABSTRACT: shares_abstract_names and policy.network is not True,
        lib.AC_SUPERVISE_TERMINALS: Gap.TERMINALS in gaps,
        lib.AC_SUPERVISE_TRUNCATION: policy.abi < 3,
        lib.AC_SUPERVISE_LISTING: Gap.LISTING in gaps,
        lib.AC_SUPERVISE_READING: Gap.EXCEPTIONS in gaps and hides_within_write,
        lib.AC_SUPERVISE_AUDIT: Gap.AUDIT in gaps,
        lib.AC_SUPERVISE_BORROWING: Gap.EXCEPTIONS in gaps and policy.isolation == "namespaces",
        # Under namespaces, the relay sees for itself what a list refuses.
        lib.AC_SUPERVISE_ADDRESSES: (
            Gap.AUDIT in gaps if policy.network is False else Gap.NETWORK in gaps
        ),
    }
    return sum(duty for duty in has_duty if has_duty[duty])


def served_folders(policy: Policy) -> list[bytes]:
    """The paths of `write` that hold an exception. Landlock cannot grant all of a folder but one
    entry, so it grants no writing in these, and the supervisor does it all."""
    exceptions = policy.exceptions if Gap.EXCEPTIONS in policy.supervised else ()
    return [path for path in policy.write if any(is_within(each, path) for each in exceptions)]


def _marks(policy: Policy) -> Iterator[tuple[int, Iterable[bytes]]]:
    served = served_folders(policy)
    yield lib.AC_MARK_SERVED, served
    yield lib.AC_MARK_WRITE, [path for path in policy.write if path not in served]
    yield lib.AC_MARK_READ, (b"/",) if policy.read is None else policy.read
    yield lib.AC_MARK_DEVICE, (*DEVICES, b"/dev/ptmx")
    yield lib.AC_MARK_READ_ONLY, policy.read_only
    yield lib.AC_MARK_HIDDEN, policy.hide
    if policy.isolation == "namespaces":  # The tree has its own of these.
        yield lib.AC_MARK_WRITE, {SHARED_MEMORY, TERMINALS}.intersection(policy.foreign)
    else:
        yield lib.AC_MARK_FOREIGN, policy.foreign
    if policy.shared_memory is not None:
        yield lib.AC_MARK_SHARED_MEMORY, (policy.shared_memory,)


def _read_notice(packet: bytes) -> tuple[int, str, int]:
    notice = unpack("ac_notice", packet)
    return notice.kind, os.fsdecode(packet[ffi.sizeof(notice[0]) :]), notice.port


def _record_denial(process: Process, packet: bytes, _: fds.Fd | None) -> None:
    kind, target, port = _read_notice(packet)
    if kind == lib.AC_DENIED_ADDRESS:
        target = f"[{target}]:{port}" if ":" in target else f"{target}:{port}"
    process.record_denial(_ACTIONS[kind], target)


def _explain(report: Report, plan: Plan) -> tuple[str, bytes] | None:
    if report.step != lib.AC_STEP_SUPERVISOR:
        return None
    _lasting_obstacle.cache_clear()
    return "cannot start the sandbox's supervisor", plan.program
