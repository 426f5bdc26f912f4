"""Many spawns at once, and what the rest of the host sees meanwhile."""

import fcntl

import anyio
import pytest

import aiochild
from aiochild import PIPE, run, spawn
from tests.support import everywhere
from tests.support.processes import children

pytestmark = everywhere


async def test_other_tasks_run_during_a_burst():
    counts = [0]
    async with anyio.create_task_group() as group:
        for _ in range(30):
            group.start_soon(run, ["sleep", "60"])
        while counts[-1] < 30:
            await anyio.lowlevel.checkpoint()
            counts.append(len(children()))
        group.cancel_scope.cancel()
    assert len(set(counts)) > 5


async def test_a_burst_that_is_cancelled_holds_nothing_up():
    async with anyio.create_task_group() as group:
        for _ in range(50):
            group.start_soon(run, ["sleep", "60"])
        await anyio.lowlevel.checkpoint()
        group.cancel_scope.cancel()
    assert (await run(["true"])).ok


async def test_a_crowds_lanes_go_when_it_does(nothing_leaks, backend):
    if backend == "vfork" or not aiochild.features().close_range:
        pytest.skip("no lanes here")

    def sockets():
        return sum("socket" in link for link in nothing_leaks.new_descriptors().values())

    async with spawn(["cat"], stdin=PIPE):
        before = sockets()
        crowd = [await spawn(["cat"], stdin=PIPE, stdout=PIPE) for _ in range(8)]
        during = sockets()
        for child in crowd:
            assert (await child.collect(input=str(child.pid))).stdout == b"%d" % child.pid
            await child.aclose()
        assert (during, sockets()) == (before + 16, before)


async def test_a_lock_that_the_host_lets_go_during_a_spawn_is_free(tmp_path):
    await run(["true"])
    busy = 0
    for _ in range(20):
        async with anyio.create_task_group() as group:
            with open(tmp_path / "lock", "w") as file:
                fcntl.flock(file, fcntl.LOCK_EX)
                group.start_soon(run, ["true"])
                await anyio.lowlevel.checkpoint()
            with open(tmp_path / "lock") as file:
                try:
                    fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
                except BlockingIOError:
                    busy += 1
    assert busy < 10  # A spawn waits only so long for a child that gets no CPU.
