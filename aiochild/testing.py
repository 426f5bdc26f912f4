"""Test code that runs commands, without running them.

    with aiochild.testing.fake() as commands:
        commands.add(["git", "rev-parse", ...], stdout="abc\\n")
        await code_under_test()
        assert commands.calls[0].argv == ("git", "rev-parse", "HEAD")

A faked command starts a real process, a stand-in, which gives the answer that the test asked for.
So timeouts, callbacks, signals and errors behave as in production. Under pytest, the fixture
`fake_commands` opens the block for you.
"""

from __future__ import annotations

import difflib
import os
import shlex
import signal
import sys
import tempfile
import threading
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from types import EllipsisType
from typing import TypeAlias

from ._engine import start
from ._model import checks
from ._model.checks import Word
from ._model.command import Command, check_not_hidden, given_options, with_options

__all__ = ["FakeCommands", "fake"]

_Pattern: TypeAlias = Command | Sequence[Word | EllipsisType]
_NEAR_MISSES = 3
_NOT_FATAL = {
    *(signal.SIGCHLD, signal.SIGCONT, signal.SIGURG, signal.SIGWINCH),
    *(signal.SIGSTOP, signal.SIGTSTP, signal.SIGTTIN, signal.SIGTTOU),
}

# The stand-in is Python and not a shell script, so that it is a single process: a shell's `sleep`
# would outlive a kill of the shell, and hold its pipes. Its output is in a memfd, stdout first.
_STAND_IN = """\
import _signal as signal, os, resource, sys, time
for number in (signal.SIGINT, signal.SIGPIPE, signal.SIGXFSZ):
    signal.signal(number, signal.SIG_DFL)
answer, stdout_size, returncode, reads_stdin = map(int, sys.argv[1:5])
while reads_stdin and os.read(0, 1 << 16):
    pass
for fd, position, end in ((1, 0, stdout_size), (2, stdout_size, os.fstat(answer).st_size)):
    while position < end:
        position += os.write(fd, os.pread(answer, min(end - position, 1 << 16), position))
time.sleep(min(float(sys.argv[5]), 1e9))
if returncode < 0:
    resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
    signal.raise_signal(-returncode)
os._exit(returncode)
"""
# The options that would keep an interpreter from starting, or that only root could use.
_NOT_FOR_A_STAND_IN = {
    *("env", "extra_env", "executable", "pass_fds", "rlimits", "sandbox"),
    *("user", "group", "extra_groups"),
}


@dataclass
class _Rule:
    """One call of `add` or `allow`."""

    words: tuple[str, ...]
    has_ellipsis: bool
    stand_in: Command | None = None  # None lets the real program run.
    is_used: bool = False

    @property
    def precision(self) -> tuple[int, bool]:
        return len(self.words), not self.has_ellipsis

    def matches(self, argv: tuple[str, ...]) -> bool:
        return self.words == (argv[: len(self.words)] if self.has_ellipsis else argv)

    def __str__(self) -> str:
        return " ".join([*map(shlex.quote, self.words), *["..."] * self.has_ellipsis])


class FakeCommands:
    """The answers and the record of one `fake()` block, which is what makes one.

    A pattern is a list of arguments, or a `Command` such as `aiochild.shell("make | tee log")`.
    Its last item may be `...`, which matches any remaining arguments, or none. Of the patterns
    that match a command, the one that names the most arguments wins. If one pattern was given
    several times, its answers are used in that order, and the last one repeats.

    Attributes:
        calls: Each `Command` that the code tried to start, in order, whether it was faked,
            allowed or unexpected. It has `argv`, and each option, such as `cwd` and `env`.
    """

    def __init__(self) -> None:
        self.calls: list[Command] = []
        self._rules: list[_Rule] = []
        self._lock = threading.Lock()
        self._answers: ExitStack | None = None  # closes their files; None outside the block

    def add(
        self,
        pattern: _Pattern,
        *,
        stdout: str | bytes = b"",
        stderr: str | bytes = b"",
        returncode: int = 0,
        duration: float = 0,
        read_stdin: bool = False,
    ) -> None:
        """Has a stand-in answer the commands that match `pattern`.

            commands.add(["curl", ...], stderr="no route\\n", returncode=7)

        Args:
            stdout, stderr: What the stand-in writes as soon as it starts. A `str` becomes UTF-8.
            returncode: Its exit code, or minus the signal that it dies of.
            duration: The seconds that it then runs on. `math.inf` is until it is stopped.
            read_stdin: Whether it first reads its stdin to the end, as a filter does. Set this
                if the code writes to `child.stdin`, which fails once the child has exited.

        Raises:
            TypeError, ValueError: An argument is bad, such as one string as `pattern`.
            RuntimeError: The block has ended.
        """
        rule = _rule_for(pattern)
        output, errors = _as_bytes("stdout", stdout), _as_bytes("stderr", stderr)
        returncode = checks.integer("returncode", returncode, -signal.SIGRTMAX, 255)
        if returncode < 0 and -returncode not in signal.valid_signals() - _NOT_FATAL:
            raise ValueError(f"returncode is {returncode}, but no process dies of that signal")
        duration = float(checks.seconds("duration", duration))
        read_stdin = checks.flag("read_stdin", read_stdin)
        with self._lock:
            file = self._open_block().enter_context(tempfile.TemporaryFile())  # noqa: SIM115
            file.write(output + errors)
            file.flush()
            answer = file.fileno()
            facts = answer, len(output), returncode, int(read_stdin), duration
            argv = [sys.executable, "-I", "-S", "-c", _STAND_IN, *map(str, facts)]
            rule.stand_in = Command(argv, pass_fds=[answer])
            self._rules.append(rule)

    def allow(self, pattern: _Pattern) -> None:
        """Lets the commands that match `pattern` really run. They are recorded in `calls` too.

            commands.allow([sys.executable, ...])

        It raises as `add` does. `allow([...])` lets all run that no other pattern matches.
        """
        rule = _rule_for(pattern)
        with self._lock:
            self._open_block()
            self._rules.append(rule)

    def _open_block(self) -> ExitStack:
        if self._answers is None:
            raise RuntimeError("these commands are not being faked: use `with fake() as commands`")
        return self._answers

    def _stand_in_for(self, command: Command) -> Command | None:
        """Records `command`, and returns what to start in its place. None starts it as it is."""
        __tracebackhide__ = True  # for pytest
        argv = tuple(map(os.fsdecode, command.argv))
        with self._lock:
            self.calls.append(command)
            if not (matches := [rule for rule in self._rules if rule.matches(argv)]):
                raise AssertionError(self._describe_miss(command))
            precision = max(rule.precision for rule in matches)
            best = [rule for rule in matches if rule.precision == precision]
            rule = next((rule for rule in best if not rule.is_used), best[-1])
            rule.is_used = True
        if rule.stand_in is None:
            return None
        check_not_hidden(command)
        kept = given_options(command).items()
        return with_options(rule.stand_in, {k: v for k, v in kept if k not in _NOT_FOR_A_STAND_IN})

    def _describe_miss(self, command: Command) -> str:
        known = list(dict.fromkeys(map(str, self._rules)))
        near = difflib.get_close_matches(str(command), known, _NEAR_MISSES, cutoff=0)
        lines = [f"no fake matches this command, so it was not run: {command}"]
        lines += ["The nearest patterns are:", *(f"  {each}" for each in near)] if near else []
        argv = list(map(os.fsdecode, command.argv))
        lines.append(f"Fake it with add({argv!r}), or let it run with allow().")
        return "\n".join(lines)


@contextmanager
def fake() -> Iterator[FakeCommands]:
    """Within this block, aiochild starts no program but those that the test names.

        with fake() as commands:
            commands.add(["git", "status", ...], stdout="clean\\n")
            assert aiochild.run_sync(["git", "status"]).stdout == b"clean\\n"

    It covers every call that starts a program, on every thread and event loop of this process,
    and after `install()` asyncio's own calls too. It does not cover the `subprocess` module. If
    blocks nest, the innermost one alone answers.

    Raises:
        AssertionError: From the call that starts a command which no pattern matches. That
            command never runs, and the message shows the nearest patterns.
    """
    commands = FakeCommands()
    with ExitStack() as commands._answers:
        start.fakes.append(commands._stand_in_for)
        try:
            yield commands
        finally:
            start.fakes.remove(commands._stand_in_for)
            commands._answers = None


def _rule_for(pattern: _Pattern) -> _Rule:
    if isinstance(pattern, Command):
        pattern = pattern.argv
    if isinstance(pattern, (str, bytes)) or not isinstance(pattern, Sequence):
        example = "['git', 'status', ...], or aiochild.shell(line) for a line of shell"
        raise TypeError(f"a pattern is a list such as {example}, not {type(pattern).__name__}")
    if not pattern:
        raise ValueError("the pattern is empty: [...] matches every command")
    has_ellipsis = pattern[-1] is ...
    words = []
    for index, word in enumerate(pattern[:-1] if has_ellipsis else pattern):
        if word is ...:
            raise ValueError("... matches all remaining arguments, so it must come last")
        words.append(os.fsdecode(checks.c_string(f"pattern[{index}]", word)))
    return _Rule(tuple(words), has_ellipsis)


def _as_bytes(name: str, value: str | bytes) -> bytes:
    if isinstance(value, str):
        return value.encode(errors="surrogateescape")
    if not isinstance(value, (bytes, bytearray)):
        raise TypeError(f"{name} must be str or bytes, not {type(value).__name__}")
    return bytes(value)
