"""Output is freed when its holder is, with no help from the collector, which the tests turn off."""

import io
import tracemalloc

import anyio
import pytest

from aiochild import DEVNULL, PIPE, run, run_many, shell, spawn, supervise, when_output
from tests.support import on_each_loop

pytestmark = on_each_loop

SIZE = 1_000_000
BULK = f"head -c {SIZE} /dev/zero"


@pytest.fixture
def outputs_held():
    tracemalloc.start()
    yield lambda: tracemalloc.get_traced_memory()[0] // SIZE
    tracemalloc.stop()


async def test_a_service_forgets_its_earlier_children(outputs_held):
    command = shell(f"{BULK}; echo up >&2; exec sleep 60")
    async with supervise(command, stdout=PIPE, stderr=DEVNULL, ready=when_output("up")) as service:
        for _ in range(5):
            await service.restart()
        assert outputs_held() <= 3


async def test_a_job_that_failed_is_freed(outputs_held):
    async with run_many([shell(f"{BULK}; exit 1")] * 4, limit=1) as jobs:
        assert [job.result.returncode async for job in jobs] == [1] * 4
        assert outputs_held() <= 1


async def test_a_target_is_freed(outputs_held):
    await run(shell(BULK), stdout=io.BytesIO())
    await anyio.wait_all_tasks_blocked()
    assert outputs_held() == 0


async def test_what_expect_has_searched_in_vain_is_freed(outputs_held):
    async with spawn(shell(BULK), stdout=PIPE) as child:
        with pytest.raises(anyio.IncompleteRead):
            await child.stdout.expect("never")
    del child
    assert outputs_held() == 0
