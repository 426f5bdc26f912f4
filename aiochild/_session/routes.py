"""Turns a line's files into pipes, so that no descriptor of a file enters the session.

The sandbox was made before the line, and knows nothing of its files. A line could not open them
there, and with a descriptor from outside it could change their modes.
"""

from __future__ import annotations

import os
import stat
from contextlib import ExitStack

from .._io.routes import DEVNULL, Fed, File, Route, Routes, as_tee
from .._kernel import fds


def through_pipes(routes: Routes, files: ExitStack, *, has_sandbox: bool) -> Routes:
    """`files` gets those that are opened here."""
    if routes.pty is not None:
        return routes
    stdin = _input(routes.stdin, files, has_sandbox)
    return routes._replace(
        stdin=stdin, stdout=_output(1, routes.stdout), stderr=_output(2, routes.stderr)
    )


def _is_descriptor(route: Route) -> bool:
    return route is None or (isinstance(route, int) and route >= 0)


def _output(number: int, route: Route) -> Route:
    return as_tee(number, route) if isinstance(route, File) or _is_descriptor(route) else route


def _input(route: Route, files: ExitStack, has_sandbox: bool) -> Route:
    if isinstance(route, File):
        if stat.S_ISREG(os.stat(route.path).st_mode):
            return Fed(files.enter_context(open(route.path, "rb")))
        return File(os.path.abspath(route.path), route.flags)  # The line opens it: that can block.
    if not _is_descriptor(route):
        return route
    number = route if isinstance(route, int) else 0
    fds.require_open("stdin", number)
    status = os.fstat(number)
    if stat.S_ISREG(status.st_mode):
        return Fed(files.enter_context(open(number, "rb", buffering=0, closefd=False)))
    if os.path.samestat(status, os.stat(os.devnull)):
        return DEVNULL
    if os.isatty(number):
        raise ValueError("a session's line cannot have a terminal as stdin: use pty=True")
    if has_sandbox and os.readlink(f"/proc/self/fd/{number}").startswith("/"):
        raise ValueError("in a sandboxed session, stdin must be a regular file, a pipe or a socket")
    return number
