"""`aiochild batch`."""

from __future__ import annotations

import asyncio
import math
import os
import signal
from argparse import Namespace
from collections.abc import AsyncIterator, Callable
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress

from .._api.many import run_many
from .._model.command import Command, shell
from .._model.options import Contain
from . import batchfile, inheritance
from .batchfile import Entry
from .exits import ENDING, Failure, features_or_fail, leave
from .report import Report

_REDRAW = 0.25
_LAST_CALL = 1.0  # for the summary after a signal: our reader may be stuck


def main(options: Namespace) -> int:
    contain: Contain = "tree" if features_or_fail().tree else "group"
    if options.file is None and os.isatty(0):
        raise Failure("name a file of commands, pipe them in, or give - to type them")
    return asyncio.run(Batch(batchfile.commands(options.file), options, contain).until_done())


class Batch:
    _signal: int | None = None
    _failed = False

    def __init__(self, entries: list[Entry], options: Namespace, contain: Contain) -> None:
        self._entries = entries
        self._options = options
        self._contain = contain
        self._limit: int = options.jobs or len(os.sched_getaffinity(0))
        self._turns = asyncio.Semaphore(self._limit)
        self._report = Report(len(entries), as_json=options.json)
        # A reader that is slow must hold up neither the timeouts nor Ctrl-C.
        self._printer = ThreadPoolExecutor(1)

    async def until_done(self) -> int:
        """Returns the status to leave with."""
        work = asyncio.create_task(self._work())
        for number in ENDING - inheritance.ignored_signals():
            asyncio.get_running_loop().add_signal_handler(number, self._interrupt, number, work)
        with suppress(asyncio.CancelledError):
            await work
        if self._signal is None:
            return int(self._failed)
        with suppress(Failure, OSError):
            await asyncio.wait_for(self._print(self._report.summary), _LAST_CALL)
        return leave(-self._signal)  # from here, as an ordinary exit would wait for the printer

    def _interrupt(self, number: int, work: asyncio.Task[None]) -> None:
        if self._signal is None:
            self._signal = number
            work.cancel()
        elif number == signal.SIGINT:  # A second Ctrl-C skips the grace: the jobs die with us.
            leave(-number)

    async def _work(self) -> None:
        timeout = self._options.timeout
        redrawing = asyncio.create_task(self._redraw())
        try:
            async with run_many(
                self._commands(),
                limit=self._limit,
                timeout=timeout if timeout < math.inf else None,
                contain=self._contain,
                extra_env=inheritance.original_locale(),
            ) as jobs:
                async for job in jobs:
                    self._failed = self._failed or job.error is not None
                    await self._print(self._report.job, self._entries[job.index], job)
                    if self._failed and self._options.fail_fast:
                        break
                    self._turns.release()
        finally:
            redrawing.cancel()
        await self._print(self._report.summary)

    async def _commands(self) -> AsyncIterator[Command]:
        """A job starts only once we have seen the one it replaces, so none follows a failure."""
        for entry in self._entries:
            await self._turns.acquire()
            yield shell(entry.text)

    async def _redraw(self) -> None:
        while self._report.has_bar:
            await self._print(self._report.draw_bar)
            await asyncio.sleep(_REDRAW)

    async def _print(self, method: Callable[..., None], *arguments: object) -> None:
        await asyncio.get_running_loop().run_in_executor(self._printer, method, *arguments)
