"""Many spawns at once, and what the rest of the host sees meanwhile."""

import anyio
import pytest

import aiochild
from aiochild import PIPE, run, spawn
from tests.support import in_host, on_each_loop
from tests.support.processes import children

pytestmark = on_each_loop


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


@pytest.mark.parametrize("backend", ["clone3", "clone"], indirect=True)
async def test_a_crowds_lanes_go_when_it_does(nothing_leaks, backend):
    if not aiochild.features().close_range:
        pytest.skip("no lanes here")

    def sockets():
        return sum("socket" in link for link in nothing_leaks.new_descriptors().values())

    # A tied child gets the watchdog after a second, which would count as one of the crowd.
    cat = aiochild.Command(["cat"], die_with_parent=False)
    async with spawn(cat, stdin=PIPE):
        before = sockets()
        crowd = [await spawn(cat, stdin=PIPE, stdout=PIPE) for _ in range(8)]
        during = sockets()
        for child in crowd:
            assert (await child.collect(input=str(child.pid))).stdout == b"%d" % child.pid
            await child.aclose()
        assert (during, sockets()) == (before + 16, before)


def test_a_lock_that_the_host_lets_go_during_a_spawn_is_free(tmp_path):
    """On one CPU, with us first in line, the child runs only if the spawn waits for it."""
    code = f"""
        import fcntl
        os.sched_setaffinity(0, [min(os.sched_getaffinity(0))])
        os.sched_setscheduler(0, os.SCHED_BATCH, os.sched_param(0))
        async def is_busy():
            with open({str(tmp_path / "lock")!r}, "w") as file:
                fcntl.flock(file, fcntl.LOCK_EX)
                running = asyncio.create_task(run(["true"]))
                await asyncio.sleep(0)
            with open(file.name) as again:
                try: fcntl.flock(again, fcntl.LOCK_EX | fcntl.LOCK_NB)
                except BlockingIOError: return True
                finally: await running
            return False
        async def main():
            await run(["true"])
            print(sum([await is_busy() for _ in range(40)]))
        go(main)
    """
    assert int(in_host(code)) <= 8  # A spawn waits only so long for a child that gets no CPU.
