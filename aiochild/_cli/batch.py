"""`aiochild batch`."""

from __future__ import annotations

import gc
import os
import signal
from argparse import Namespace
from collections.abc import Iterator
from functools import partial
from typing import Any

from .._api.many import Job, Jobs
from .._engine.schedule import check_limit
from .._io.routes import DEVNULL
from .._kernel.local import Burst
from .._loops.blocking import BlockingLoop
from .._loops.scope import Scope
from .._model.command import Command, shell
from .._model.options import CommandOptions
from . import batchfile, inheritance
from .batchfile import Entry
from .confinement import confinement
from .exits import ENDING, Failure, features_or_fail, leave
from .inbox import Inbox
from .printer import Printer
from .report import Report
from .units import finite

_PLACE = "{}"
_LAST_CALL = 1.0  # for each write after a signal: our reader may be stuck


def main(options: Namespace) -> int:
    settings = confinement(options)
    settings["contain"] = "tree" if features_or_fail().tree or "limits" in settings else "group"
    if options.file is None and os.isatty(0):
        what = "arguments" if options.template else "commands"
        raise Failure(f"name a file of {what}, pipe them in, or give - to type them")
    entries = batchfile.load(options.file, are_commands=not options.template, nul=options.nul)
    gc.freeze()  # The collector need not walk the modules and the input again and again.
    loop = BlockingLoop(awaits_callbacks=True)  # Those of --tag await only the printer.
    return loop.run(Batch(loop, entries, options, settings).until_done())


class Batch:
    _signal: int | None = None

    def __init__(
        self, loop: BlockingLoop, entries: list[Entry], options: Namespace, settings: CommandOptions
    ) -> None:
        self._loop = loop
        self._burst = Burst()
        self._entries = entries
        self._options = options
        self._settings = settings
        self._inbox = Inbox(Scope(loop), ENDING - inheritance.ignored_signals())
        self._printer = Printer(Scope(loop))
        self._template = list(options.template)
        if self._template and not any(_PLACE in word for word in self._template):
            self._template.append(_PLACE)
        self._is_live = options.tag and not options.keep_order
        self._report = Report(len(entries), self._printer, options)

    async def until_done(self) -> int:
        """Returns the status to leave with."""
        options, report = self._options, self._report
        jobs = Jobs(
            self._commands(),
            limit=check_limit("-j", options.jobs),
            ordered=options.keep_order,
            retries=options.retries,
            fail_fast=options.fail_fast,
            options={"timeout": finite(options.timeout)},
            loop=self._loop,
        )
        Scope(self._loop).start(partial(self._obey_signals, jobs))
        try:
            async with jobs, report.showing_progress(Scope(self._loop)):
                async for job in jobs:
                    self._printer.raise_any_error()
                    if job.result is None or job.result.stopped_by != "request":
                        await report.job(self._entries[job.index], job)
            await report.summary()
        except (Failure, OSError):
            if self._signal is None:  # After a hang-up, there is nowhere to print.
                raise
        return int(report.has_failures) if self._signal is None else -self._signal

    async def _obey_signals(self, jobs: Jobs) -> None:
        while True:
            if (info := await self._inbox.get()) is None:
                continue
            if self._signal is None:
                self._signal = info.si_signo
                self._printer.lose_patience(_LAST_CALL)
                jobs.call_off()
            elif info.si_signo == signal.SIGINT:  # A second Ctrl-C skips the grace.
                leave(-signal.SIGINT)  # The jobs die with us.

    def _commands(self) -> Iterator[Command | Job]:
        for entry in self._entries:
            if self._template:
                argument = os.fsdecode(entry.text)
                argv = [word.replace(_PLACE, argument) for word in self._template]
                command = Command(argv, **self._settings)
            else:
                command = shell(entry.text, **self._settings)
            yield Job(command, **self._live(entry)) if self._is_live else command

    def _live(self, entry: Entry) -> dict[str, Any]:
        """A list passes the output through us without keeping it."""
        return {
            "stdout": [DEVNULL],
            "stderr": [DEVNULL],
            "on_stdout": partial(self._report.tagged_line, 1, entry),
            "on_stderr": partial(self._report.tagged_line, 2, entry),
        }
