"""The child, from the fork to its exit.

Every page that it touches is a fault, and many a copy. That, and not the bytecode, is what
a short call costs. So the usual path, here and in the modules that it calls, imports nothing,
has few functions, and names what it uses directly: each `module.name` writes to several pages.
"""

from __future__ import annotations

import sys
from _signal import (  # type: ignore[import-not-found]
    SIG_DFL,
    SIGCHLD,
    SIGINT,
    SIGKILL,
    SIGTERM,
    raise_signal,
    set_wakeup_fd,
    signal,
)
from atexit import _clear as forget_exit_functions
from atexit import _run_exitfuncs as run_exit_functions
from marshal import loads
from os import _exit, close, getpid, getppid, read, write
from sys import modules
from types import CoroutineType

from .reply import dump_error, dump_value, load_call
from .setup import prepare
from .syscalls import SET_PARENT_DEATH_SIGNAL, prctl
from .wire import SIZES, read_exactly, write_all

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Iterable
    from typing import Any, NoReturn

    from .setup import Origin

_SMALL = 32 * 1024
_HEAD_SIZE, _unpack_head = SIZES.size, SIZES.unpack
_sys = vars(sys)


def main(origin: Origin, private: Iterable[int], received: list[int]) -> NoReturn:
    """Never returns into the server's frames, whose descriptors it has closed."""
    status = 127
    try:
        prctl(SET_PARENT_DEATH_SIGNAL, SIGKILL, 0, 0, 0)
        set_wakeup_fd(-1)
        signal(SIGCHLD, SIG_DFL)
        signal(SIGTERM, SIG_DFL)
        forget_exit_functions()
        for fd in private:
            close(fd)
        data = received[1]
        setup_size, call_size = _unpack_head(_read(data, _HEAD_SIZE))
        setup = loads(_read(data, setup_size))
        call = [_read(data, call_size)]  # in a list, so that `load_call` can let go of it
        if getppid() == origin[0] and prepare(origin, setup, received):
            status = 1
            status = _run(call, received[1], setup[-1])
    finally:
        _exit(status)


def _read(fd: int, size: int) -> bytes | bytearray:
    if size > _SMALL:
        return read_exactly(fd, size)
    data = read(fd, size)
    return data if len(data) == size else data + read_exactly(fd, size - len(data))


def _run(call: list[Any], data: int, wants_reply: bool) -> int:
    """Ends as an interpreter would, and returns the exit code."""
    status, pid = 0, getpid()
    classes: list[type] = []
    try:
        if not wants_reply:
            close(data)
        try:
            function, args, classes = load_call(call)
            value = function(*args)
            if type(value) is CoroutineType:
                import asyncio

                value = asyncio.run(value)
            reply = dump_value(value, classes) if wants_reply else b""
            del function, args, value  # They may be large, or have finalizers that print.
        except Exception as error:
            if not wants_reply:
                raise
            reply = dump_error(error, classes)
        # The function may have forked, and returned twice.
        if wants_reply and getpid() == pid and (done := write(data, reply)) < len(reply):
            write_all(data, memoryview(reply)[done:])
    except SystemExit as exit:
        if isinstance(exit.code, int):
            status = exit.code & 0xFF
        elif exit.code is not None:
            print(exit.code, file=sys.stderr)
            status = 1
    except BaseException as error:
        sys.excepthook(type(error), error, error.__traceback__)
        status = -SIGINT if isinstance(error, KeyboardInterrupt) else 1
    if "threading" in modules and modules["threading"].active_count() > 1:
        modules["threading"]._shutdown()
    run_exit_functions()
    flush()
    if status < 0:
        signal(-status, SIG_DFL)
        raise_signal(-status)
    return status


def flush() -> None:
    for name in ("stdout", "stderr", "__stdout__", "__stderr__"):
        try:
            _sys[name].flush()
        except (AttributeError, KeyError, OSError, ValueError):
            pass
