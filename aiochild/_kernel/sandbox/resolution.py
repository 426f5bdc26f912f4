"""From a `Sandbox` to the `Policy` that this machine will enforce, or to a refusal by name."""

from __future__ import annotations

import dataclasses
import errno
import os

from ..._model.sandbox import Isolation, Sandbox, parse_destination
from . import isolation, paths, supervision
from .paths import is_within_any, real_path
from .policy import MESSAGE_QUEUES, SHARED_MEMORY, TERMINALS, Gap, Policy

# What any program may read, beside a list: what it takes to run, and nothing about the user.
_SYSTEM = (
    *(b"/usr", b"/bin", b"/sbin", b"/lib", b"/lib32", b"/lib64", b"/nix/store"),
    *(b"/etc/ld.so.cache", b"/etc/ld.so.preload"),
    b"/etc/ld-musl-%b.path" % os.uname().machine.encode(),
    *(b"/etc/localtime", b"/etc/ssl/openssl.cnf", b"/etc/pki/tls/openssl.cnf"),
    *(b"/etc/hosts", b"/etc/nsswitch.conf", b"/etc/host.conf", b"/etc/gai.conf"),  # for "localhost"
    # Python's library and pip fail if these exist and cannot be read.
    *(b"/etc/mime.types", b"/etc/os-release", b"/etc/debian_version"),
)
_NAMES_AND_CERTIFICATES = (
    *(b"/etc/resolv.conf", b"/etc/services", b"/etc/protocols"),
    *(b"/etc/ssl/certs", b"/etc/ssl/cert.pem", b"/etc/ca-certificates"),
    *(b"/etc/pki/tls/certs", b"/etc/pki/ca-trust"),
)


def resolve(sandbox: Sandbox, cwd: bytes) -> Policy:
    """`cwd` is the child's directory as it was given, or empty. Raises what a start would."""
    abi, chosen = isolation.landlock_abi(), isolation.current()
    found = paths.find(sandbox, cwd)
    network = sandbox.network
    foreign = [
        path
        for path in (SHARED_MEMORY, TERMINALS, MESSAGE_QUEUES)
        if not is_within_any(path, found.write + found.private + found.hide)
    ]
    policy = Policy(
        isolation=chosen,
        abi=abi,
        write=found.write + found.private,
        read=None if found.read is None else found.read + _system_files(sandbox, found),
        read_only=found.read_only,
        hide=found.hide,
        private=found.private,
        network=network if isinstance(network, bool) else tuple(map(parse_destination, network)),
        audit=sandbox.audit,
        supervised=Gap(0),
        refused=Gap(0),
        foreign=tuple([path for path in foreign if real_path(path) == path]),
    )
    policy = with_gaps(policy, _gaps(policy))
    _refuse_what_cannot_hold(policy)
    return policy


def with_gaps(policy: Policy, gaps: Gap) -> Policy:
    """Gives each of these gaps to the supervisor, or else has its calls refused."""
    has_supervisor = gaps and policy.isolation != "strict" and supervision.obstacle() is None
    supervised = gaps & supervision.GAPS if has_supervisor else Gap(0)
    return dataclasses.replace(
        policy,
        supervised=policy.supervised | supervised,
        refused=policy.refused | gaps & ~supervised,
    )


def _system_files(sandbox: Sandbox, found: paths.Paths) -> tuple[bytes, ...]:
    listed = _SYSTEM if sandbox.network is False else _SYSTEM + _NAMES_AND_CERTIFICATES
    covered = {*found.hide, *found.write, *found.private}
    real = dict.fromkeys(map(real_path, listed))
    return tuple([path for path in real if path and not is_within_any(path, covered)])


def _gaps(policy: Policy) -> Gap:
    is_open = {
        Gap.UNIX_SOCKETS: policy.abi < 9,
        Gap.SIGNALS: policy.abi < 6,
        Gap.AUDIT: policy.audit,
    }
    if policy.isolation != "namespaces":
        is_open |= {
            Gap.METADATA: policy.write != (b"/",) or bool(policy.exceptions),
            Gap.NETWORK: policy.network is not True,
            Gap.SHARED_MEMORY: SHARED_MEMORY in policy.foreign,
            Gap.TERMINALS: TERMINALS in policy.foreign,
            Gap.EXCEPTIONS: bool(policy.exceptions),
            Gap.LISTING: any(map(os.path.isdir, policy.hide)),
        }
    elif not all(map(os.path.isdir, policy.exceptions)):
        # A file loses its mount when the host saves it by a rename, as editors and git do. The
        # supervisor goes by the name. Where none can run, the mount is all there is.
        is_open[Gap.EXCEPTIONS | Gap.METADATA] = supervision.obstacle() is None
    return Gap(sum(gap for gap in is_open if is_open[gap]))


def _refuse_what_cannot_hold(policy: Policy) -> None:
    if policy.private and policy.isolation != "namespaces":
        raise _refusal("sandbox.private", "namespaces")
    if Gap.EXCEPTIONS in policy.refused:
        field = "hide" if policy.exceptions[-1] in policy.hide else "read_only"
        raise _refusal(f"sandbox.{field} within sandbox.write", "namespaces", "supervisor")
    if Gap.AUDIT in policy.refused:
        raise _refusal("sandbox.audit", "supervisor")
    if Gap.NETWORK in policy.refused and policy.network is not False:
        raise _refusal("a list as sandbox.network", "namespaces", "supervisor")


def _refusal(field: str, *providers: Isolation) -> OSError:
    forced = "AIOCHILD_ISOLATION asks for another"
    reasons = "; and ".join(dict.fromkeys(isolation.obstacle(each) or forced for each in providers))
    needed = " or ".join(map(repr, providers))
    return OSError(errno.ENOTSUP, f"{field} needs the isolation {needed}, but {reasons}")
