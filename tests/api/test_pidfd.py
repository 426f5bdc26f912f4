"""`PidFd`."""

import os
import signal
import subprocess

import anyio
import pytest

from aiochild import PidFd, spawn

pytestmark = [pytest.mark.anyio, pytest.mark.parametrize("backend", ["clone"], indirect=True)]


async def test_any_process_can_be_signalled_and_awaited_but_is_not_reaped(backend):
    with subprocess.Popen(["sleep", "60"]) as process, PidFd.open(process.pid) as handle:
        assert not os.get_inheritable(handle.fileno())
        async with anyio.create_task_group() as group:
            group.start_soon(handle.wait)
            group.start_soon(handle.wait)
            await anyio.wait_all_tasks_blocked()
            handle.send_signal(signal.SIGUSR2)
        assert process.wait() == -signal.SIGUSR2
        with pytest.raises(ProcessLookupError):
            handle.send_signal(signal.SIGKILL)
    with pytest.raises(ValueError, match="closed"):
        handle.fileno()


async def test_bad_pids(backend):
    with pytest.raises(ProcessLookupError):
        PidFd.open(2**22 + 1)
    for pid in (0, -1):
        with pytest.raises(ValueError, match="pid"):
            PidFd.open(pid)


async def test_a_childs_pidfd_closes_with_it_but_a_copy_does_not(backend):
    async with spawn(["true"]) as child:
        copy = child.pidfd.dup()
        await child.pidfd.wait()
    with pytest.raises(ValueError, match="closed"):
        child.pidfd.fileno()
    await copy.wait()
    os.close(copy.detach())
    assert repr(copy) == "<PidFd closed>"


@pytest.mark.parametrize("give_up", [PidFd.close, lambda handle: os.close(handle.detach())])
async def test_a_child_does_not_depend_on_the_callers_use_of_its_pidfd(backend, give_up):
    async with spawn(["sleep", "60"]) as child:
        give_up(child.pidfd)
        assert await child.stop() == -15


async def test_the_caller_can_watch_a_childs_pidfd_too(backend):
    async with spawn(["sleep", "60"]) as child:
        with anyio.move_on_after(0.01):
            await anyio.wait_readable(child.pidfd.fileno())
        child.kill()
        assert await child.wait(30) == -9


@pytest.mark.parametrize("contain", ["group", "tree"])
async def test_returncode_is_there_once_the_pidfd_is_ready(backend, contain):
    for _ in range(20):
        async with spawn(["false"], contain=contain) as child:
            await child.pidfd.wait()
            assert child.returncode == 1
