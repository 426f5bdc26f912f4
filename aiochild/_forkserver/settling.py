"""Readies the server's interpreter to be forked, after it has imported something."""

from __future__ import annotations

import gc
import os
import sys

from . import worker
from .core import lib


def settle() -> None:
    for entry, finder in list(sys.path_importer_cache.items()):
        if finder is None or not os.path.isabs(entry):  # It may mean something else in a child.
            del sys.path_importer_cache[entry]
    gc.collect()
    gc.freeze()  # A collection in a child would copy every page that holds an object.
    worker.flush()  # or each child would print it again
    lib.ac_trim_heap()  # Each page that is left costs every fork and every exit.
