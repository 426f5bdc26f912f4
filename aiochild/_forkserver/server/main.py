"""The server's life, from a fresh interpreter to its exit."""

from __future__ import annotations

import atexit
import os
import sys
import time

from ..protocol.outcomes import summary
from ..protocol.wire import read_exactly, write_all, write_message
from . import reply, streams
from .loop import Server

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
        _shake_hands(control, key)
        streams.set_up_for_server()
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
    except (ConnectionError, KeyboardInterrupt):
        pass
    except BaseException as error:
        sys.excepthook(type(error), error, error.__traceback__)
    finally:
        streams.flush()
        os._exit(status)  # A thread that a preloaded module started must not keep us.


def _shake_hands(control: int, key: bytes) -> None:
    """In a child, since `hmac` loads OpenSSL, which would slow every later fork."""
    if (pid := os.fork()) == 0:
        status = 1
        try:
            from ..protocol.handshake import ANSWER_SIZE, Handshake

            ours = Handshake(key)
            write_all(control, ours.challenge())
            write_all(control, ours.confirm(bytes(read_exactly(control, ANSWER_SIZE))))
            status = 0
        except (EOFError, ConnectionError):
            pass
        except Exception as error:
            sys.excepthook(type(error), error, error.__traceback__)
        finally:
            os._exit(status)
    if os.waitpid(pid, 0)[1] != 0:
        raise ConnectionAbortedError


def _report(control: int, outcome: bytes) -> None:
    try:
        write_message(control, outcome)
    except ConnectionError:
        pass  # The server sees that too, and removes its socket.


def _import_all(names: tuple[str, ...]) -> None:
    for name in names:
        try:
            __import__(name)
        except (Exception, SystemExit) as error:
            kind = ModuleNotFoundError if isinstance(error, ModuleNotFoundError) else ImportError
            message = f"the fork server cannot preload {name!r}: {summary(error)}"
            raise kind(message, name=name) from error


def _warning_about_threads() -> str | None:
    if _count_threads() == 1:
        return None
    import warnings

    package = __name__.partition(".")[0]
    warnings.filterwarnings("ignore", ".*use of fork", DeprecationWarning, package)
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
