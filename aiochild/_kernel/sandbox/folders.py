"""The tree's own folders. The host names them, and the keeper makes and removes them."""

from __future__ import annotations

import errno
import functools
import os

from ..native import lib, pack
from ..plan import Plan
from ..process import Process
from .paths import real_path

_USUAL_PLACES = (b"/tmp", b"/var/tmp")


def temporary_place(plan: Plan) -> bytes:
    """Where this host keeps temporary files."""
    ours = os.fsencode(plan.inherited.variables.get("TMPDIR", ""))
    # Another user may be unable to enter the host's own TMPDIR.
    places = (ours, *_USUAL_PLACES) if plan.uid is None else (*_USUAL_PLACES, ours)
    for place in filter(None, places):
        if os.access(place, os.W_OK | os.X_OK) and os.path.isdir(place):
            return real_path(place) or place
    message = "sandbox needs a writable folder for its temporary files: set TMPDIR to one"
    raise OSError(errno.EROFS, message)


def new(plan: Plan, place: bytes, *, is_shared_memory: bool = False) -> bytes:
    """Returns the path of a folder in `place` that will last as long as the tree."""
    path = os.path.join(place, b"aiochild-" + os.urandom(6).hex().encode())
    plan.add(lib.AC_RECORD_FOLDER, pack("ac_folder", is_shared_memory=is_shared_memory), path)
    plan.listeners += ((lib.AC_CLEARING_UP, _note_clearing_up),)
    plan.cleanups += (functools.partial(_remove, path),)
    return path


def _note_clearing_up(process: Process, *_: object) -> None:
    process.is_clearing_up = True


def _remove(path: bytes) -> bool:
    lib.ac_remove_tree(path)
    return True
