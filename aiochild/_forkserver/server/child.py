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
from os import _exit, close, getpid, read
from sys import modules
from types import CoroutineType

from ..._kernel.serving import carry_out_plan, receive_plan
from ..protocol import context
from ..protocol.wire import ANNOUNCE, CALL, SERVE, SPAWN, read_message, write_message
from .reply import dump_error, dump_value, load_call
from .streams import flush, renew

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any, NoReturn


def main(servers_context: bytes) -> NoReturn:
    """Never returns into the server's frames, whose descriptors it has closed."""
    status = 127
    try:
        data = receive_plan()
        forget_exit_functions()
        opening = read_message(data)
        role, own_context = opening[0], opening[1:]
        # In a list, so that `load_call` can let go of it.
        call = [] if role == SERVE else [read_message(data)]
        if own_context != servers_context:
            context.change(servers_context, own_context)
        if "numpy.random" in modules:  # `random` reseeds itself.
            modules["numpy.random"].seed()
        if changed := carry_out_plan():
            renew(changed, role == CALL)
        status = 1
        status = _run(call, data, role)
    finally:
        _exit(status)


def _run(call: list[Any], data: int, role: int) -> int:
    """Ends as an interpreter would, and returns the exit code."""
    status, pid = 0, getpid()
    try:
        if role == SPAWN:
            close(data)
            _answer(call, data, role)
        elif role == SERVE:
            _serve(data, pid)
        else:
            reply = _answer(call, data, role)
            if getpid() == pid:  # The function may have forked, and returned twice.
                try:
                    write_message(data, reply)
                except ConnectionError:  # The caller has given up, and is about to stop us.
                    status = 1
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


def _serve(data: int, pid: int) -> None:
    """Until the caller hangs up."""
    try:
        while True:
            reply = _answer([read_message(data)], data, SERVE)
            if getpid() != pid:
                return
            flush()
            write_message(data, reply)
            del reply
    except (EOFError, ConnectionError):
        pass


def _take_cue(data: int) -> None:
    if not (cue := read(data, 1)):
        raise EOFError
    if cue == ANNOUNCE:
        write_message(data, b"")


def _answer(call: list[Any], data: int, role: int) -> bytes:
    copies: list[Any] = []
    try:
        try:
            function, args, copies = load_call(call)
        finally:
            if role == SERVE:
                _take_cue(data)
        value = function(*args)
        if type(value) is CoroutineType:
            import asyncio

            value = asyncio.run(value)
        return b"" if role == SPAWN else dump_value(value, copies)
    except Exception as error:
        if role == SPAWN:
            raise
        return dump_error(error, copies)
