"""The flags and the help."""

from __future__ import annotations

import argparse
import math
import os
import sys
from collections.abc import Sequence
from typing import Any, NoReturn

from .._model.command import Command
from .._model.sandbox import parse_destination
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
  123    CMD succeeded, but left processes that had to be stopped
  124    the time was up
  137    the time was up and SIGKILL was needed, or a --max- limit was passed
  125    aiochild itself failed
  126    CMD cannot be executed
  127    CMD was not found
  128+n  CMD was killed by signal n
  Otherwise, that of CMD.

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
        flags, unknown = super().parse_known_args(args, namespace)
        if unknown:
            self.error(f"unknown argument {unknown[0]!r}")
        return flags, unknown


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


def _not_empty(path: str) -> str:
    if not path:
        raise argparse.ArgumentTypeError("the path is empty")
    return path


def _destination(text: str) -> str:
    try:
        parse_destination(text)
    except ValueError:
        forms = "example.org, '*.example.org:22' or 10.0.0.5:80"
        raise argparse.ArgumentTypeError(f"{text!r} is not a host such as {forms}") from None
    return text


def _add_run_flags(parser: _Parser) -> None:
    add = parser.add_argument
    add("--preserve-status", **_SWITCH, help="exit with CMD's status even when the time was up")
    add("-v", "--verbose", **_SWITCH, help="say on stderr when a signal is sent to end CMD")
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
    add(
        "--retries",
        type=units.count_from_zero,
        default=0,
        metavar="N",
        help="run a failed job again, up to N times",
    )
    add("--fail-fast", **_SWITCH, help="stop all at the first failure")
    add("-k", "--keep-order", **_SWITCH, help="print in the order of the input")
    add("-q", "--quiet", **_SWITCH, help="print only the jobs' output, and which ones fail")
    add = parser.add_mutually_exclusive_group().add_argument
    add("--tag", **_SWITCH, help="print each line as it comes, after its job's name")
    add("--json", **_SWITCH, help="print one JSON object a job")


def _add_stopping_flags(parser: _Parser, *, has_short_k: bool) -> None:
    """`-k` is GNU timeout's --kill-after under `run`, and parallel's --keep-order under `batch`."""
    add = parser.add_argument_group("stopping a command and its descendants").add_argument
    add("-t", "--timeout", **_DURATION, help="stop them after this long")
    add("--idle-timeout", **_DURATION, help="stop them after this long without output")
    add("-s", "--signal", type=units.signal_number, help="use this signal (default: TERM)")
    add(
        *(["-k"] if has_short_k else []),
        *("--kill-after", "--grace"),
        **{**_DURATION, "default": Command.grace},
        dest="grace",
        help="time from that signal to SIGKILL (default: 5s)",
    )
    add(
        "--leftovers",
        choices=["fail", "stop", "wait"],
        default="fail",
        help="if descendants outlive the command by 1s: stop them and fail (the default), "
        "only stop them, or wait for them",
    )


def _add_limit_flags(parser: _Parser) -> None:
    add = parser.add_argument_group("limits on a command and its descendants together").add_argument
    add("--max-memory", **_SIZE, help="memory in use")
    add("--max-processes", type=units.count, metavar="N", help="live processes")
    add("--max-cpu-time", **_DURATION, help="CPU time")
    add("--max-disk", **_SIZE, help="bytes written to files on disk")
    add("--cgroup", type=_existing, metavar="DIR", help="have the kernel count, below this cgroup")
    add = parser.add_argument_group("limits on each process").add_argument
    add("--cpu", **_DURATION, help="CPU time")
    add("--memory", **_SIZE, help="address space")


def _add_sandbox_flags(parser: _Parser) -> None:
    group = parser.add_argument_group("sandbox (each flag turns it on; repeat one for more paths)")
    add = group.add_argument
    paths: dict[str, Any] = {"action": "append", "metavar": "PATH"}
    add("--sandbox", **_SWITCH, help="allow no writing and no network")
    add("--write", **paths, type=_existing, help="allow writing below PATH")
    add("--read-only", **paths, type=_existing, help="except below this PATH")
    add("--read", **paths, type=_existing, help="allow reading only below PATH and the system's")
    add("--hide", **paths, type=_not_empty, help="allow no reading or writing below PATH")
    add("--private", **paths, type=_existing, help="put an empty folder in place of PATH")
    add("--audit", **_SWITCH, help="report each file access and connection that is refused")
    add = group.add_mutually_exclusive_group().add_argument
    add(
        "--allow", type=_destination, action="append", metavar="HOST[:PORT]", help="allow TCP to it"
    )
    add("--network", **_SWITCH, help="allow the whole network")


def parse(argv: Sequence[str] | None) -> argparse.Namespace:
    """The flags, with `argv` for `run` and `template` for `batch`. Raises `Failure`."""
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
    _add_run_flags(run)
    _add_batch_flags(batch)
    for parser in (run, batch):
        _add_stopping_flags(parser, has_short_k=parser is run)
        _add_limit_flags(parser)
        _add_sandbox_flags(parser)

    words, template = list(sys.argv[1:] if argv is None else argv), None
    if words[:1] == ["batch"] and "--" in words:
        words, template = words[: (cut := words.index("--"))], words[cut + 1 :]
    flags = top.parse_args(words)
    if flags.subcommand is None:
        top.error("choose a command: run, batch or doctor")
    if flags.subcommand == "run":
        if flags.argv[:1] == ["--"]:
            del flags.argv[0]
        if not flags.argv:
            run.error("there is no command to run")
    if flags.subcommand == "batch":
        if template == []:  # An empty variable, perhaps: the names must not run as commands.
            batch.error("there is no command after --")
        flags.template = template or []
    return flags
