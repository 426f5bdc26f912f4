"""The server at work: the C core takes the calls, and this forks once for each."""

from __future__ import annotations

import _signal  # type: ignore[import-not-found]
import errno
import gc
import os
import sys
from os import fork

from ..._kernel import serving
from ..protocol import context
from . import child, streams


class Server:
    def __init__(self, control: int, owner: int, key: bytes, address: str | None) -> None:
        self._context = context.current()  # once, so that no child has to
        # The loop takes these over. Children get them back, as Python now believes them to be.
        _signal.set_wakeup_fd(-1)
        _signal.signal(_signal.SIGCHLD, _signal.SIG_DFL)
        _signal.signal(_signal.SIGTERM, _signal.SIG_DFL)
        serving.open_server(control, owner)
        self._admission = None
        if address is not None:
            from .admission import Admission

            self._admission = Admission(address, key)

    def run(self) -> None:
        try:
            _prepare_for_forks()
            self._serve()
        finally:
            if self._admission is not None:
                self._admission.close()
            serving.close_server()

    def _serve(self) -> None:
        """It works from local names, to write to few pages between one fork and the next."""
        turn, forked, become_child = serving.turn, serving.forked, child.main
        nothing, end, by_value = serving.NOTHING, serving.END, serving.FORK_BY_VALUE
        admission, own_context = self._admission, self._context
        has_cloudpickle = False
        while True:
            timeout = None if admission is None else admission.keep_time()
            event = turn(-1 if timeout is None else int(timeout * 1000) + 1)
            if event == nothing:
                continue
            if event == end:
                return
            if event >= 0 and admission is not None:
                admission.on_readable(event)
                continue
            if event == by_value and not has_cloudpickle:
                has_cloudpickle = _load_cloudpickle()
            try:
                pid = fork()
            except OSError as error:
                pid = -(error.errno or errno.EAGAIN)
            if pid == 0:
                become_child(own_context)
            forked(pid)


def _load_cloudpickle() -> bool:
    """Not before it is needed: with the modules that it imports, it slows every fork."""
    try:
        from ..protocol import by_value  # noqa: F401
    except Exception:
        return False  # The child tries too, and can tell the caller why it fails.
    _prepare_for_forks()
    return True


def _prepare_for_forks() -> None:
    """Call it after importing anything."""
    for entry, finder in list(sys.path_importer_cache.items()):
        if finder is None or not os.path.isabs(entry):  # It may mean something else in a child.
            del sys.path_importer_cache[entry]
    gc.collect()
    gc.freeze()  # A collection in a child would copy every page that holds an object.
    streams.flush()  # or each child would print it again
    serving.trim_heap()  # Each page that is left costs every fork and every exit.
