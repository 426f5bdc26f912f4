"""A child of the fork server, from the fork to its exit.

Each page that a child writes to has to be copied, and that is most of what a short call costs.
So the usual path, here and in the modules that it calls, imports nothing.
"""

from __future__ import annotations

import marshal
from os import _exit, close, getpid, read  # by name, since the code that runs here may patch `os`
from sys import modules
from types import CoroutineType

from ..._kernel import serving
from ..protocol import wire
from ..protocol.wire import read_message, write_message
from . import context, ending, streams
from .reply import dump_error, dump_value, load_call

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any, NoReturn

    from .program import NewInterpreter

_NEVER_STARTED = 127


def main(environment: context.ServersEnvironment, interpreter: NewInterpreter) -> NoReturn:
    """Never returns into the server's frames, whose descriptors it has closed."""
    status = _NEVER_STARTED
    try:
        data = serving.receive_plan()
        role, variables, detail = marshal.loads(read_message(data))
        # The pickle may be large. It is in a list so that `load_call` can let go of it.
        call = [read_message(data)] if role in (wire.CALL, wire.SPAWN) else []
        environment.replace_with(variables, erase=role == wire.RUN)
        ending.drop_servers_exit_functions()
        if "numpy.random" in modules:  # `random` reseeds itself.
            modules["numpy.random"].seed()
        changed_streams = serving.carry_out_plan()
        status = 1
        if role == wire.RUN:
            close(data)
            streams.set_up_for_program()
            status = interpreter.run(detail)
        else:
            context.change_path(detail)
            streams.set_up_for_function(changed_streams, unbuffered_pipes=role == wire.CALL)
            status = _run_functions(role, call, data)
        status = ending.finish(status)
    finally:
        _exit(status)


def _run_functions(role: str, call: list[Any], data: int) -> int:
    """Returns the exit code, or minus the signal to die by."""
    try:
        if role == wire.SPAWN:
            close(data)
            function, args, _ = load_call(call)
            _call(function, args)
        elif role == wire.SERVE:
            _serve(data)
        elif not _answer_once(call, data):
            return 1
    except BaseException as error:
        return ending.report(error)
    return 0


def _answer_once(call: list[Any], data: int) -> bool:
    """Returns False if the caller has given up, and so is about to stop this child."""
    pid = getpid()
    reply = _answer(lambda: load_call(call))
    try:
        if getpid() == pid:  # The function may have forked, and returned twice.
            write_message(data, reply)
    except ConnectionError:
        return False
    return True


def _serve(data: int) -> None:
    """A pool's worker answers one call after another, until the caller hangs up."""
    pid = getpid()

    def prepare() -> Any:
        try:
            if variables:
                context.change_environment(variables)
            if path is not None:
                context.change_path(path)
            if directory is not None:
                context.enter_directory(*directory)
            return load_call(call)
        finally:
            _take_cue(data)

    try:
        while True:
            directory, variables, path = marshal.loads(read_message(data))
            call = [read_message(data)]
            reply = _answer(prepare)
            if getpid() != pid:
                return
            streams.flush()
            write_message(data, reply)
            del reply
    except (EOFError, ConnectionError):
        pass


def _take_cue(data: int) -> None:
    if not (cue := read(data, 1)):
        raise EOFError
    if cue == wire.ANNOUNCE:
        write_message(data, b"")


def _answer(load: Any) -> bytes:
    """Calls the function that `load` gives. Returns the pickle of its value or its exception."""
    copies: list[Any] = []
    try:
        function, args, copies = load()
        return dump_value(_call(function, args), copies)
    except Exception as error:
        return dump_error(error, copies)


def _call(function: Any, args: tuple[Any, ...]) -> Any:
    value = function(*args)
    if type(value) is CoroutineType:
        import asyncio

        return asyncio.run(value)
    return value
