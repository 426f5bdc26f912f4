"""`aiochild batch`: a job for each line of the input."""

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
from .._kernel.spawn import Burst
from .._loops.blocking import BlockingLoop
from .._loops.scope import Scope
from .._model.command import Command, shell
from .._model.options import CommandOptions
from . import batchfile, signals
from .batchfile import Entry
from .exits import Failure, features_or_fail, leave
from .options import command_options, deadlines, judge
from .output import Printer
from .report import Report
from .signals import ENDING, Inbox

_PLACEHOLDER = "{}"
_LONGEST_WRITE_AFTER_A_SIGNAL = 1.0  # Our reader may be stuck, and must not keep us from dying.


def main(flags: Namespace) -> int:
    has_tree = features_or_fail().tree
    options = command_options(flags)
    options["contain"] = "tree" if has_tree else "auto"
    try:
        flags.jobs = check_limit("-j", flags.jobs)
    except ValueError as error:
        raise Failure(str(error)) from None
    if flags.file is None and os.isatty(0):
        what = "arguments" if flags.template else "commands"
        raise Failure(f"name a file of {what}, pipe them in, or give - to type them")
    entries = batchfile.load(flags.file, are_commands=not flags.template, nul=flags.nul)
    gc.freeze()  # The collector need not walk the modules and the input again and again.
    loop = BlockingLoop(awaits_callbacks=True)  # The callbacks of --tag await the printer.
    return loop.run(Batch(loop, entries, flags, options).until_done())


class Batch:
    """Runs the jobs, and reports each as it ends."""

    _signal: int | None = None  # the first that told us to stop

    def __init__(
        self, loop: BlockingLoop, entries: list[Entry], flags: Namespace, options: CommandOptions
    ) -> None:
        self._loop = loop
        self._burst = Burst()
        self._entries = entries
        self._flags = flags
        self._options = options
        self._inbox = Inbox(Scope(loop), ENDING - signals.ignored())
        self._printer = Printer(Scope(loop))
        self._template = list(flags.template)
        if self._template and not any(_PLACEHOLDER in word for word in self._template):
            self._template.append(_PLACEHOLDER)
        self._is_live = flags.tag and not flags.keep_order
        self._report = Report(len(entries), self._printer, flags)

    async def until_done(self) -> int:
        """Returns the status to leave with."""
        flags, report = self._flags, self._report
        jobs = Jobs(
            self._commands(),
            limit=flags.jobs,
            ordered=flags.keep_order,
            retries=flags.retries,
            fail_fast=flags.fail_fast,
            options=deadlines(flags),
            loop=self._loop,
            judge=partial(judge, flags),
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
                self._printer.limit_waits(_LONGEST_WRITE_AFTER_A_SIGNAL)
                jobs.call_off()
            elif info.si_signo == signal.SIGINT:  # A second Ctrl-C skips the grace.
                leave(-signal.SIGINT)  # The jobs die with us.

    def _commands(self) -> Iterator[Command | Job]:
        for entry in self._entries:
            if self._template:
                argument = os.fsdecode(entry.text)
                argv = [word.replace(_PLACEHOLDER, argument) for word in self._template]
                command = Command(argv, **self._options)
            else:
                command = shell(entry.text, **self._options)
            yield Job(command, **self._tagging_options(entry)) if self._is_live else command

    def _tagging_options(self, entry: Entry) -> dict[str, Any]:
        """A list of targets has the engine read the output for the callbacks, and keep none."""
        return {
            "stdout": [DEVNULL],
            "stderr": [DEVNULL],
            "on_stdout": partial(self._report.tagged_line, 1, entry),
            "on_stderr": partial(self._report.tagged_line, 2, entry),
        }
