"""Runs the command line as a user does: in another process, with or without a terminal."""

import os
import select
import signal
import subprocess
import sys
import termios
import time
from contextlib import contextmanager, suppress

import pytest

import aiochild
from tests.support import SLOWDOWN, python
from tests.support.processes import is_alive, pids, stat, wait_until

CLI = [sys.executable, "-W", "error", "-m", "aiochild"]
PATIENCE = 30 * SLOWDOWN
RESULT_KEYS = set(aiochild.Result(["true"], 1, 0, b"", b"", 0.0, None).to_dict())

needs_sandbox = pytest.mark.skipif(not aiochild.features().sandbox, reason="no sandbox here")

# Prints each signal that it gets, however close together they come, and ends at SIGUSR2.
ECHO_SIGNALS = python("""
    import os, signal as s
    wanted = {s.SIGHUP, s.SIGINT, s.SIGQUIT, s.SIGTERM, s.SIGUSR1, s.SIGUSR2, s.SIGWINCH}
    s.pthread_sigmask(s.SIG_BLOCK, wanted)
    print("ready", flush=True)
    while (number := s.sigwait(wanted)) != s.SIGUSR2:
        print("got", number.name, flush=True)
    print("over")
""")


def execute(argv, **options):
    """In a session of its own, so that the terminal of the test run plays no part."""
    if "input" not in options:
        options.setdefault("stdin", subprocess.DEVNULL)
    options = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, **options}
    return subprocess.run(argv, start_new_session=True, timeout=PATIENCE, **options)


def cli(*arguments, **options):
    return execute([*CLI, *arguments], **options)


def in_shell(script, **options):
    """Runs a script in which `aiochild` is the one under test."""
    function = f'aiochild() {{ "$0" {" ".join(CLI[1:])} "$@"; }}\n'
    return execute(["/bin/sh", "-c", function + script, CLI[0]], **options)


@contextmanager
def started(*arguments, prefix=(), **options):
    pipes = {"stdin": subprocess.DEVNULL, "stdout": subprocess.PIPE, "stderr": subprocess.PIPE}
    argv = [*prefix, *CLI, *arguments]
    with subprocess.Popen(argv, start_new_session=True, **{**pipes, **options}) as process:
        try:
            yield process
        finally:
            process.kill()


def pid_in(path):
    assert wait_until(lambda: path.exists() and path.read_text().endswith("\n"), PATIENCE)
    return int(path.read_text())


class Screen:
    """A program that leads a session on a new terminal, and the keyboard and screen of that."""

    _LOGIN = "import os, sys; os.login_tty(os.dup(0)); os.execvp(sys.argv[1], sys.argv[1:])"

    def __init__(self, argv, **variables):
        self.fd, inner = os.openpty()
        termios.tcsetwinsize(self.fd, (24, 80))
        self.seen = ""
        self._position = 0
        environment = {**os.environ, "TERM": "xterm", **variables}
        self.process = subprocess.Popen(python(self._LOGIN, *argv), stdin=inner, env=environment)
        os.close(inner)

    def type(self, keys):
        os.write(self.fd, keys.encode())

    def expect(self, text):
        """Returns what came between the last match and this one."""
        deadline = time.monotonic() + PATIENCE
        while (found := self.seen.find(text, self._position)) < 0:
            chunk = b""
            if select.select([self.fd], [], [], max(0, deadline - time.monotonic()))[0]:
                with suppress(OSError):
                    chunk = os.read(self.fd, 65536)
            assert chunk, f"no {text!r} in {self.seen[self._position :]!r}"
            self.seen += chunk.decode(errors="replace")
        between, self._position = self.seen[self._position : found], found + len(text)
        return between

    def foreground(self):
        return os.tcgetpgrp(self.fd)

    def echoes(self):
        return bool(termios.tcgetattr(self.fd)[3] & termios.ECHO)

    def hang_up(self):
        os.close(self.fd)
        self.fd = None

    def __enter__(self):
        return self

    def __exit__(self, kind, error, trace):
        if kind is not None:
            for pid in pids():
                if (stat(pid) or "0000")[3] == str(self.process.pid) and is_alive(pid):
                    with suppress(ProcessLookupError):
                        os.kill(pid, signal.SIGKILL)
        if self.fd is not None:
            self.hang_up()
        try:
            self.process.wait(PATIENCE)
        finally:
            self.process.kill()
