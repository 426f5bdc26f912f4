"""What the tests share."""

import os
import subprocess
import sys
import textwrap
import time
from contextlib import contextmanager
from pathlib import Path

import anyio

ROOT = Path(__file__).parents[2]
# An emulated machine sets this, to stretch every allowance.
SLOWDOWN = float(os.environ.get("AIOCHILD_TEST_SLOWDOWN", "1"))

if "pytest" in sys.modules:  # It takes long to import, and the tests' many hosts need no marks.
    import pytest

    # What an async test runs on. Most behaviour depends on the loop or the backend, not on both.
    everywhere = [pytest.mark.anyio, pytest.mark.usefixtures("backend")]
    on_each_loop = [pytest.mark.anyio]
    on_each_backend = [*everywhere, pytest.mark.one_loop]
    on_each_loop_and_backend = [*everywhere, pytest.mark.uncrossed]
    on_one_loop = [pytest.mark.anyio, pytest.mark.one_loop]
    needs_root = pytest.mark.skipif(os.geteuid() != 0, reason="needs root")

_PRELUDE = """\
import asyncio, os, signal, sys, threading, time
import anyio, aiochild
from aiochild import PIPE, run, shell, spawn
from tests.support.processes import children, is_alive
def go(main):
    if {loop!r} == "trio":
        return anyio.run(main, backend="trio")
    return anyio.run(main, backend_options={{"use_uvloop": {loop!r} == "uvloop"}})
"""


def python(code, *args):
    """The argv that runs `code` in a bare interpreter."""
    return [sys.executable, "-S", "-c", textwrap.dedent(code), *args]


def host_argv(code, loop="asyncio"):
    """The argv of another host. `go(main)` runs its main function on `loop`."""
    source = f"import sys; sys.path.insert(0, {str(ROOT)!r})\n"
    source += _PRELUDE.format(loop=loop) + textwrap.dedent(code)
    return [sys.executable, "-W", "error", "-c", source]


def in_host(code, loop="asyncio", *, prefix=(), **options):
    """Runs `code` in another interpreter, which must end cleanly. Returns its stdout."""
    options.setdefault("stdin", subprocess.DEVNULL)
    argv = [*prefix, *host_argv(code, loop)]
    done = subprocess.run(argv, capture_output=True, text=True, timeout=90 * SLOWDOWN, **options)
    assert (done.returncode, done.stderr) == (0, ""), done.stderr
    return done.stdout


def own_namespace():
    """A prefix that makes a command PID 1 of a new PID namespace. Skips where none can be made."""
    import pytest

    user = [] if os.geteuid() == 0 else ["--map-root-user"]
    prefix = ["unshare", *user, "--pid", "--fork", "--mount-proc", "--kill-child"]
    try:
        subprocess.run([*prefix, "true"], check=True, capture_output=True)
    except (OSError, subprocess.CalledProcessError):
        pytest.skip("cannot make a PID namespace here")
    return prefix


@contextmanager
def on_time(at_least=0.0):
    """The alternative takes a minute, so seconds of slack cannot hide a fault."""
    began = time.monotonic()
    yield
    assert at_least <= time.monotonic() - began < at_least + min(10 * SLOWDOWN, 45)


async def eventually(test):
    with anyio.fail_after(20 * SLOWDOWN):
        while not test():
            await anyio.sleep(0.005)
