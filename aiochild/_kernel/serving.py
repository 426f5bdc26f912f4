"""The C core as the fork server and its children use it: see native/server/.

Of this layer the server loads only this module and `sockets`, which import next to nothing.
"""

from __future__ import annotations

import errno
import os
import sys

from .native import ffi, lib

# cffi lists the core under its usual names too. A child that imports aiochild must find its own.
if not __name__.startswith("aiochild."):
    for _name in ("aiochild._kernel.native._core", "aiochild._kernel.native._core.lib"):
        sys.modules.pop(_name, None)

# What `next_event` gives, unless it is a descriptor from `watch` that can be read.
NOTHING: int = lib.AC_EVENT_NONE
END: int = lib.AC_EVENT_END
FORK_BY_VALUE: int = lib.AC_EVENT_FORK_BY_VALUE  # Any other negative number is a plain fork.

next_event, forked = lib.ac_server_next_event, lib.ac_server_forked
unwatch, drop, close_server = lib.ac_server_unwatch, lib.ac_server_drop, lib.ac_server_close
note_startup_variables = lib.ac_note_startup_variables
find_shared_memory, trim_heap = lib.ac_find_shared_memory, lib.ac_trim_heap
flush_c_streams = lib.ac_flush_c_streams


# ---- In the server


def open_server(control: int, owner: int) -> None:
    _check(lib.ac_server_open(control, owner))


def watch(fd: int) -> None:
    """No child inherits a descriptor that was ever watched, and `drop` closes it."""
    _check(lib.ac_server_watch(fd))


def admit(fd: int) -> None:
    """From now on the loop takes calls from `fd`, and owns it."""
    _check(lib.ac_server_admit(fd))


def fork() -> int:
    """As `os.fork`, which runs the at-fork handlers, but a failure is minus its errno."""
    try:
        return os.fork()
    except OSError as error:
        return -(error.errno or errno.EAGAIN)


def _check(result: int) -> None:
    if result < 0:
        raise OSError(-result, os.strerror(-result))


# ---- In a child


def receive_plan() -> int:
    """Returns the data socket. If the plan needs a keeper, it returns in that keeper's child."""
    data: int = lib.ac_fork_receive()
    if lib.ac_fork_prepare_keeper():
        lib.ac_fork_again(fork())
    return data


def carry_out_plan() -> int:
    """Returns a bit for each standard stream that is now another file than the server's."""
    changed: int = lib.ac_fork_start()
    return changed


def erase(value: bytes) -> None:
    """Overwrites the very object with zeros. Python shares the shortest ones, so those stay."""
    if len(value) > 1:
        ffi.memmove(ffi.from_buffer(value), bytes(len(value)), len(value))


def erase_startup_variables(kept: bytes) -> None:
    """Erases the variables that the exec left on the stack, which /proc/PID/environ shows.

    `kept` is an environment block, and the entries that it has stay.
    """
    lib.ac_erase_startup_variables(kept, len(kept))
