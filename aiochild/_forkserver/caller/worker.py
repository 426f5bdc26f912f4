"""One of a pool's workers, as the pool sees it."""

from __future__ import annotations

import dataclasses
import marshal
import os
import time
from typing import NamedTuple

from ..._engine.deadlines import Countdown
from ..._engine.execution import Execution
from ..._engine.lifecycle import Lifecycle
from ..._engine.settings import Settings
from ..._io.routes import Routes
from ..._kernel import environment
from ..._kernel.forked import AdoptedProcess
from ..._kernel.process import Process
from ..._loops.scope import Scope, can_await
from ..._model.command import Command, given_options, with_options
from ..._model.outcome import Outcome
from ..protocol import wire
from .dispatcher import Dispatcher
from .options import name_of
from .pickling import Call
from .request import Request, never_sent, no_reply, search_path

# What a call has on top of its timeout: for a worker to start, and again to load the function.
TIME_TO_BEGIN = 5.0
# How long a call whose worker has ended waits for the pool's callbacks to get that worker's last
# output. It cannot wait for good, since such a callback may be what made the call.
_TIME_FOR_LAST_OUTPUT = 0.25


class Context(NamedTuple):
    """What a function gets from its caller beside its arguments, as it is when the call is made."""

    directory: tuple[str, tuple[int, int] | None] | None  # its path, and its device and inode
    variables: dict[str, str]
    path: list[str]

    @classmethod
    def now(cls, command: Command) -> Context:
        has_cwd = command.cwd is not None
        directory = _our_directory() if command.cwd is None else (os.fsdecode(command.cwd), None)
        return cls(directory, environment.inherited().variables, search_path(is_absolute=has_cwd))


def _our_directory() -> tuple[str, tuple[int, int]] | None:
    try:
        found = os.stat(".")
    except OSError:  # We may not search it, as after `sudo -u`, and neither may the worker.
        return None
    try:
        path = os.getcwd()
    except OSError:  # It has been removed, and has no other path.
        path = f"/proc/{os.getpid()}/cwd"
    return path, (found.st_dev, found.st_ino)


class Worker:
    """A task starts the worker's process, follows it to its end, and cleans up after it.

    So a call never waits for the pool's callbacks, and one that gives up costs no worker that is
    still starting. What that task raises is heard once: by a call, or else by `aclose`.
    """

    def __init__(
        self, dispatcher: Dispatcher, command: Command, routes: Routes, max_calls: int | None
    ) -> None:
        self._dispatcher = dispatcher
        self._calls_left = max_calls
        self._scope = Scope(dispatcher.loop)
        self._request = Request(self._scope.nested(), command, routes, wire.SERVE)
        self._lifecycle: Lifecycle | None = None  # once it has started
        self._limited: AdoptedProcess | None = None  # its process, if the pool has `limits`
        self._call: Call | None = None  # the one that it is running
        self._task = self._scope.start(self._live)

    async def _live(self) -> None:
        request = self._request
        execution = Execution(request.scope, Settings({}))
        try:
            execution.add(child := await self._dispatcher.start(request, on_launch=self._on_launch))
            self._lifecycle = child.lifecycle
            self._context = Context(None, request.plan.inherited.variables, request.path)
            self._own_variables = _set_by_options(request)
            self._scope.notify()
            await execution.wait()
            request.socket.catch_up()
        except BaseException as error:
            request.close()
            await execution.aclose(error)
            raise
        request.close()
        await execution.aclose()

    def _on_launch(self, process: Process) -> None:
        if self._request.command.limits is not None and isinstance(process, AdoptedProcess):
            self._limited = process

    @property
    def is_closed(self) -> bool:
        """True once nothing is left of the worker, and its output has been passed on."""
        return self._task.done

    def is_spent(self) -> bool:
        """True if the worker will take no further call."""
        if (lifecycle := self._lifecycle) is None:
            return self.is_closed
        if lifecycle.has_ended() or lifecycle.is_stopping or self._calls_left == 0:
            return True
        return self._dispatcher.is_doomed(lifecycle)

    def _is_over(self) -> bool:
        return self.is_closed or (self._lifecycle is not None and self._lifecycle.is_over)

    async def until_started(self, call: Call | None = None, timeout: float | None = None) -> None:
        """Raises why the worker could not start. `timeout` is that of the `call` that waits."""
        limit = None if timeout is None else timeout + TIME_TO_BEGIN
        if not await self._scope.until(lambda: self._lifecycle or self.is_closed, limit):
            assert call is not None and timeout is not None
            raise never_sent(self._command_of(call), timeout)

    # ---- A call

    async def call(
        self, call: Call, context: Context, timeout: float | None, *, may_decline: bool
    ) -> bytes | None:
        """Sends the call, and returns its pickled outcome. Any failure ends the worker.

        With `may_decline`, it returns None if the worker died before the function began.
        """
        lifecycle, socket = self._lifecycle, self._request.socket
        assert lifecycle is not None
        self._call, began, countdown = call, time.monotonic(), Countdown(timeout)
        try:
            cue = wire.BEGIN if timeout is None else wire.ANNOUNCE
            socket.send([*self._changes_to(context), *call.message, cue])
            if timeout is None or await self._until_message(timeout + TIME_TO_BEGIN):
                if timeout is not None:
                    socket.received.popleft()  # It says that the function begins.
                began = time.monotonic()
                countdown.begin()
                if await self._until_message(timeout) and await self._kept_to_limits():
                    return self._take_outcome()
            await self._end_after_failure(countdown)
        except BaseException as error:
            lifecycle.stop()
            if can_await(error):
                await self._scope.until_shielded(self._is_over)
            raise
        finally:
            self._call = None
        command, duration = self._command_of(call), time.monotonic() - began
        result = dataclasses.replace(lifecycle.result(), command=command, duration=duration)
        if may_decline and not result.timed_out and socket.was_left_unread():
            return None
        raise no_reply(result)

    async def _until_message(self, timeout: float | None) -> bool:
        """Returns False if the timeout or the worker's end comes first."""
        lifecycle, socket = self._lifecycle, self._request.socket
        assert lifecycle is not None
        await self._scope.until(lambda: socket.received or lifecycle.has_ended(), timeout)
        if not socket.received:
            socket.catch_up()  # The loop may have been busy while the message came.
        return bool(socket.received)

    async def _end_after_failure(self, countdown: Countdown) -> None:
        """Stops a worker that is late. A dead one's leftovers get `linger`, within the timeout."""
        lifecycle = self._lifecycle
        assert lifecycle is not None
        if lifecycle.has_ended():
            await self._scope.until(self._is_over, countdown.left())
        else:  # A limit that the keeper has reported takes precedence.
            lifecycle.blame(Outcome("timeout", countdown.seconds))
        if not lifecycle.is_over:
            lifecycle.stop("timeout")
        await self._scope.until(self._is_over)
        await self._scope.until(lambda: self.is_closed, _TIME_FOR_LAST_OUTPUT)

    async def _kept_to_limits(self) -> bool:
        """Asks the keeper, since a quick call can pass a limit between two of its samples."""
        if (process := self._limited) is None:
            return True
        process.checkpoint()
        await self._scope.until(lambda: not process.awaits_checkpoint or self._is_over())
        return process.breach is None

    def _take_outcome(self) -> bytes:
        received = self._request.socket.received
        outcome = received.pop()
        received.clear()
        if self._calls_left is not None and self._calls_left > 0:
            self._calls_left -= 1
            if self._calls_left == 0:
                self._hang_up()
        return outcome

    def _changes_to(self, context: Context) -> list[bytes]:
        """The message that brings the worker up to date with its caller."""
        before, self._context = self._context, context
        variables = {}
        if context.variables != before.variables and self._request.command.env is None:
            for name in {*before.variables, *context.variables} - self._own_variables:
                if (value := context.variables.get(name)) != before.variables.get(name):
                    variables[os.fsencode(name)] = None if value is None else os.fsencode(value)
        path = None if context.path == before.path else context.path
        return wire.framed(marshal.dumps((context.directory, variables, path)))

    def _command_of(self, call: Call) -> Command:
        return with_options(Command([name_of(call.function)]), given_options(self._request.command))

    # ---- The end

    def end(self, *, gently: bool) -> None:
        """`gently`, an idle worker has its grace to exit as an interpreter does."""
        if self._lifecycle is None:
            self._task.cancel()
        elif self._call is not None or not gently:
            self._lifecycle.stop()
        else:
            self._hang_up()

    def _hang_up(self) -> None:
        lifecycle, self._calls_left = self._lifecycle, 0
        if lifecycle is not None and not lifecycle.is_over:
            self._request.close()
            self._request.scope.later(lifecycle.command.grace, lifecycle.stop)

    async def until_over(self) -> None:
        """After `end`: waits until nothing is left of the worker's processes."""
        await self._scope.until(self._is_over)

    async def until_closed(self) -> None:
        """After `end`: also gives the pool's callbacks the worker's grace for its last output."""
        await self.until_over()
        limit = max(self._request.command.grace, _TIME_FOR_LAST_OUTPUT)
        await self._scope.until(lambda: self.is_closed, limit)

    def raise_any_error(self) -> None:
        self._scope.raise_any_error()

    async def aclose(self, cause: BaseException | None) -> None:
        """Leaves nothing. Without a `cause`, it raises an error that no call has heard."""
        await self._scope.aclose(cause)


def _set_by_options(request: Request) -> set[str]:
    """The variables that do not come from the caller's environment, and so do not follow it."""
    inherited, given = request.plan.inherited.variables, request.plan.environment.variables
    names = {name for name, _ in inherited.items() ^ given.items()}
    names.update(map(os.fsdecode, request.command.extra_env or ()))
    return names if request.command.cwd is None else names | {"PWD"}
