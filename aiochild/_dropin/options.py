"""`subprocess.Popen`'s options, with its meanings and its errors, in the engine's terms."""

from __future__ import annotations

import errno
import operator
import os
import signal
import warnings
from collections.abc import Iterable
from typing import Any

from .._engine.start import identity_of
from .._io.routes import DEVNULL, PIPE, STDOUT, Routes
from .._kernel.identity import Identity, UnknownIdentity
from .._kernel.plan import Plan
from .._loops.reactor import Reactor
from .._model.command import Command, with_options
from .._model.maps import Variables

_ALL_SIGNALS = frozenset(range(1, 65))
_NOT_IGNORED_BY_PYTHON = _ALL_SIGNALS - {signal.SIGPIPE, signal.SIGXFSZ}
_NO_CHANGE = 2**32 - 1  # Given this id, the kernel would change nothing and report success.
_AS_IN_ASYNCIO = {"contain": "process", "die_with_parent": False, "stop_signal": signal.SIGKILL}


class Request:
    """One call's checked arguments. `args`, `program` and `cwd` stay as the caller gave them."""

    def __init__(
        self,
        args: Any,
        /,
        *,
        shell: bool = False,
        stdin: Any = PIPE,
        stdout: Any = PIPE,
        stderr: Any = PIPE,
        executable: Any = None,
        cwd: Any = None,
        env: Any = None,
        close_fds: object = True,
        pass_fds: Iterable[Any] = (),
        restore_signals: object = True,
        start_new_session: object = False,
        process_group: int | None = None,
        user: object = None,
        group: object = None,
        extra_groups: Any = None,
        umask: int = -1,
        pipesize: int | None = -1,
    ) -> None:
        argv = (executable or "/bin/sh", "-c", args) if shell else args
        self.args = args
        self.program = argv[0] if executable is None else executable
        self.cwd = cwd
        self.routes = Routes(_stream(0, stdin), _stream(1, stdout), _stream(2, stderr))
        self.pipesize = -1 if pipesize is None else pipesize
        if not isinstance(self.pipesize, int):
            raise TypeError("pipesize must be an integer")
        self._restores_signals = restore_signals
        self._closes_others = close_fds or pass_fds
        self._leads_session = start_new_session
        self._pgid = -1 if process_group is None else operator.index(process_group)

        # These skip the checks of `Command`, which are stricter than those of `Popen`.
        fields = _AS_IN_ASYNCIO.copy()
        if env is not None:
            fields["env"] = _environment(env)
        if pass_fds:
            if not close_fds:
                warnings.warn("pass_fds overriding close_fds.", RuntimeWarning, stacklevel=5)
            fields["pass_fds"] = _descriptors(pass_fds)
        if (umask := operator.index(umask)) >= 0:
            fields["umask"] = umask & 0o777
        if user is not None or group is not None or extra_groups is not None:
            fields.update(_identity_fields(user, group, extra_groups))
        self.command = with_options(Command(argv, executable=executable, cwd=cwd), fields)

    def plan(self) -> Plan:
        plan = Plan(self.command, sets_pwd=False)
        ignored = _NOT_IGNORED_BY_PYTHON if self._restores_signals else _ALL_SIGNALS
        plan.inherit_signals(mask=None, ignored=ignored)
        plan.pipe_size = max(self.pipesize, 0)
        if not self._closes_others:
            plan.keep_inheritable_descriptors()
        if self._leads_session:
            plan.lead_session()
        if self._pgid >= 0:
            plan.join_group(self._pgid)
        return plan


def _stream(target: int, value: Any) -> int | None:
    if value is None:
        return None
    if not isinstance(value, int):
        number = operator.index(value.fileno())
    elif (number := int(value)) in (PIPE, DEVNULL) or (number == STDOUT and target == 2):
        return number
    elif number == STDOUT and target == 1:
        raise ValueError("STDOUT can only be used for stderr")
    if number < 0:
        raise OSError(errno.EBADF, os.strerror(errno.EBADF))
    return number


def _environment(env: Any) -> Variables:
    variables = {os.fsencode(name): os.fsencode(value) for name, value in env.items()}
    names = b"".join(variables)
    if b"=" in names:
        raise ValueError("illegal environment variable name")
    if b"\0" in names or b"\0" in b"".join(variables.values()):
        raise ValueError("embedded null byte")
    return Variables(variables)


def _descriptors(pass_fds: Iterable[Any]) -> tuple[int, ...]:
    numbers = tuple(map(int, pass_fds))
    if min(numbers, default=0) < 0:
        raise ValueError("bad value(s) in fds_to_keep")
    return numbers


def _identity_fields(user: object, group: object, extra_groups: Any) -> dict[str, Any]:
    """Checks these three as `Popen` does, and returns them as options of a `Command`."""
    if isinstance(extra_groups, str):
        raise ValueError("Groups must be a list, not a string")
    if extra_groups is not None:
        extra_groups = tuple(_name_or_id("Group", each) for each in extra_groups)
    return {
        "user": None if user is None else _name_or_id("User", user),
        "group": None if group is None else _name_or_id("Group", group),
        "extra_groups": extra_groups,
    }


def _name_or_id(what: str, value: object) -> str | int:
    if isinstance(value, str):
        return value
    if not isinstance(value, int):
        raise TypeError(f"{what} must be a string or an integer, not {type(value)}")
    if value < 0:
        raise ValueError(f"{what} ID cannot be negative, got {value}")
    if value >= _NO_CHANGE:
        raise OverflowError(f"{what} ID is greater than maximum")
    return value


async def popen_identity(loop: Reactor, command: Command) -> Identity:
    """The ids as `Popen` means them: each option changes its own id, and no other."""
    # With no group, the engine would fetch the user's own. Give it one, and ignore the answer.
    asked = with_options(command, {"group": 0}) if command.group is None else command
    try:
        found = await identity_of(loop, asked, None)
    except UnknownIdentity as error:
        call = "getpwnam" if error.filename == command.user else "getgrnam"
        raise KeyError(f"{call}(): name not found: {error.filename!r}") from None
    assert found is not None
    return Identity(
        found.uid,
        None if command.group is None else found.gid,
        None if command.extra_groups is None else found.groups,
    )
