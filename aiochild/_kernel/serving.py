"""The C core as the fork server and its children use it: see native/server/.

Of this layer the server loads only this and `sockets`, which import next to nothing.
"""

from __future__ import annotations

import os
import sys

from .native import lib

# cffi lists the core under its usual names too. A child that imports aiochild must find its own.
if not __name__.startswith("aiochild."):
    for _name in ("aiochild._kernel.native._core", "aiochild._kernel.native._core.lib"):
        sys.modules.pop(_name, None)

# What `turn` gives, unless it is a descriptor from `watch` that can be read.
NOTHING: int = lib.AC_TURN_DONE
END: int = lib.AC_TURN_END
FORK_BY_VALUE: int = lib.AC_TURN_FORK_BY_VALUE  # Any other negative number is a plain fork.

# Bare, since a Python frame around each would cost every call some page faults.
turn, forked = lib.ac_server_turn, lib.ac_server_forked
receive_plan, carry_out_plan = lib.ac_worker_receive, lib.ac_worker_start
unwatch, drop = lib.ac_server_unwatch, lib.ac_server_drop
close_server, trim_heap = lib.ac_server_close, lib.ac_trim_heap


def open_server(control: int, owner: int) -> None:
    _check(lib.ac_server_open(control, owner))


def watch(fd: int) -> None:
    """No child inherits a descriptor that was ever watched, and `drop` closes it."""
    _check(lib.ac_server_watch(fd))


def admit(fd: int) -> None:
    """From now on the loop takes calls from `fd`, and owns it."""
    _check(lib.ac_server_admit(fd))


def _check(result: int) -> None:
    if result < 0:
        raise OSError(-result, os.strerror(-result))
