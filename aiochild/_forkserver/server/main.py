"""The server's life, from a new interpreter to its exit."""

from __future__ import annotations

import _signal  # type: ignore[import-not-found]
import atexit
import gc
import os
import sys
import time

from ..._kernel import serving
from ..protocol.outcomes import summary
from ..protocol.wire import CONTROL_FD, write_message
from . import child, context, ending, key_holder, reply, streams
from .program import NewInterpreter

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import NoReturn

    from .admission import Admission

_TIME_FOR_THREADS_TO_END = 0.2


def main(
    path: list[str], modules: list[str], owner: int, preload: tuple[str, ...], address: str | None
) -> NoReturn:
    """`path` and `modules` are what this interpreter had before it loaded the server.

    Until the server is ready, the parent-death signal ties it to its `owner`.
    """
    os.set_inheritable(CONTROL_FD, False)
    status = 1
    try:
        holder = key_holder.start(stays=address is not None)
        environment, interpreter = context.ServersEnvironment(), NewInterpreter(path, modules)
        streams.set_up_for_server()
        try:
            _import_all(preload)
            warning = _warning_about_threads()
            admission = _open(owner, address, holder)
        except Exception as error:
            _tell_owner(reply.dump_error(error))
        else:
            try:
                _tell_owner(reply.dump_value(warning))
                environment.settle()
                _serve(admission, environment, interpreter)
            finally:
                if admission is not None:
                    admission.close()
                serving.close_server()
            status = 0
        atexit._run_exitfuncs()
    except (ConnectionError, KeyboardInterrupt):
        pass
    except BaseException as error:
        sys.excepthook(type(error), error, error.__traceback__)
    finally:
        streams.flush()
        os._exit(status)  # A thread that a preloaded module started must not keep the server.


def _tell_owner(outcome: bytes) -> None:
    try:
        write_message(CONTROL_FD, outcome)
    except ConnectionError:
        pass  # The loop sees that the owner has gone, and ends in the usual way.


# ---- Preloading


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
    deadline = time.monotonic() + _TIME_FOR_THREADS_TO_END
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


# ---- Serving


def _open(owner: int, address: str | None, holder: int) -> Admission | None:
    # The C loop takes these signals over. A child gets the default actions back, so Python
    # must believe that they are in force.
    _signal.set_wakeup_fd(-1)
    _signal.signal(_signal.SIGCHLD, _signal.SIG_DFL)
    _signal.signal(_signal.SIGTERM, _signal.SIG_DFL)
    serving.open_server(CONTROL_FD, owner)
    if address is None:
        return None
    from .admission import Admission

    return Admission(address, holder)


def _serve(
    admission: Admission | None,
    environment: context.ServersEnvironment,
    interpreter: NewInterpreter,
) -> None:
    """The C loop takes the calls. Python forks for each, so that at-fork handlers run."""
    serving.find_shared_memory()
    _prepare_for_forks()
    has_cloudpickle = False
    while True:
        timeout = None if admission is None else admission.keep_time()
        event = serving.next_event(-1 if timeout is None else int(timeout * 1000) + 1)
        if event == serving.END:
            return
        if event >= 0 and admission is not None:
            admission.on_readable(event)
        elif event != serving.NOTHING:
            if event == serving.FORK_BY_VALUE and not has_cloudpickle:
                has_cloudpickle = _load_cloudpickle()
            if (pid := serving.fork()) == 0:
                child.main(environment, interpreter)
            serving.forked(pid)


def _load_cloudpickle() -> bool:
    """This waits for the first call that needs it, since a larger server is slower to fork."""
    try:
        from ..protocol import by_value  # noqa: F401
    except Exception:
        return False  # The child tries too, and can tell the caller why the import fails.
    _prepare_for_forks()
    return True


def _prepare_for_forks() -> None:
    """Call this after importing anything."""
    context.forget_relative_importers()  # A child has another directory.
    gc.collect()
    ending.note_what_is_inherited()
    gc.freeze()  # A collection in a child would otherwise copy every page that holds an object.
    serving.trim_heap()  # Each page that is left costs every fork and every exit.
