"""Gives a child its caller's environment, `sys.path` and directory, in place of the server's."""

from __future__ import annotations

import os
import sys
import time

from ..._kernel import serving

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Mapping


class ServersEnvironment:
    """The server's own variables. Make this before the preloads run, and `settle` it after.

    No copy of a value is made here that `replace_with` could not find and erase.
    """

    _block = b""  # as the caller sends one: each NAME=value, and a zero byte

    def __init__(self) -> None:
        self._original = dict(os.environb)  # so that a value which a preload drops is not freed
        serving.note_startup_variables()

    def settle(self) -> None:
        parts = [(name, b"=", value, b"\0") for name, value in os.environb.items()]
        self._block = b"".join([part for each in parts for part in each])
        for name, value in os.environb.items():
            if self._original.get(name) is value:
                del self._original[name]

    def replace_with(self, block: bytes, *, erase: bool) -> None:
        """With `erase`, the values that this child is not to have also leave its memory."""
        if block == self._block and not self._original:
            return
        ours, wanted = set(self._block.split(b"\0")), set(block.split(b"\0"))
        withheld = list(ours - wanted)
        changes: dict[bytes, bytes | None] = {each[: each.index(b"=")]: None for each in withheld}
        withheld += [os.environb.get(name, b"") for name in changes]
        changes.update(each.partition(b"=")[::2] for each in wanted - ours)
        change_environment(changes)
        if erase and (withheld or self._original):
            for copy in (self._block, *withheld, *self._original.values()):
                serving.erase(copy)
            serving.erase_startup_variables(block)


def change_environment(changes: Mapping[bytes, bytes | None]) -> None:
    """A value of None removes the variable."""
    for name, value in changes.items():
        if value is None:
            os.environb.pop(name, None)
        else:
            os.environb[name] = value
    # The standard library reads these once, and may have done so in the server.
    if b"TZ" in changes:
        time.tzset()  # A cross-compiled Python may lack it, so it is not imported by name.
    if b"TMPDIR" in changes and "tempfile" in sys.modules:
        vars(sys.modules["tempfile"])["tempdir"] = None


def change_path(path: list[str]) -> None:
    if sys.path != path:
        sys.path[:] = path


def enter_directory(path: str, identity: tuple[int, int] | None) -> None:
    """Does nothing if this process is there already, as its device and inode tell.

    The path may not lead there, if the directory was removed or a parent cannot be searched.
    """
    try:
        here = os.stat(".")
        if (here.st_dev, here.st_ino) == identity:
            return
    except OSError:
        pass
    try:
        os.chdir(path)
    except OSError as error:
        message = f"{error.strerror} (the pool's worker cannot enter the working directory)"
        raise OSError(error.errno, message, path) from None
    forget_relative_importers()


def forget_relative_importers() -> None:
    """`import` remembers what it found at each entry of `sys.path`, and at relative ones too."""
    for entry, finder in list(sys.path_importer_cache.items()):
        if finder is None or not os.path.isabs(entry):
            del sys.path_importer_cache[entry]
