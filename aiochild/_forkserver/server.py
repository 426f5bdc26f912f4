"""The server at work: _native/server.c takes the calls, and this forks once for each."""

from __future__ import annotations

import _signal  # type: ignore[import-not-found]
import errno
from os import fork

from . import worker
from .core import check, lib
from .events import Events
from .settling import settle


class Server:
    def __init__(self, control: int, owner: int, key: bytes, address: str | None) -> None:
        self._origin = worker.take_stock()
        # The loop takes these over. Children get them back, as Python now believes them to be.
        _signal.set_wakeup_fd(-1)
        _signal.signal(_signal.SIGCHLD, _signal.SIG_DFL)
        _signal.signal(_signal.SIGTERM, _signal.SIG_DFL)
        check(lib.ac_server_open(control, owner))
        self._events = Events()
        self._door = None
        if address is not None:
            from .address import Listener
            from .door import Door

            self._door = Door(self._events, Listener(address), key)

    def run(self) -> None:
        try:
            settle()
            self._serve()
        finally:
            if self._door is not None:
                self._door.close()
            lib.ac_server_close()

    def _serve(self) -> None:
        """It works from local names, to write to few pages between one fork and the next."""
        turn, forked, work = lib.ac_server_turn, lib.ac_server_forked, worker.main
        door, origin = self._door, self._origin
        done, end, by_value = lib.AC_TURN_DONE, lib.AC_TURN_END, lib.AC_TURN_FORK_BY_VALUE
        has_cloudpickle = False
        while True:
            timeout = None if door is None else door.keep_time()
            event = turn(-1 if timeout is None else int(timeout * 1000) + 1)
            if event == done:
                continue
            if event == end:
                return
            if event >= 0:
                self._events.handlers[event]()
                continue
            if event == by_value and not has_cloudpickle:
                has_cloudpickle = _load_cloudpickle()
            try:
                pid = fork()
            except OSError as error:
                pid = -(error.errno or errno.EAGAIN)
            if pid == 0:
                work(origin)
            forked(pid)


def _load_cloudpickle() -> bool:
    """Not before it is needed: with the modules that it imports, it slows every fork."""
    try:
        from . import by_value  # noqa: F401
    except Exception:
        return False  # The child tries too, and can tell the caller why it fails.
    settle()
    return True
