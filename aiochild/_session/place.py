"""The place in which a session's lines run: one keeper, one sandbox, and the starter inside."""

from __future__ import annotations

import os
from collections.abc import Mapping
from functools import partial

from .._engine.shutdown import shut_down, until_started
from .._engine.start import Started, identity_of, start
from .._io.pipes import CHUNK
from .._io.routes import DEVNULL, Routes
from .._kernel import fds
from .._kernel.plan import Plan
from .._kernel.process import Process
from .._kernel.starter import HELPER_LEVELS, Starter
from .._loops.fifo import Fifo
from .._loops.reactor import Reactor
from .._loops.scope import Scope
from .._model.command import Command
from .._model.outcome import Outcome

_STARTS_AT_ONCE = 16  # so that the starter's socket always has room
_TIME_TO_ANSWER = 1.0  # A line can keep the starter stopped, and a full channel takes no question.


class Place:
    """It lasts until it is closed, its limits are passed or its starter is killed."""

    def __init__(self, scope: Scope, starter: Starter, started: Started) -> None:
        self.starter = starter
        self.permits = Fifo(range(_STARTS_AT_ONCE))
        self.is_breach_told = False  # by some line's result
        self._scope = scope
        self._started = started
        self._lifecycle = started.lifecycle
        self._lines: set[Process] = set()  # that get the denials
        self._ignored: set[fds.Fd] = set()

    @classmethod
    async def open(cls, loop: Reactor, command: Command) -> Place:
        """`command` has the session's options. The starter runs in place of its program."""
        scope, starter = Scope(loop), Starter()
        plan = Plan(starter.admit(command))
        if (ids := await identity_of(loop, command, None)) is not None:
            plan.become(ids)
        plan.contain_as_asked(keeps_terminal=False)
        plan.helper_levels = HELPER_LEVELS
        try:
            started = await start(scope, plan, Routes(DEVNULL, DEVNULL, DEVNULL), launcher=starter)
            await until_started(scope, started)
        except BaseException:
            starter.close()
            raise
        return cls(scope, starter, started)

    @property
    def variables(self) -> Mapping[str, str]:
        return self.starter.variables

    @property
    def breach(self) -> Outcome | None:
        """The limit of the session's for which everything here was killed."""
        if (limit := self.starter.process.breach) is None:
            return None
        return Outcome(limit, getattr(self._lifecycle.command.limits, limit), of_session=True)

    def is_usable(self) -> bool:
        self._lifecycle.advance()
        return self.starter.is_listening and not self._is_ending()

    def _is_ending(self) -> bool:
        lifecycle = self._lifecycle
        return lifecycle.has_ended() or lifecycle.is_stopping or self.breach is not None

    def send_denials_to(self, process: Process) -> None:
        """The sandbox is the whole session's, so a line gets what it refuses from now on."""
        self.hand_out_denials()
        self._lines.add(process)

    def stop_sending_denials_to(self, process: Process) -> None:
        self.hand_out_denials()
        self._lines.discard(process)

    def hand_out_denials(self) -> None:
        """Gives those that have come since the last call to every line that is running."""
        self._lifecycle.advance()
        session = self.starter.process
        denials, session.denials = session.denials, ()
        for process in self._lines:
            for denial in denials:
                process.record_denial(*denial)

    async def review(self, *, suspects_starter: bool) -> None:
        """Catches up with what a line that has just ended did to the session.

        Afterwards that line has all its denials. If it ended the session, nothing is left here.
        """
        starter, lifecycle, scope = self.starter, self._lifecycle, self._scope.nested()
        if suspects_starter and starter.is_listening:
            with starter.probe() as answer:
                await scope.until_ready(answer.number, timeout=_TIME_TO_ANSWER)
            if not starter.is_listening:
                await scope.until(lambda: lifecycle.is_over)
        command = lifecycle.command
        if command.limits is not None or command.sandbox is not None:
            wanted = starter.reviews_asked + 1  # An earlier question's answer may be too old.
            while starter.reviews_answered < wanted and not self._is_ending():
                starter.ask_for_review()
                has_news = partial(self._has_news, starter.reviews_answered)
                await scope.until(has_news, _TIME_TO_ANSWER)
            self.hand_out_denials()
        if self.breach is not None:
            await scope.until(lambda: lifecycle.is_over)

    def _has_news(self, answers_so_far: int) -> bool:
        return self.starter.reviews_answered > answers_so_far or self._is_ending()

    def ignore(self, fd: fds.Fd) -> None:
        """Takes over what a line's leftovers write to, and discards that until it ends."""
        if self._lifecycle.is_released:
            fd.close()
            return
        self._ignored.add(fd)
        os.set_blocking(fd.number, False)
        self._scope.loop.watch(fd.number, partial(self._discard_from, fd), self._scope)

    def _discard_from(self, fd: fds.Fd) -> None:
        try:
            is_open = bool(os.read(fd.number, CHUNK))
        except OSError as error:  # how a terminal ends, or a channel with an unread request
            is_open = isinstance(error, BlockingIOError)
        if not is_open:
            self._close(fd)

    def _close(self, fd: fds.Fd) -> None:
        self._ignored.discard(fd)
        self._scope.loop.unwatch(fd.number)
        fd.close()

    def kill(self) -> None:
        """For when a line's own keeper has failed to end it."""
        self._lifecycle.stop(grace=0)

    async def aclose(self, cause: BaseException | None = None) -> None:
        """Stops everything here, with the session's `stop_signal` and `grace`."""
        if not self._lifecycle.is_ours:
            return
        self.starter.close()
        try:
            await shut_down(self._scope, [self._started], cause)
        finally:
            for fd in list(self._ignored):
                self._close(fd)
