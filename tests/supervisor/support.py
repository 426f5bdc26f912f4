"""Runs Python statements under the supervisor, and shows how each one ended."""

import json
import sys
import textwrap

from aiochild import run_sync

PRELUDE = """
import ctypes, errno, fcntl, json, os, select, signal, socket, stat, struct, sys, threading, time
from os import O_CREAT, O_DIRECTORY, O_EXCL, O_NOFOLLOW, O_PATH, O_RDONLY, O_RDWR, O_TRUNC, O_WRONLY
from socket import AF_INET, AF_INET6, AF_UNIX, SOL_SOCKET
libc = ctypes.CDLL(None, use_errno=True)
def checked(result):
    if result < 0: raise OSError(ctypes.get_errno(), "")
    return result
def outcome(statement):
    *steps, last = statement.split("; ")
    try:
        exec("\\n".join(steps), globals())
        return eval(last, globals())
    except OSError as error:
        return errno.errorcode[error.errno]
"""


def script(code):
    """The argv that runs `code` after the prelude."""
    return [sys.executable, "-SB", "-c", PRELUDE + textwrap.dedent(code)]


def inside(code, sandbox, **options):
    """Runs `code`, which must end cleanly, and returns what it printed."""
    return run_sync(script(code), sandbox=sandbox, text=True, check=True, **options).stdout


def outcomes(statements, sandbox, **options):
    """Maps each statement to the value of its last expression, or to the name of its error."""
    code = f"print(json.dumps([outcome(each) for each in {list(statements)!r}], default=repr))"
    return dict(zip(statements, json.loads(inside(code, sandbox, **options)), strict=True))


def assert_outcomes(expected, sandbox, **options):
    assert outcomes(expected, sandbox, **options) == expected
