"""The child's view of the files under namespaces, as steps that native/child/mounts.c carries out.

The child first takes a copy of each source, while the host's mounts are as they were. It then makes
every mount read-only, and lays the copies and its own folders on top, outermost first.
"""

from __future__ import annotations

import os
from collections.abc import Iterator, Mapping, Sequence
from typing import NamedTuple

from ..native import lib, pack
from ..plan import Plan
from .descriptors import Given
from .paths import is_childs_own, is_within_any, parents, real_path
from .policy import SHARED_MEMORY, TERMINALS, Policy

_READ_ONLY, _NO_DEVICES = 0x1, 0x4  # MOUNT_ATTR_RDONLY and MOUNT_ATTR_NODEV
_CONSOLE = b"/dev/console"


class Step(NamedTuple):
    """A `struct ac_mount`. native/api/sandbox.h says what each kind does."""

    kind: int
    target: bytes
    source: bytes = b""
    number: int = 0


class _Layer(NamedTuple):
    """What is mounted on one path."""

    step: Step
    is_blank: bool = False  # It starts empty, so what lies beneath it needs a place to be mounted.
    is_sealed: bool = False  # It becomes read-only once those places are made.


def add_to(plan: Plan, steps: Sequence[Step]) -> None:
    for kind, target, source, number in steps:
        plan.add(
            lib.AC_RECORD_MOUNT, pack("ac_mount", kind=kind, number=number), target, b"\0", source
        )


def steps(
    policy: Policy, backing: Mapping[bytes, bytes], to_reopen: Sequence[Given], cwd: bytes
) -> list[Step]:
    """`backing` has the real folder behind each private one, and `cwd` is as it was given."""
    layers = _layers(policy, backing)
    # The new /dev/pts lacks the child's terminal, which `ttyname` can still find as the console.
    terminal = next((given.path for given in to_reopen if given.is_terminal), None)
    if terminal and TERMINALS in layers and os.path.exists(_CONSOLE):
        layers.setdefault(_CONSOLE, _bind(_CONSOLE, terminal, _READ_ONLY))

    def reopen(given: Given, path: bytes) -> Step:
        return Step(lib.AC_MOUNT_REOPEN, path, number=given.number)

    found = [] if b"/" in policy.write else [Step(lib.AC_MOUNT_SEAL_ALL, b"/")]
    found += [reopen(given, given.path) for given in to_reopen if not given.is_folder]
    for path in sorted(layers):
        found += _mount_point(path, layers)
        found.append(layers[path].step)
    found += [Step(lib.AC_MOUNT_SEAL, path) for path, layer in layers.items() if layer.is_sealed]
    for given in to_reopen:
        if given.is_folder:
            found.append(reopen(given, given.path))
        elif _CONSOLE in layers and layers[_CONSOLE].step.source == given.path:
            found.append(reopen(given, _CONSOLE))
    return [*found, *_enter_again(cwd, policy, layers)]


def _enter_again(cwd: bytes, policy: Policy, layers: Mapping[bytes, _Layer]) -> Iterator[Step]:
    """The child's directory would stay beneath a new mount, and show what that mount covers."""
    path = real_path(cwd or b".")
    covers_files = bool(policy.read_only or policy.hide or policy.private)
    if path is None and covers_files:  # ".." still works in a deleted directory. This step fails.
        path = os.path.join(os.readlink(b"/proc/self/cwd"), cwd)
    # Another child may redirect a symlink in `cwd` before this one follows it.
    if path is not None and (is_within_any(path, layers) or (covers_files and cwd)):
        yield Step(lib.AC_MOUNT_ENTER, path)


def _layers(policy: Policy, backing: Mapping[bytes, bytes]) -> dict[bytes, _Layer]:
    layers = {path: _own_folder(path) for path in policy.foreign}
    layers.update((path, _hidden(path)) for path in policy.hide)
    layers.update((path, _bind(path, backing[path], is_blank=True)) for path in policy.private)
    blank = {path for path, layer in layers.items() if layer.is_blank}
    exceptions = set(policy.exceptions)

    for path in policy.write:
        # Devices, sockets and FIFOs can be written on a read-only mount.
        is_stored = path == policy.temporary or os.path.isdir(path) or os.path.isfile(path)
        if path != b"/" and not is_childs_own(path) and (is_stored or is_within_any(path, blank)):
            layers.setdefault(path, _bind(path, path))
    for path in policy.read_only + (policy.read or ()):
        if path in exceptions or is_within_any(path, blank):
            layers.setdefault(path, _bind(path, path, _READ_ONLY))
    for path in policy.exceptions:
        for parent in parents(path)[:-1]:  # A mount point cannot be renamed.
            if parent in layers or not policy.may_write(parent) or policy.is_replaced(parent):
                break
            layers[parent] = _bind(parent, parent)
    return layers


def _bind(target: bytes, source: bytes, attributes: int = 0, *, is_blank: bool = False) -> _Layer:
    return _Layer(Step(lib.AC_MOUNT_BIND, target, source, attributes), is_blank)


def _own_folder(path: bytes) -> _Layer:
    if path == TERMINALS:
        return _Layer(Step(lib.AC_MOUNT_DEVPTS, path, b"newinstance,ptmxmode=0666,mode=0600"))
    if path == SHARED_MEMORY:
        return _Layer(Step(lib.AC_MOUNT_TMPFS, path, b"mode=1777"), is_blank=True)
    return _hidden(path)


def _hidden(path: bytes) -> _Layer:
    if os.path.isdir(path):
        return _Layer(Step(lib.AC_MOUNT_TMPFS, path, b"mode=0111"), is_blank=True, is_sealed=True)
    # Not even root can open a device on such a mount. An empty file would pass for the real one.
    return _bind(path, b"/dev/null", _READ_ONLY | _NO_DEVICES)


def _mount_point(path: bytes, layers: Mapping[bytes, _Layer]) -> Iterator[Step]:
    """Makes a place for `path`, if the nearest layer above it starts empty."""
    between: list[bytes] = []
    for parent in parents(path):
        if parent in layers:
            if layers[parent].is_blank:
                yield from (Step(lib.AC_MOUNT_FOLDER, folder) for folder in reversed(between))
                is_file = os.path.exists(path) and not os.path.isdir(path)
                yield Step(lib.AC_MOUNT_FILE if is_file else lib.AC_MOUNT_FOLDER, path)
            return
        between.append(parent)
