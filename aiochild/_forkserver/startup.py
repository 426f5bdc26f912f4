"""The server's life, from a fresh interpreter to its exit."""

from __future__ import annotations

import atexit
import importlib
import os
import sys
import threading
import time
import traceback
import warnings
from contextlib import suppress
from typing import NoReturn

from . import handshake, pickling, wire, worker
from .address import Listener
from .server import Server

_THREAD_PATIENCE = 0.2


def main(
    control: int, owner: int, key: bytes, preload: tuple[str, ...], address: str | None
) -> NoReturn:
    """Until the server is ready, the parent-death signal ties it to its owner."""
    sys.path.pop()  # It was there only to find this package.
    os.set_inheritable(control, False)
    status = 1
    try:
        ours = handshake.Handshake(key)
        wire.write_all(control, ours.challenge())
        answer = wire.read_exactly(control, handshake.ANSWER_SIZE)
        wire.write_all(control, ours.confirm(bytes(answer)))
        try:
            _import_all(preload)
            warning = _warning_about_threads()
            server = Server(control, owner, key, None if address is None else Listener(address))
        except Exception as error:
            _report(control, pickling.dump_error(error))
        else:
            _report(control, pickling.dump_value(warning))
            server.run()
            status = 0
        atexit._run_exitfuncs()
    except (EOFError, ConnectionError, KeyboardInterrupt):
        pass
    except BaseException:
        traceback.print_exc()
    finally:
        worker.flush()
        os._exit(status)  # A thread that a preloaded module started must not keep us.


def _report(control: int, outcome: bytes) -> None:
    with suppress(ConnectionError):
        wire.write_all(control, wire.SIZE.pack(len(outcome)) + outcome)


def _import_all(names: tuple[str, ...]) -> None:
    for name in names:
        try:
            importlib.import_module(name)
        except (Exception, SystemExit) as error:
            kind = ModuleNotFoundError if isinstance(error, ModuleNotFoundError) else ImportError
            message = f"the fork server cannot preload {name!r}: {pickling.summary(error)}"
            raise kind(message, name=name) from error
    worker.flush()  # or each child would print it again
    for entry, finder in list(sys.path_importer_cache.items()):
        if finder is None or not os.path.isabs(entry):  # It may mean something else by then.
            del sys.path_importer_cache[entry]


def _warning_about_threads() -> str | None:
    if _count_threads() == 1:
        return None
    warnings.filterwarnings("ignore", ".*use of fork", DeprecationWarning, r"aiochild\.")
    # Some libraries, such as numpy's OpenBLAS, end their threads at a fork. Those are safe.
    if (pid := os.fork()) == 0:
        os._exit(0)
    with suppress(ChildProcessError):
        os.waitpid(pid, 0)
    deadline = time.monotonic() + _THREAD_PATIENCE
    while (count := _count_threads()) > 1:
        if time.monotonic() > deadline:
            return (
                f"preload left {count - 1} more thread(s) running in the fork server. Children "
                "get none of them, and may deadlock on a lock that one held: import that "
                "module in the function instead"
            )
        time.sleep(0.002)
    return None


def _count_threads() -> int:
    try:
        return len(os.listdir("/proc/self/task"))
    except OSError:
        return threading.active_count()
