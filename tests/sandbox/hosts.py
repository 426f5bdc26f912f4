"""Runs a test in a fork that has become another kind of host: another user, or one in Docker."""

import ctypes
import os
import pickle
import signal
import struct
import traceback
import warnings
from pathlib import Path
from typing import NamedTuple

import pytest

from aiochild._kernel.sandbox import isolation
from tests.support import leaks, seccomp

_LIBC = ctypes.CDLL(None, use_errno=True)
_NEW_USER_NAMESPACE = 0x10000000
_DOCKERS_CAPABILITIES = 0xA80425FB
_DROP_BOUNDING_CAPABILITY = 24


class Host(NamedTuple):
    isolation: str
    is_root: bool
    abi: int | None = None  # asks the real Landlock for no more than this version has

    def __str__(self):
        landlock = "" if self.abi is None else f"-landlock{self.abi}"
        return f"{self.isolation}-{'root' if self.is_root else 'user'}{landlock}"

    def become(self):
        """Changes this process for good. Skips the test if this machine cannot be such a host."""
        try:
            isolation.landlock_abi()
        except OSError as error:
            pytest.skip(str(error))
        if self.is_root != (os.geteuid() == 0):
            change_user(0 if self.is_root else 1000)
        if self.isolation == "supervisor":
            enter_docker()
        else:
            os.environ["AIOCHILD_ISOLATION"] = self.isolation
        isolation.forget()
        if reason := isolation.obstacle(self.isolation):
            pytest.skip(reason)
        assert isolation.current() == self.isolation
        if self.abi is not None:
            if self.isolation != "strict" and (reason := isolation.obstacle("supervisor")):
                pytest.skip(reason)
            abi = min(self.abi, isolation.landlock_abi())
            isolation.landlock_abi = lambda: abi


def change_user(user):
    """In a user namespace, so that the new user can still read this interpreter's files."""
    outer_user, outer_group = os.geteuid(), os.getegid()
    try:
        if _LIBC.unshare(_NEW_USER_NAMESPACE) < 0:
            raise OSError(ctypes.get_errno(), "unshare")
        Path("/proc/self/setgroups").write_text("deny")
        Path("/proc/self/uid_map").write_text(f"{user} {outer_user} 1")
        Path("/proc/self/gid_map").write_text(f"{user} {outer_group} 1")
    except OSError:
        pytest.skip("cannot be another user here")
    if user != 0:
        _keep_capabilities(0)


def _keep_capabilities(kept):
    for number in range(64):
        if not kept >> number & 1:
            _LIBC.prctl(_DROP_BOUNDING_CAPABILITY, ctypes.c_long(number), 0, 0, 0)
    header, sets = (
        ctypes.create_string_buffer(struct.pack("Ii", 0x20080522, 0)),
        (ctypes.c_uint * 6)(),
    )
    assert _LIBC.capget(header, sets) == 0
    sets[:] = [each & kept for each in sets[:3]] + [0] * 3
    assert _LIBC.capset(header, sets) == 0


def enter_docker():
    """Takes away what Docker's default capabilities and seccomp profile do."""
    os.environ.pop("AIOCHILD_ISOLATION", None)
    _keep_capabilities(_DOCKERS_CAPABILITIES)
    seccomp.like_docker()


def in_fork(function):
    """Calls `function` in a fork, which must leak nothing, and fails or skips as that does."""
    reading, writing = os.pipe()
    with warnings.catch_warnings(action="ignore"):  # trio keeps idle threads
        pid = os.fork()
    if pid == 0:
        try:
            os.write(writing, pickle.dumps(_outcome_of(function)))
        finally:
            os._exit(0)
    os.close(writing)
    try:
        with open(reading, "rb") as pipe:
            outcome, text = pickle.load(pipe)
    except BaseException:
        os.kill(pid, signal.SIGKILL)
        raise
    finally:
        os.waitpid(pid, 0)
    if outcome == "skipped":
        pytest.skip(text)
    if outcome == "failed":
        pytest.fail(text, pytrace=False)


def _outcome_of(function):
    try:
        watch = leaks.Watch()
        function()
        watch.assert_clean()
    except pytest.skip.Exception as skipped:
        return "skipped", skipped.msg
    except BaseException as error:
        frames = traceback.extract_tb(error.__traceback__)
        ours = [frame for frame in frames if "site-packages" not in frame.filename]
        return "failed", "".join(
            traceback.format_list(ours) + traceback.format_exception_only(error)
        )
    return "passed", ""


def on_hosts(*isolations, roots=(True, False), abis=()):
    """Marks a test to run on each such host. It may take `host` as an argument.

    `abis` adds hosts with older versions of Landlock.
    """
    hosts = [Host(each, is_root) for each in isolations for is_root in roots]
    hosts += [Host(each, *AS_WE_ARE, abi) for each in isolations for abi in abis]
    runs_on_each = pytest.mark.parametrize("host", hosts, ids=str, indirect=True)
    return lambda test: runs_on_each(pytest.mark.usefixtures("host")(test))


MECHANISMS = ("namespaces", "supervisor")
ISOLATIONS = (*MECHANISMS, "strict")
AS_WE_ARE = (os.geteuid() == 0,)

on_each_isolation = on_hosts(*ISOLATIONS)
on_each_isolation_once = on_hosts(*ISOLATIONS, roots=AS_WE_ARE)
on_both_mechanisms = on_hosts(*MECHANISMS)
on_each_kernel = on_hosts(*ISOLATIONS, abis=(2,))  # also with no more of Landlock than Linux 6.1
