"""The keeper rests while its tree is idle, and loses no time when the tree wakes."""

import os

import anyio
import pytest

from aiochild import PIPE, Limits, shell, spawn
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
    limits = Limits(memory=128 << 20, processes=4)
    async with spawn(argv, stdin=PIPE, stdout=PIPE, limits=limits) as child:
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
