"""What one start's sandbox allows, and which mechanism sees to each part of that."""

from __future__ import annotations

import enum
import functools
from dataclasses import dataclass

from ..._model.sandbox import Destination, Isolation
from .paths import is_within_any, parents

SHARED_MEMORY = b"/dev/shm"
TERMINALS = b"/dev/pts"
MESSAGE_QUEUES = b"/dev/mqueue"
DEVICES = (b"/dev/null", b"/dev/zero", b"/dev/full", b"/dev/random", b"/dev/urandom", b"/dev/tty")


class Gap(enum.IntFlag):
    """A kind of call that the kernel cannot judge for this sandbox, here."""

    METADATA = enum.auto()  # chmod, chown, utime, extended attributes and file flags
    NETWORK = enum.auto()  # IP sockets
    UNIX_SOCKETS = enum.auto()  # Landlock judges those with a path from ABI 9 on.
    SIGNALS = enum.auto()  # Landlock judges them from ABI 6 on.
    SHARED_MEMORY = enum.auto()  # files in /dev/shm
    TERMINALS = enum.auto()  # new ones, in /dev/pts
    EXCEPTIONS = enum.auto()  # `read_only` and `hide` within `write`
    LISTING = enum.auto()  # of the folders above a hidden one
    AUDIT = enum.auto()


@dataclass(frozen=True)
class Policy:
    """A `Sandbox`, resolved. The paths are as `paths.Paths` has them, and as the child sees them.

    Where they nest, the deepest holds: a path of `write` may lie within one of `hide`.
    """

    isolation: Isolation
    abi: int  # Landlock's
    write: tuple[bytes, ...]  # with `private` and `temporary`
    read: tuple[bytes, ...] | None  # with the system's files
    read_only: tuple[bytes, ...]
    hide: tuple[bytes, ...]
    private: tuple[bytes, ...]
    network: bool | tuple[Destination, ...]
    audit: bool
    supervised: Gap  # The supervisor makes these calls for the child.
    refused: Gap  # The filter or Landlock refuses these outright.
    # The folders that hold other programs' things, and that `write` does not open: any of
    # SHARED_MEMORY, TERMINALS and MESSAGE_QUEUES.
    foreign: tuple[bytes, ...] = ()
    temporary: bytes | None = None  # the TMPDIR that the keeper makes
    shared_memory: bytes | None = None  # the folder that the supervisor uses as /dev/shm

    def may_write(self, path: bytes) -> bool:
        return self._role(path) in ("write", "private")

    def may_read(self, path: bytes) -> bool:
        role = self._role(path)
        return self.read is None if role is None else role != "hide"

    def is_replaced(self, path: bytes) -> bool:
        """Whether a private folder covers the host's file of this name."""
        return self._role(path) == "private"

    @functools.cached_property
    def exceptions(self) -> tuple[bytes, ...]:
        """The paths of `read_only` and `hide` that lie within `write`."""
        write = set(self.write)
        return tuple([path for path in self.read_only + self.hide if is_within_any(path, write)])

    def _role(self, path: bytes) -> str | None:
        """The field that has the nearest path at or above `path`."""
        roles = self._roles
        return next((roles[each] for each in (path, *parents(path)) if each in roles), None)

    @functools.cached_property
    def _roles(self) -> dict[bytes, str]:
        roles = dict.fromkeys(self.read or (), "read")
        for role in ("write", "read_only", "private", "hide"):
            roles.update(dict.fromkeys(getattr(self, role), role))
        return roles | dict.fromkeys(self.foreign, "hide")
