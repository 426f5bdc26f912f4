"""The flags and the help."""

from __future__ import annotations

import argparse
import math
import os
import sys
from collections.abc import Sequence
from typing import Any, NoReturn

from .._model.command import Command
from . import units
from .exits import Failure
from .output import STDOUT, line, write

_DURATIONS = "A duration is 1.5 (seconds), 500ms, 90s, 2m, 1h or 1d; 0 means no limit."
_SIZES = "A size is bytes, or 64K, 512M, 1.5G, 1T (powers of 1024); 0 means no limit."

# What the flags of one kind share.
_SWITCH: dict[str, Any] = {"action": "store_true"}
_DURATION: dict[str, Any] = {"type": units.duration, "metavar": "DURATION", "default": math.inf}
_SIZE: dict[str, Any] = {"type": units.size, "metavar": "SIZE", "default": math.inf}

_RUN = """\
Run one command on this terminal and these streams, and forward signals to it.
When it ends or its time is up, stop every process that it started."""
_RUN_NOTES = f"""\
{_DURATIONS}
{_SIZES}

exit status:
  124    the time was up          126    CMD cannot be executed
  137    and SIGKILL was needed,  127    CMD was not found
         or a --max- was passed   128+n  CMD was killed by signal n
  125    aiochild itself failed   Otherwise, that of CMD.

examples:
  aiochild run -t 10m --idle-timeout 90s --stats -- make test
  aiochild run --max-memory 1G --write build -- ./compile.sh"""

_BATCH = """\
Run a job for each line of FILE, several at a time, and print each one's output
in one piece when it ends. With CMD, a line is one argument, which takes the
place of {} or comes last, and no shell runs. Without, it is a shell command."""
_BATCH_NOTES = f"""\
{_DURATIONS}
{_SIZES}

exit status:
  0 if every job succeeded, 1 if any failed, 125 if aiochild itself failed

examples:
  aiochild batch -j 4 -t 5m checks.txt
  find . -name '*.log' -print0 | aiochild batch -0 -- gzip -9 {{}}"""

_DOCTOR = "Show the backend and kernel features in use, and what each missing one costs."


class _Parser(argparse.ArgumentParser):
    def __init__(self, **settings: Any) -> None:
        super().__init__(
            allow_abbrev=False,
            add_help=False,
            formatter_class=argparse.RawDescriptionHelpFormatter,
            **settings,
        )
        self.add_argument("-h", "--help", action="help", help="show this help")

    def error(self, message: str) -> NoReturn:
        raise Failure(f"{message} (see '{self.prog} --help')")

    def parse_known_args(self, args: Any = None, namespace: Any = None) -> Any:
        """Leaves nothing to the parser above, which would point to the wrong help."""
        options, unknown = super().parse_known_args(args, namespace)
        if unknown:
            self.error(f"unknown argument {unknown[0]!r}")
        return options, unknown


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


def _existing(path: str) -> str:
    try:
        os.stat(path)
    except OSError as error:
        raise argparse.ArgumentTypeError(f"{path!r}: {error.strerror}") from None
    return path


def _add_run_flags(parser: _Parser) -> None:
    add = parser.add_argument
    add("-t", "--timeout", **_DURATION, help="stop CMD after this long")
    add("--idle-timeout", **_DURATION, help="stop it after this long without output")
    add("-s", "--signal", type=units.signal_number, help="stop it with this signal (default: TERM)")
    add(
        *("-k", "--kill-after", "--grace"),
        **{**_DURATION, "default": Command.grace},
        dest="grace",
        help="time from that signal to SIGKILL (default: 5s)",
    )
    add("--preserve-status", **_SWITCH, help="exit with CMD's status even when the time was up")
    add("-v", "--verbose", **_SWITCH, help="say on stderr when a signal is sent to end CMD")
    add("--cpu", **_DURATION, help="CPU time allowed to each process")
    add("--memory", **_SIZE, help="address space allowed to each process")
    add("--stats", **_SWITCH, help="report time and memory on stderr")
    add("--report", metavar="FILE", help="write the result there as JSON")
    add("argv", nargs=argparse.REMAINDER, help=argparse.SUPPRESS)


def _add_batch_flags(parser: _Parser) -> None:
    add = parser.add_argument
    add("file", nargs="?", metavar="FILE", help="the commands or arguments (default: stdin)")
    add("-0", **_SWITCH, dest="nul", help="a NUL ends each of them, and not a newline")
    add(
        "-j", type=units.count, dest="jobs", metavar="N", help="jobs at a time (default: one a CPU)"
    )
    add("-t", **_DURATION, dest="timeout", help="time allowed to each job")
    add(
        "--retries",
        type=units.count_from_zero,
        default=0,
        metavar="N",
        help="run a failed job again, up to N times",
    )
    add("--fail-fast", **_SWITCH, help="stop all at the first failure")
    add("-k", "--keep-order", **_SWITCH, help="print in the order of the input")
    add = parser.add_mutually_exclusive_group().add_argument
    add("--tag", **_SWITCH, help="print each line as it comes, after its job's name")
    add("--json", **_SWITCH, help="print one JSON object a job")


def _add_confinement_flags(parser: _Parser) -> None:
    add = parser.add_argument_group("limits on a command and its descendants together").add_argument
    add("--max-memory", **_SIZE, help="resident memory")
    add("--max-processes", type=units.count, metavar="N", help="live processes")
    add("--max-cpu-time", **_DURATION, help="CPU time")
    add("--cgroup", type=_existing, metavar="DIR", help="have the kernel count, below this cgroup")
    add = parser.add_argument_group("sandbox (each flag turns it on)").add_argument
    paths: dict[str, Any] = {"type": _existing, "action": "append", "metavar": "DIR"}
    add("--sandbox", **_SWITCH, help="allow no writing and no network")
    add("--write", **paths, help="allow writing below DIR; repeat it for more")
    add("--read", **paths, help="allow reading only below these DIRs and the system's")
    add("--network", **_SWITCH, help="allow the network")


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
    batch = subcommands.add_parser(
        "batch",
        help="run a command for each line of a file, in parallel",
        usage="%(prog)s [OPTION...] [FILE] [-- CMD [ARG...]]",
        description=_BATCH,
        epilog=_BATCH_NOTES,
    )
    subcommands.add_parser("doctor", help="show what this kernel offers", description=_DOCTOR)
    for parser, add_flags in ((run, _add_run_flags), (batch, _add_batch_flags)):
        add_flags(parser)
        _add_confinement_flags(parser)

    words, template = list(sys.argv[1:] if argv is None else argv), None
    if words[:1] == ["batch"] and "--" in words:
        words, template = words[: (cut := words.index("--"))], words[cut + 1 :]
    options = top.parse_args(words)
    if options.subcommand is None:
        top.error("choose a command: run, batch or doctor")
    if options.subcommand == "run":
        if options.argv[:1] == ["--"]:
            del options.argv[0]
        if not options.argv:
            run.error("there is no command to run")
    if options.subcommand == "batch":
        if template == []:  # An empty variable, perhaps: the names must not run as commands.
            batch.error("there is no command after --")
        options.template = template or []
    return options
