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
HOST = """
    from tests.limits.support import is_resting
    from tests.support import seccomp
    from tests.support.processes import stat, wait_until
    if {in_container}:
        seccomp.like_docker()
    async def main():
        limits = aiochild.Limits(memory=256 << 20, processes=4)
        async with spawn({argv!r}, stdin=PIPE, stdout=PIPE, limits=limits) as child:
            assert wait_until(lambda: is_resting(stat(child.pid)[1]))
            await child.stdin.send(b"\\n")
            result = await child.collect(check=False)
            print(result.stopped_by, result.stdout)
    go(main)
"""


@pytest.mark.parametrize("in_container", [False, True], ids=["with perf", "without"])
@pytest.mark.parametrize("waking", WAKINGS)
def test_a_tree_that_wakes_is_stopped_in_time(waking, in_container):
    argv, limit = WAKINGS[waking]
    code = HOST.format(argv=list(argv), in_container=in_container)
    with on_time():
        assert in_host(code) == f"{limit} b''\n"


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
