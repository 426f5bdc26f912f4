"""By default a call owns everything but a daemon."""

import os
import signal

import pytest

from aiochild import DEVNULL, PIPE, ChildTimeout, ExitStatusLost, LeftoversStopped
from tests.forkserver import functions
from tests.forkserver.support import on_each_loop_and_backend, pids_from, signal_server
from tests.support import eventually, on_time
from tests.support.processes import is_alive

pytestmark = on_each_loop_and_backend


async def test_processes_that_leave_the_group_or_the_session_are_stopped(server):
    for options in ({}, {"nice": 1}):
        async with server.spawn(functions.nap_with_strays, stdout=PIPE, **options) as child:
            pids = await pids_from(child)
            with on_time(), pytest.raises(ChildTimeout):
                await child.collect(timeout=0)
            assert len(pids) == 3 and not any(map(is_alive, pids))


async def test_a_stray_that_is_left_behind_is_reported_and_a_daemon_is_spared(server, loop_name):
    if loop_name == "asyncio":  # The default linger takes a second.
        with pytest.raises(LeftoversStopped) as info:
            await server.call(functions.leave_a_stray, os.setpgrp)
        assert [is_alive(pid) for pid, _ in info.value.result.leftovers] == [False]
    assert not is_alive(await server.call(functions.leave_a_stray, os.setpgrp, linger=0))
    daemon = await server.call(functions.leave_a_daemon, stdout=DEVNULL, stderr=DEVNULL)
    assert is_alive(daemon)
    os.kill(daemon, signal.SIGKILL)


async def test_a_killed_server_frees_no_process_of_the_session(server, backend):
    leave = os.getpid if backend == "vfork" else os.setpgrp  # Only the group, without pidfds.

    def stray_and_nap():
        print(functions.leave_a_stray(leave), flush=True)
        signal.pause()

    pid = await server.call(os.getppid)
    async with server.spawn(stray_and_nap, stdout=PIPE) as child:
        (stray,) = await pids_from(child)
        signal_server(pid, signal.SIGKILL)
        with pytest.raises(ExitStatusLost):
            await child.collect()
    await eventually(lambda: not is_alive(stray))
