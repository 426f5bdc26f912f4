"""The slow checks of the sandbox's supervisor.

    python -m tests.manual.supervisor sanitized [PYTEST ARGUMENTS]
    python -m tests.manual.supervisor fuzz [SECONDS [SEED]]
    python -m tests.manual.supervisor interruptions

The first two build the supervisor with ASan and UBSan, and fail on any report of theirs.
`sanitized` runs the supervisor's tests and the sandbox's contract on that build. `fuzz` has a child
make random calls to it, and feeds its parsers damaged text. `interruptions` counts the calls that
fail with EINTR under a fast timer.
"""

import os
import runpy
import subprocess
import sys
import tempfile
from contextlib import contextmanager
from pathlib import Path
from unittest import mock

import pytest

from tests.manual.supervisor import interruptions
from tests.support import ROOT, own_namespace

HERE = Path(__file__).parent
NATIVE = ROOT / "aiochild" / "_kernel" / "native"
FLAGS = "-g -O1 -fsanitize=address,undefined -fno-sanitize-recover=all"
# The keeper's environment is its plan and its stderr is closed, so the options are built in.
OPTIONS = """
const char *__asan_default_options(void) {{ return "log_path={0}/report:detect_leaks=0"; }}
const char *__ubsan_default_options(void) {{ return "log_path={0}/report"; }}
"""


@contextmanager
def sanitized_build():
    """Gives a compiler with the sanitizers on, and the supervisor that it built."""
    with tempfile.TemporaryDirectory() as scratch:
        (reports := Path(scratch, "reports")).mkdir()
        reports.chmod(0o777)  # The supervisor takes its callers' ids.
        Path(scratch).chmod(0o755)
        (options := Path(scratch, "options.c")).write_text(OPTIONS.format(reports))
        with mock.patch.dict(os.environ, CFLAGS=FLAGS):
            compiler = runpy.run_path(str(NATIVE / "compile.py"))["Compiler"](Path(scratch))
        parts = compiler.supervisor_parts(compiler.child_objects())
        try:
            yield compiler, compiler.build("supervisor", options, *parts)
        finally:
            if found := [report.read_text() for report in reports.iterdir()]:
                raise SystemExit("\n".join(found))
    print("The sanitizers reported nothing.")


def sanitized(*arguments):
    from aiochild._kernel.sandbox import supervision

    with sanitized_build() as (_, program):
        supervision.PROGRAM = str(program)
        usual = [str(ROOT / "tests" / name) for name in ("supervisor", "sandbox")]
        chosen = arguments or [*usual, "-k", "supervisor or landlock"]
        status = pytest.main(["-q", "-Wignore::pytest.PytestAssertRewriteWarning", *chosen])
    raise SystemExit(status)


def fuzz(seconds="30", seed="1"):
    with sanitized_build() as (compiler, program):
        parsers = [NATIVE / "supervisor" / f"{name}.c" for name in ("status", "listeners")]
        parsers += [NATIVE / "supervisor" / "addresses.c", HERE / "parsers.c"]
        unused = ["-ffunction-sections", "-Wl,--gc-sections"]
        subprocess.run([compiler.build("parsers", *parsers, *unused), seed], check=True)
        host = [sys.executable, "-m", "tests.manual.supervisor.host", program, seconds, seed]
        subprocess.run([*own_namespace(), "unshare", "--net", *host], check=True, cwd=ROOT)


CHECKS = {"sanitized": sanitized, "fuzz": fuzz, "interruptions": interruptions.measure}

if len(sys.argv) < 2 or sys.argv[1] not in CHECKS:
    raise SystemExit(__doc__)
CHECKS[sys.argv[1]](*sys.argv[2:])
