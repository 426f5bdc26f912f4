"""The child, from the fork to its exit.

Every page that it touches is a fault, and many a copy. That, and not the bytecode, is what
a short call costs. So the usual path, here and in the modules that it calls, imports nothing,
has few functions, and names what it uses directly: each `module.name` writes to several pages.
"""

from __future__ import annotations

import sys
from _signal import SIG_DFL, SIGINT, raise_signal, signal  # type: ignore[import-not-found]
from atexit import _clear as forget_exit_functions
from atexit import _run_exitfuncs as run_exit_functions
from os import _exit, close, getpid, isatty
from sys import modules
from types import CoroutineType

from ..._kernel.serving import carry_out_plan, receive_plan
from ..protocol import context
from ..protocol.wire import SPAWN, read_message, write_message
from .reply import dump_error, dump_value, load_call

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any, NoReturn, TypeAlias

    Origin: TypeAlias = tuple[bytes, bool]  # the server's context, and if its stdout is a terminal

_sys = vars(sys)


def take_stock() -> Origin:
    """Facts about the server, gathered once so that no child has to."""
    return context.current(), isatty(1)


def main(origin: Origin) -> NoReturn:
    """Never returns into the server's frames, whose descriptors it has closed."""
    status = 127
    try:
        data = receive_plan()
        forget_exit_functions()
        old_context, wrote_to_terminal = origin
        opening = read_message(data)
        role, new_context = opening[0], opening[1:]
        call = [read_message(data)]  # in a list, so that `load_call` can let go of it
        if new_context != old_context:
            context.change(old_context, new_context)
        if "numpy.random" in modules:  # `random` reseeds itself.
            modules["numpy.random"].seed()
        if carry_out_plan() != wrote_to_terminal:
            _rebuffer_stdout()
        status = 1
        status = _run(call, data, role != SPAWN)
    finally:
        _exit(status)


def _rebuffer_stdout() -> None:
    try:
        sys.stdout.reconfigure(line_buffering=isatty(1))  # type: ignore[union-attr]
    except (AttributeError, OSError, ValueError):
        pass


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
        if wants_reply and getpid() == pid:
            write_message(data, reply)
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
