"""What the sandbox's tests share."""

import os
import shutil
import stat
import tempfile
from pathlib import Path

import pytest

from aiochild import run_sync
from tests.support import python

_TRY_EACH = """
import _socket as socket, ctypes, errno, fcntl, os, resource, struct, sys, termios
libc = ctypes.CDLL(None, use_errno=True)
def check(result):
    if result in (-1, 2**64 - 1): raise OSError(ctypes.get_errno(), "")
    return result
def call(number, *arguments):
    return check(libc.syscall(number, *arguments))
def read(path, flags=0):
    return os.open(path, os.O_RDONLY | flags)
report = open(int(sys.argv[1]), "w")
for statement in sys.argv[2:]:
    try: exec(statement)
    except OSError as error: print(errno.errorcode[error.errno], file=report)
    else: print("done", file=report)
report.close()
"""
# A read-only mount answers before Landlock does, and a mount point is "busy".
REFUSALS = {"EACCES", "EPERM", "EROFS", "EXDEV", "EBUSY"}


def attempt(statements, sandbox, **options):
    """Runs Python statements in one child. Maps each to "done", or to the name of its error."""
    reading, writing = os.pipe()
    with open(reading) as report:
        try:
            options["pass_fds"] = {20: writing, **options.get("pass_fds", {})}
            run_sync(python(_TRY_EACH, "20", *statements), sandbox=sandbox, **options)
        finally:
            os.close(writing)
        return dict(zip(statements, report.read().split(), strict=True))


def assert_outcomes(expected, sandbox, **options):
    outcomes = attempt(expected, sandbox, **options)
    wrong = {each: outcome for each, outcome in outcomes.items() if outcome != expected[each]}
    assert not wrong, wrong


def assert_works(statements, sandbox, **options):
    assert_outcomes(dict.fromkeys(statements, "done"), sandbox, **options)


def assert_refused(statements, sandbox, errors=REFUSALS, **options):
    outcomes = attempt(statements, sandbox, **options)
    wrong = {each: outcome for each, outcome in outcomes.items() if outcome not in errors}
    assert not wrong, wrong


def assert_closed(statements, sandbox, errors=REFUSALS, **options):
    """Each statement fails in the sandbox, and then works without one."""
    assert_refused(statements, sandbox, errors, **options)
    assert_works(statements, None, **options)


def snapshot(folder):
    """All that can change about the files in a folder, but for the time of the last read."""
    found = {}
    for path in [folder, *folder.rglob("*")]:
        status = path.lstat()
        contents = path.read_bytes() if stat.S_ISREG(status.st_mode) else None
        found[path] = (status.st_ino, status.st_mode, status.st_ctime_ns, contents)
    return found


def own_folders(place=None):
    """The temporary folders of sandboxes, in a place that no other test uses."""
    return sorted(Path(place or tempfile.gettempdir()).glob("aiochild-*"))


def needs(*programs):
    missing = [program for program in programs if not shutil.which(program)]
    return pytest.mark.skipif(bool(missing), reason=f"needs {missing}")
