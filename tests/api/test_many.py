"""`run_many`."""

import gc
import itertools
import tracemalloc

import anyio
import pytest

import aiochild
from aiochild import run_many, shell
from tests.support import SLOWDOWN, on_each_loop, on_time

pytestmark = on_each_loop


async def everything(commands, **options):
    async with run_many(commands, **options) as jobs:
        return [job async for job in jobs]


async def test_every_job_comes_back_once():
    async def commands():
        for number in range(20):
            yield ["echo", str(number)]

    jobs = await everything(commands(), text=True)
    assert sorted((job.index, int(job.result.stdout)) for job in jobs) == [
        (n, n) for n in range(20)
    ]
    assert await everything([]) == []


async def test_jobs_come_as_they_finish_or_in_order(tmp_path):
    slow = shell("while [ ! -e go ]; do sleep 0.01; done", cwd=tmp_path)
    async with run_many([slow, ["true"]], limit=2) as jobs:
        assert (await anext(jobs)).index == 1
        (tmp_path / "go").touch()
        assert (await anext(jobs)).command == slow
    jobs = await everything([["sleep", "0.05"], ["true"], ["true"]], limit=3, ordered=True)
    assert [job.index for job in jobs] == [0, 1, 2]


async def test_the_limit_holds_and_all_append_to_one_file(tmp_path):
    log = tmp_path / "log"
    log.write_text("9\n" * 99)
    await everything([shell("echo 1; sleep 0.03; echo -1")] * 9, limit=3, stdout=log)
    steps = list(map(int, log.read_text().split()))
    assert len(steps) == 18 and max(itertools.accumulate(steps)) <= 3


async def test_a_failure_disturbs_no_other_job():
    def picky(line):
        raise KeyError(line)

    commands = [["false"], ["/no/such"], ["sleep", "60"], "a string", ["echo"], ["true"]]
    jobs = await everything(
        commands, ordered=True, limit=6, timeout=0.5 * SLOWDOWN, on_stdout=picky
    )
    kinds = [aiochild.ChildFailed, FileNotFoundError, aiochild.ChildTimeout, TypeError, KeyError]
    assert [type(job.error) for job in jobs] == [*kinds, type(None)]
    assert [job.result is None for job in jobs] == [False, True, False, True, False, False]


async def test_commands_are_read_lazily_and_leaving_stops_the_rest():
    pulled = itertools.count()
    commands = (["sleep", "60"] if n == 1 else ["true"] for n in pulled)
    with on_time():
        async with run_many(commands, limit=2) as jobs:
            await anext(jobs)
            await anyio.sleep(0.05)
    assert next(pulled) <= 6
    with pytest.raises(RuntimeError, match="inside the block"):
        await anext(jobs)


async def test_an_error_of_the_iterable_comes_after_the_jobs_before_it():
    def commands():
        yield ["true"]
        raise KeyError("source")

    async with run_many(commands()) as jobs:
        assert (await anext(jobs)).result.ok
        with pytest.raises(KeyError, match="source"):
            await anext(jobs)


async def test_memory_does_not_grow_with_the_number_of_jobs():
    sizes = []
    tracemalloc.start()
    try:
        async with run_many((["true"] for _ in range(450)), limit=4, ordered=True) as jobs:
            async for job in jobs:
                if job.index in (100, 400):
                    gc.collect()
                    sizes.append(tracemalloc.get_traced_memory()[0])
    finally:
        tracemalloc.stop()
    assert sizes[1] - sizes[0] < 150_000


async def test_bad_arguments_are_refused_at_once():
    for kind, commands, options in [
        (ValueError, [], {"limit": 0}),
        (TypeError, "ls", {}),
        (TypeError, [], {"timeuot": 1}),
        (ValueError, [], {"input": iter([])}),
    ]:
        with pytest.raises(kind):
            run_many(commands, **options)


async def test_a_generator_may_reuse_its_list():
    def commands():
        argv = ["echo", ""]
        for argv[1] in "abcd":
            yield argv

    async with run_many(commands(), limit=4, ordered=True) as jobs:
        assert b"".join([job.result.stdout async for job in jobs]) == b"a\nb\nc\nd\n"
