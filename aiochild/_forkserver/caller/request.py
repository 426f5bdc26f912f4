"""What one child is asked to do."""

from __future__ import annotations

import marshal
import os
import sys
from typing import Any

from ..._io.routes import Routes
from ..._kernel import fds
from ..._kernel.plan import Plan
from ..._loops.scope import Scope
from ..._model.command import Command
from ..._model.errors import ChildError, ChildFailed, ChildTimeout
from ..._model.outcome import Outcome
from ..._model.result import Result, error_of, with_outcome
from ..protocol import wire
from .data_socket import DataSocket
from .pickling import Call


class Request:
    """It can be delivered again, to another child. Close it however the start ends.

    `role` is one of those in `wire`, and `call` is for the roles that run one function.
    """

    # These are there once the request has been delivered.
    socket: DataSocket
    plan: Plan
    path: list[str]

    def __init__(
        self, scope: Scope, command: Command, routes: Routes, role: str, call: Call | None = None
    ) -> None:
        self.scope = scope
        self.command = command
        self.routes = routes
        self.role = role
        self._call = call

    @property
    def is_delivered(self) -> bool:
        return hasattr(self, "socket")

    @property
    def needs_cloudpickle(self) -> bool:
        """Whether the server should import cloudpickle before it forks this child."""
        if self.role == wire.RUN:
            return False
        # A child that is confined may be unable to import what it needs to report an exception.
        is_confined = bool(self.command.rlimits or self.command.sandbox)
        return is_confined or (self._call is not None and self._call.needs_cloudpickle)

    def deliver(self, fd: fds.Fd, plan: Plan, head: bytes) -> None:
        """Takes over our end of the data socket, and sends `head` and then the request."""
        self.close()
        self.socket, self.plan = DataSocket(self.scope, fd), plan
        if self.role == wire.RUN:
            detail = [os.fsdecode(word) for word in self.command.argv[1:]]
        else:
            detail = self.path = search_path(is_absolute=self.command.cwd is not None)
        opening = wire.framed(marshal.dumps((self.role, plan.environment.block, plain(detail))))
        self.socket.send([head, *opening, *(self._call.message if self._call else ())])

    def close(self) -> None:
        if self.is_delivered:
            self.socket.close()


def search_path(*, is_absolute: bool = False) -> list[str]:
    """`sys.path`, without the entries that `import` ignores."""
    path = plain([entry for entry in sys.path if isinstance(entry, str)])
    return list(map(os.path.abspath, path)) if is_absolute else path


def plain(strings: list[str]) -> list[str]:
    """`marshal` refuses a subclass of `str`."""
    return list(map(str.__str__, strings))


def never_sent(command: Command, timeout: float) -> ChildTimeout:
    outcome = Outcome("server_timeout", timeout)
    result: Result[Any] = Result(
        command, 0, None, None, None, timeout, None, timed_out=True, _outcome=outcome
    )
    return ChildTimeout(result)


def no_reply(result: Result[Any]) -> ChildError:
    """The error for a child that ended without an answer, which matters more than its leftovers."""
    if (result := with_outcome(result, lost_work=False)).ok:
        return ChildFailed(result, "exited with code 0 before the function returned")
    return error_of(result)
