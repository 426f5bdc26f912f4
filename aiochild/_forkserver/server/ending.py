"""Ends a child as an interpreter ends, but for what the child inherited from the server.

Python's own shutdown cannot be used. It would run the exit functions and destructors of the
preloaded modules in every child, and so remove files that the server and later children need.
"""

from __future__ import annotations

import atexit
import gc
import sys
from _signal import SIG_DFL, SIGINT, raise_signal, signal  # type: ignore[import-not-found]
from io import BufferedRandom, BufferedRWPair, BufferedWriter, TextIOWrapper
from sys import modules

from ..._kernel import serving
from ..protocol.outcomes import summary
from . import streams

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any

_BUFFERING = (TextIOWrapper, BufferedWriter, BufferedRandom, BufferedRWPair)
_UNFLUSHED_STDOUT = 120  # Python's exit code for it

_servers_modules: set[str] = set()
_servers_files: list[Any] = []


# ---- In the server


def note_what_is_inherited() -> None:
    """Call this after any import. It also empties the buffers, or each child would write them."""
    _servers_modules.update(modules)
    _servers_files.extend(_files_being_written())
    if "logging" in modules:
        handlers = [reference() for reference in modules["logging"]._handlerList]
        _flush(handlers)
    _flush(_servers_files)
    serving.flush_c_streams()


# ---- In a child


def drop_servers_exit_functions() -> None:
    """Keeps those of the standard library, which finish the work that the child gives it."""
    atexit._clear()
    if "weakref" in modules:
        finalize = modules["weakref"].finalize
        finalize._registered_with_atexit = False  # The child's first finalizer registers again.
        for details in finalize._registry.values():
            details.atexit = False
    if "logging" in modules:
        atexit.register(modules["logging"].shutdown)
    if "multiprocessing.util" in modules:
        modules["multiprocessing.process"]._children.clear()
        atexit.register(modules["multiprocessing.util"]._exit_function)


def report(error: BaseException) -> int:
    """Prints an uncaught exception. Returns the exit code, or minus the signal to die by."""
    if isinstance(error, SystemExit):
        if error.code is None:
            return 0
        if isinstance(error.code, int):  # What does not fit in a C long counts as -1.
            return error.code & 0xFF if abs(error.code) <= sys.maxsize else 0xFF
        print(error.code, file=sys.stderr or sys.__stderr__)
        return 1
    try:
        sys.excepthook(type(error), error, error.__traceback__)
    except SystemExit as exit:
        return report(exit)
    except BaseException as failure:
        failure.__context__ = None
        print("Error in sys.excepthook:", file=sys.stderr)
        _print(failure, failure.__traceback__ and failure.__traceback__.tb_next)
        print("\nOriginal exception was:", file=sys.stderr)
        _print(error, error.__traceback__)
    return -SIGINT if isinstance(error, KeyboardInterrupt) else 1


def _print(error: BaseException, trace: Any) -> None:
    sys.__excepthook__(type(error), error.with_traceback(trace), trace)


def finish(status: int) -> int:
    """Does all that comes before the exit. Returns the exit code, unless `status` is a signal."""
    if "threading" in modules:
        modules["threading"]._shutdown()
    atexit._run_exitfuncs()
    if (failure := streams.flush()) is not None:
        print(f"Exception ignored on flushing sys.stdout:\n{summary(failure)}", file=sys.stderr)
        status = _UNFLUSHED_STDOUT
    _release_objects()
    streams.flush()
    serving.flush_c_streams()
    if status < 0:
        signal(-status, SIG_DFL)
        raise_signal(-status)
    return status


def _release_objects() -> None:
    """Lets the child's own objects run their destructors, which finish a gzip file, for one."""
    # First, since the collector may close a descriptor before the buffer that writes to it.
    _flush(_files_being_written())
    modules.pop("__main__", None)
    while modules and (latest := next(reversed(modules))) not in _servers_modules:
        del modules[latest]
    gc.collect()
    _flush([*_files_being_written(), *_servers_files])


def _files_being_written() -> list[Any]:
    """The collector does not list the objects that the server froze."""
    return [each for each in gc.get_objects() if issubclass(type(each), _BUFFERING)]


def _flush(files: list[Any]) -> None:
    for file in files:
        try:
            # Another thread may be blocked in a read, and hold that file's lock.
            if not isinstance(file, TextIOWrapper) or file.writable():
                file.flush()
        except Exception:  # It is closed. Or its destructor will fail too, and report that.
            pass
