"""`aiochild run`."""

from __future__ import annotations

import asyncio
import math
import signal
import time
from argparse import Namespace
from contextlib import aclosing

from .._engine.lifecycle import Lifecycle
from .._engine.shutdown import shut_down
from .._io.host_terminal import HostTerminal
from .._model.result import Result
from . import signals
from .activity import Activity
from .exits import ENDING, KILLED, TIMED_OUT, Failure, features_or_fail, leave
from .launch import as_script, command_for, launch, start_failure
from .output import STDOUT, complain, is_pipe
from .suspension import Suspension
from .units import show_size
from .witness import Witness

_LAST_CALL = 0.25  # for relayed output, once the time is up and the command is gone


def main(options: Namespace) -> int:
    features_or_fail()
    return asyncio.run(_main(options))


async def _main(options: Namespace) -> int:
    # With a terminal the command stays in our group, as part of the shell's job.
    terminal = HostTerminal.find()
    async with aclosing(Witness()) as witness:
        if terminal is not None:
            await witness.start(signals.forwarded())
        return await Run(options, terminal, witness).until_done()


class Run:
    _timed_out: str | None = None  # how
    _was_asked_first = False  # A command that is stuck in its exec is killed outright.

    def __init__(self, options: Namespace, terminal: HostTerminal | None, witness: Witness) -> None:
        self._options = options
        self._terminal = terminal
        self._witness = witness
        self._inbox = signals.Inbox()
        self._activity = Activity(watch=options.idle_timeout < math.inf)
        self._deadline: float = time.monotonic() + options.timeout

    async def until_done(self) -> int:
        """Returns the status to leave with."""
        lifecycle = await self._execute(self._options.argv)
        if script := as_script(self._options.argv, lifecycle.process.failure):
            lifecycle = await self._execute(script)
        if isinstance(lifecycle.process.failure, OSError):
            raise start_failure(lifecycle.process.failure, lifecycle.process.culprit)
        result = lifecycle.result()
        if self._terminal is not None:
            was_cut_off = bool(self._timed_out) or result.returncode is None
            was_killed = was_cut_off or (result.returncode or 0) < 0
            # In a pipeline, the modes may be the doing of a pager that reads our output.
            self._terminal.restore(modes=was_killed and not is_pipe(STDOUT))
        await self._witness.aclose()
        impatience = asyncio.create_task(self._obey_signals())
        try:
            return await self._conclude(result)
        finally:
            impatience.cancel()

    async def _execute(self, argv: list[str]) -> Lifecycle:
        lifecycle = launch(
            command_for(argv, self._options),
            self._activity.routes,
            self._inbox.original_mask,
            share_group=self._terminal is not None,
        )
        forwarding = asyncio.create_task(self._forward_signals(lifecycle))
        try:
            await self._until_over_or_late(lifecycle)
        finally:
            await shut_down([lifecycle])
            forwarding.cancel()
        return lifecycle

    async def _until_over_or_late(self, lifecycle: Lifecycle) -> None:
        idle_timeout = self._options.idle_timeout
        glance = min(max(idle_timeout / 10, 0.001), 1.0) if idle_timeout < math.inf else math.inf
        while not lifecycle.is_over:
            left = self._deadline - time.monotonic()
            if left <= 0:
                self._timed_out = f"timed out after {self._options.timeout:g} s"
            elif self._activity.silence() >= idle_timeout:
                self._timed_out = f"timed out: it was silent for {idle_timeout:g} s"
            else:
                await lifecycle.monitor.until_within(
                    lambda: lifecycle.is_over, _finite(min(left, glance))
                )
                continue
            lifecycle.advance()
            self._was_asked_first = lifecycle.process.has_started and not lifecycle.has_ended()
            if lifecycle.has_ended():  # It was in time; only what it left behind is not.
                self._timed_out = None
            return

    async def _forward_signals(self, lifecycle: Lifecycle) -> None:
        suspension = Suspension(lifecycle, self._terminal)
        while True:
            if (info := await self._inbox.get(suspension.interval)) is not None:
                suspension.note(info.si_signo)
                await signals.forward(info, lifecycle, self._witness)
            elif suspension.follow():
                self._activity.note()

    async def _obey_signals(self) -> None:
        """With the command gone, they are meant for us: we may be stuck on a full stdout."""
        await asyncio.sleep(_LAST_CALL)
        while True:
            if (info := await self._inbox.get()) and info.si_signo in ENDING:
                leave(-info.si_signo)

    async def _conclude(self, result: Result[bytes]) -> int:
        left = 0 if self._timed_out else self._deadline - time.monotonic()
        try:
            await asyncio.wait_for(self._activity.drain(), _finite(max(left, _LAST_CALL)))
        except TimeoutError:
            self._timed_out = self._timed_out or "timed out with its output unread"
            complain("the time was up, so output that nobody had read was dropped", wait=False)
        if self._options.stats:
            complain(_statistics(result, self._timed_out), wait=not self._timed_out)
        if self._timed_out:
            needed_kill = self._was_asked_first and result.returncode in (-signal.SIGKILL, None)
            return KILLED if needed_kill else TIMED_OUT
        for relay in self._activity.relays:
            if relay.error is not None:
                raise Failure(f"cannot pass the output on: {relay.error.strerror}")
        if result.returncode is None:
            raise Failure(f"`{result.command}` {result._outcome.describe(None)}")
        return result.returncode


def _finite(seconds: float) -> float | None:
    return seconds if seconds < math.inf else None


def _statistics(result: Result[bytes], timed_out: str | None) -> str:
    status, usage = result.returncode, result.usage
    outcome = [timed_out, "no exit status" if status is None else status.describe()]
    figures = [f"{result.duration:.2f} s elapsed"]
    if usage is not None:
        figures += [f"{usage.user_time:.2f} s user", f"{usage.system_time:.2f} s system"]
        if usage.max_rss is not None:
            figures.append(f"{show_size(usage.max_rss)} peak memory")
    return f"{', '.join(filter(None, outcome))}; {', '.join(figures)}"
