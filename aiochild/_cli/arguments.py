"""The flags and the help."""

from __future__ import annotations

import argparse
import math
from collections.abc import Sequence
from typing import Any, NoReturn

from .._model.command import Command
from . import units
from .exits import Failure
from .output import STDOUT, line, write

_DURATIONS = "A duration is 1.5 (seconds), 500ms, 90s, 2m, 1h or 1d; 0 means no limit."

_RUN = """\
Run one command on this terminal and these streams, and forward signals to it.
When it ends or its time is up, stop every process that it started."""
_RUN_NOTES = f"""\
{_DURATIONS}
A size is bytes, or 64K, 512M, 1.5G, 1T (powers of 1024); 0 means no limit.

exit status:
  124    the time was up          126    CMD cannot be executed
  137    and SIGKILL was needed   127    CMD was not found
  125    aiochild itself failed   128+n  CMD was killed by signal n
  Otherwise, that of CMD.

example:
  aiochild run -t 10m --idle-timeout 90s --stats -- make test"""

_BATCH = """\
Run shell commands, one a line, several at a time. Each job's output is printed
in one piece when it ends. Blank lines and lines that start with # are skipped."""
_BATCH_NOTES = f"""\
{_DURATIONS}

exit status:
  0 if every job succeeded, 1 if any failed, 125 if aiochild itself failed

example:
  aiochild batch -j 4 -t 5m checks.txt"""

_DOCTOR = "Show the backend and kernel features in use, and what each missing one costs."


class _Parser(argparse.ArgumentParser):
    def __init__(self, **settings: Any) -> None:
        super().__init__(
            allow_abbrev=False,
            add_help=False,
            formatter_class=argparse.RawDescriptionHelpFormatter,
            **settings,
        )
        self.add_argument("--help", action="help", help="show this help")

    def error(self, message: str) -> NoReturn:
        raise Failure(f"{message} (see '{self.prog} --help')")

    def parse_known_args(self, args: Any = None, namespace: Any = None) -> Any:
        """Leaves nothing to the parser above, which would point to the wrong help."""
        options, unknown = super().parse_known_args(args, namespace)
        if unknown:
            self.error(f"unknown argument {unknown[0]!r}")
        return options, unknown

    def add_duration(self, flag: str, help: str, **settings: Any) -> None:
        settings.setdefault("default", math.inf)
        self.add_argument(flag, type=units.duration, metavar="DURATION", help=help, **settings)


class _Version(argparse.Action):
    def __call__(self, parser: argparse.ArgumentParser, *unused: Any, **more: Any) -> NoReturn:
        write(STDOUT, line(f"aiochild {version()}"))
        parser.exit()


def version() -> str:
    from importlib import metadata  # slow to import, and seldom needed

    try:
        return metadata.version("aiochild")
    except metadata.PackageNotFoundError:
        return "(not installed)"


def parse(argv: Sequence[str] | None) -> argparse.Namespace:
    top = _Parser(prog="aiochild", description="Run commands, and leave nothing running.")
    top.add_argument("--version", action=_Version, nargs=0, help="show the version")
    subcommands = top.add_subparsers(dest="subcommand", title="commands")

    run = subcommands.add_parser(
        "run",
        help="run one command, with limits on time and memory",
        usage="%(prog)s [OPTION...] -- CMD [ARG...]",
        description=_RUN,
        epilog=_RUN_NOTES,
    )
    run.add_duration("-t", "send SIGTERM after this long", dest="timeout")
    run.add_duration("--grace", "time from SIGTERM to SIGKILL (default: 5s)", default=Command.grace)
    run.add_duration("--idle-timeout", "send SIGTERM after this long without output")
    run.add_duration("--cpu", "CPU time allowed to each process")
    run.add_argument(
        "--memory",
        type=units.size,
        default=math.inf,
        metavar="SIZE",
        help="address space allowed to each process",
    )
    run.add_argument("--stats", action="store_true", help="report time and memory on stderr")
    run.add_argument("argv", nargs=argparse.REMAINDER, help=argparse.SUPPRESS)

    batch = subcommands.add_parser(
        "batch",
        help="run a file of shell commands in parallel",
        usage="%(prog)s [OPTION...] [FILE]",
        description=_BATCH,
        epilog=_BATCH_NOTES,
    )
    batch.add_argument("file", nargs="?", metavar="FILE", help="the commands (default: stdin)")
    batch.add_argument(
        "-j", type=units.count, dest="jobs", metavar="N", help="jobs at a time (default: one a CPU)"
    )
    batch.add_duration("-t", "time allowed to each job", dest="timeout")
    batch.add_argument("--fail-fast", action="store_true", help="stop all at the first failure")
    batch.add_argument("--json", action="store_true", help="print one JSON object a job")

    subcommands.add_parser("doctor", help="show what this kernel offers", description=_DOCTOR)

    options = top.parse_args(argv)
    if options.subcommand is None:
        top.error("choose a command: run, batch or doctor")
    if options.subcommand == "run":
        if options.argv[:1] == ["--"]:
            del options.argv[0]
        if not options.argv:
            run.error("there is no command to run")
    return options
