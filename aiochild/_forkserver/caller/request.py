"""What one child is asked to do, and the socket on which it answers."""

from __future__ import annotations

import os
from collections.abc import Sequence
from typing import Any

from ..._io.routes import Routes
from ..._kernel import fds
from ..._kernel.plan import Plan
from ..._loops.scope import Scope
from ..._model.command import Command
from ..._model.errors import ChildFailed, ChildTimeout
from ..._model.outcome import Outcome
from ..._model.result import Result
from ..protocol import context, wire
from .messages import DataSocket
from .pickling import Call


class Request:
    """It can be delivered again, to another child. Close it however the start ends.

    A pool's worker is sent its calls later. Its `call` only tells what it will need.
    """

    socket: DataSocket  # once it has been delivered

    def __init__(
        self,
        scope: Scope,
        command: Command,
        routes: Routes,
        role: int,
        call: Call | None = None,
    ) -> None:
        self.scope = scope
        self.command = command
        self.routes = routes
        self._role = role
        self._call: Sequence[bytes] = () if call is None or role == wire.SERVE else call.message
        # Under limits, a child may be unable to import what it needs to report an exception.
        self.needs_cloudpickle = bool(
            command.rlimits or command.sandbox or (call and call.needs_cloudpickle)
        )

    def deliver(self, fd: fds.Fd, plan: Plan, head: bytes) -> None:
        self.close()
        self.socket = DataSocket(self.scope, fd)
        path = context.search_path()
        if plan.cwd:
            path = [os.path.abspath(entry) for entry in path]
        opening = wire.framed(bytes([self._role]), context.dump(plan.environment.block, path))
        if self._role != wire.SPAWN:
            self.socket.listen()
        self.socket.send([head, *opening, *self._call])  # Last: the child is already on its way.

    def close(self) -> None:
        if hasattr(self, "socket"):
            self.socket.close()


def never_sent(command: Command, timeout: float) -> ChildTimeout:
    outcome = Outcome("server_timeout", timeout)
    result: Result[Any] = Result(
        command, 0, None, None, None, timeout, None, timed_out=True, _outcome=outcome
    )
    return ChildTimeout(result)


def no_reply(result: Result[Any]) -> ChildFailed:
    return ChildFailed(result, "exited with code 0 before the function returned")
