"""The keeper rests while its tree is idle, and loses no time when the tree wakes."""

import os

import anyio
import pytest

from aiochild import PIPE, Limits, shell, spawn
from aiochild._kernel import limits
from tests.limits.support import SLEEPERS, is_resting
from tests.support import in_host, on_time, python
from tests.support.processes import stat, wait_until

# A hog that the keeper has to stop on its way: it ends by itself, well within the keeper's rest.
FILL = "data = [b'x' * (1 << 20) for _ in range(600)]; print('full')"
WAKINGS = {
    "computes": (python(f"input(); {FILL}"), "memory"),
    "forks": (shell('read go; "$@"; :', *python(FILL)).argv, "memory"),
    "crowds": (shell(f"read go; {SLEEPERS}").argv, "processes"),
}


async def wake(waking):
    argv, limit = WAKINGS[waking]
    bounds = Limits(memory=128 << 20, processes=4)
    async with spawn(argv, stdin=PIPE, stdout=PIPE, limits=bounds) as child:
        assert wait_until(lambda: is_resting(stat(child.pid)[1]))
        await child.stdin.send(b"\n")
        result = await child.collect(check=False)
    assert (result.stopped_by, result.stdout) == (limit, b"")


@pytest.mark.parametrize("waking", WAKINGS)
def test_a_tree_that_wakes_is_stopped_in_time(waking):
    with on_time():
        anyio.run(wake, waking)


def test_it_is_stopped_in_time_where_there_are_no_perf_counters():
    code = """
        from tests.limits.test_idle import WAKINGS, wake
        from tests.support.seccomp import like_docker
        like_docker()
        for waking in WAKINGS:
            anyio.run(wake, waking)
    """
    in_host(code)


def test_the_keeper_rests_again_and_keeps_no_alarm_of_the_last_rest():
    async def main():
        async with spawn(["cat"], stdin=PIPE, stdout=PIPE, limits=Limits()) as child:
            keeper, held = stat(child.pid)[1], set()
            for _ in range(3):
                assert wait_until(lambda: is_resting(keeper))
                held.add(len(os.listdir(f"/proc/{keeper}/fd")))
                await child.stdin.send(bytes(32 << 10))
                await child.stdout.receive()
            assert len(held) == 1
            child.kill()

    anyio.run(main)


def test_helpers_are_no_processes_and_do_not_keep_the_keeper_awake(monkeypatch):
    """The child stands in for a program of our own, which is busy and starts the user's."""
    add_to = limits.add_to

    def add_with_a_helper(plan, wanted):
        plan.helper_levels = 1
        add_to(plan, wanted)

    monkeypatch.setattr(limits, "add_to", add_with_a_helper)
    helper = """
        import os, select
        while True:
            if select.select([0], [], [], 0.005)[0] and os.read(0, 1):
                print(os.posix_spawnp("sleep", ["sleep", "60"], {}), flush=True)
    """

    async def main():
        options = {"stdin": PIPE, "stdout": PIPE, "limits": Limits(processes=2)}
        async with spawn(python(helper), **options) as child:
            for _ in range(2):
                await child.stdin.send(b"x")
                await child.stdout.receive()
                assert wait_until(lambda: is_resting(stat(child.pid)[1]))
            await child.stdin.send(b"x")
            return await child.collect(check=False)

    with on_time():
        assert anyio.run(main).stopped_by == "processes"
