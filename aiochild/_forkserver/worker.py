"""The child, from the fork to its exit.

Every page that it touches is a fault, and many a copy. That, and not the bytecode, is
what a short call costs, so the usual path does little and imports nothing.
"""

from __future__ import annotations

import _signal  # type: ignore[import-not-found]
import atexit
import marshal
import os
import sys
import threading
from collections.abc import Iterable
from types import CoroutineType
from typing import Any, NoReturn

from . import pickling, prctl, wire
from .setup import Origin, Preparation


def main(origin: Origin, private: Iterable[int], received: list[int]) -> NoReturn:
    """Never returns into the server's frames, whose descriptors it has closed."""
    status = 127
    try:
        prctl.set_parent_death_signal(_signal.SIGKILL)
        _signal.set_wakeup_fd(-1)
        _signal.signal(_signal.SIGCHLD, _signal.SIG_DFL)
        _signal.signal(_signal.SIGTERM, _signal.SIG_DFL)
        atexit._clear()
        for fd in private:
            os.close(fd)
        setup = wire.Setup._make(marshal.loads(wire.read_sized(received[1])))
        call = wire.read_sized(received[1])
        preparation = Preparation(origin, setup, received)
        if os.getppid() == origin.pid and preparation.carry_out():
            status = 1
            status = _run(call, preparation.data, setup.wants_reply)
    finally:
        os._exit(status)


def _run(call: bytearray, data: int, wants_reply: bool) -> int:
    """Ends as an interpreter would, and returns the exit code."""
    status = 0
    try:
        if wants_reply:
            _reply(call, data)
        else:
            os.close(data)
            _invoke(*pickling.load_call(call)[:2])
    except SystemExit as exit:
        if isinstance(exit.code, int):
            status = exit.code & 0xFF
        elif exit.code is not None:
            print(exit.code, file=sys.stderr)
            status = 1
    except BaseException as error:
        sys.excepthook(type(error), error, error.__traceback__)
        status = -_signal.SIGINT if isinstance(error, KeyboardInterrupt) else 1
    if threading.active_count() > 1:
        threading._shutdown()  # type: ignore[attr-defined]
    atexit._run_exitfuncs()
    flush()
    if status < 0:
        _signal.signal(-status, _signal.SIG_DFL)
        _signal.raise_signal(-status)
    return status


def _reply(call: bytearray, data: int) -> None:
    pid = os.getpid()
    classes: list[type] = []
    try:
        function, args, classes = pickling.load_call(call)
        reply = pickling.dump_value(_invoke(function, args), classes)
    except Exception as error:
        reply = pickling.dump_error(error, classes)
    if os.getpid() == pid:  # The function may have forked, and returned twice.
        wire.write_all(data, reply)


def _invoke(function: Any, args: tuple[Any, ...]) -> object:
    value = function(*args)
    if isinstance(value, CoroutineType):
        import asyncio

        return asyncio.run(value)
    return value


def flush() -> None:
    for stream in (sys.stdout, sys.stderr, sys.__stdout__, sys.__stderr__):
        try:
            stream.flush()  # type: ignore[union-attr]
        except (AttributeError, OSError, ValueError):
            pass
