"""The server's life, from a fresh interpreter to its exit."""

from __future__ import annotations

import atexit
import os
import sys
import time

from . import handshake, reply, wire, worker
from .server import Server

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import NoReturn

_THREAD_PATIENCE = 0.2


def main(
    control: int, owner: int, key: bytes, preload: tuple[str, ...], address: str | None
) -> NoReturn:
    """Until the server is ready, the parent-death signal ties it to its owner."""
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
            server = Server(control, owner, key, address)
        except Exception as error:
            _report(control, reply.dump_error(error))
        else:
            _report(control, reply.dump_value(warning))
            server.run()
            status = 0
        atexit._run_exitfuncs()
    except (EOFError, ConnectionError, KeyboardInterrupt):
        pass
    except BaseException as error:
        sys.excepthook(type(error), error, error.__traceback__)
    finally:
        worker.flush()
        os._exit(status)  # A thread that a preloaded module started must not keep us.


def _report(control: int, outcome: bytes) -> None:
    try:
        wire.write_all(control, wire.SIZE.pack(len(outcome)) + outcome)
    except ConnectionError:
        pass  # The server sees that too, and removes its socket.


def _import_all(names: tuple[str, ...]) -> None:
    for name in names:
        try:
            __import__(name)
        except (Exception, SystemExit) as error:
            kind = ModuleNotFoundError if isinstance(error, ModuleNotFoundError) else ImportError
            message = f"the fork server cannot preload {name!r}: {reply.summary(error)}"
            raise kind(message, name=name) from error


def _warning_about_threads() -> str | None:
    if _count_threads() == 1:
        return None
    import warnings

    warnings.filterwarnings("ignore", ".*use of fork", DeprecationWarning, wire.PACKAGE)
    # Some libraries, such as numpy's OpenBLAS, end their threads at a fork. Those are safe.
    if (pid := os.fork()) == 0:
        os._exit(0)
    try:
        os.waitpid(pid, 0)
    except ChildProcessError:
        pass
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
        threading = sys.modules.get("threading")
        return 1 if threading is None else int(threading.active_count())
