"""What only asyncio has, and context managers as pytest-asyncio fixtures."""

import asyncio
import signal
import threading

import pytest
import pytest_asyncio

import aiochild
from aiochild import PIPE, run, shell, spawn
from tests.support import on_time
from tests.support.leaks import threads

pytestmark = [pytest.mark.asyncio, pytest.mark.usefixtures("backend")]


async def test_asyncios_timeouts():
    with on_time():
        with pytest.raises(TimeoutError):
            async with asyncio.timeout(0.05):
                await run(["sleep", "60"])
        with pytest.raises(TimeoutError):
            await asyncio.wait_for(run(["sleep", "60"]), 0.05)
    assert asyncio.current_task().cancelling() == 0


async def test_further_cancellations_do_not_shorten_the_grace():
    ready = asyncio.Event()
    command = shell("trap '' TERM; echo; sleep 60", grace=0.3)
    task = asyncio.create_task(run(command, on_stdout=lambda line: ready.set()))
    await ready.wait()
    with on_time(0.3):
        while task.cancel():
            await asyncio.sleep(0.01)
    assert task.cancelled()


@pytest.mark.skipif(not hasattr(asyncio, "eager_task_factory"), reason="needs Python 3.12")
async def test_eager_tasks():
    asyncio.get_running_loop().set_task_factory(asyncio.eager_task_factory)
    lines = []
    async with asyncio.TaskGroup() as group:
        fed = group.create_task(run(["cat"], input=["a\n"], on_stdout=lines.append))
        group.create_task(run(["sleep", "60"])).cancel()
    async with aiochild.run_many([["true"], "bad"], ordered=True) as jobs:
        assert [job.error is None async for job in jobs] == [True, False]
    assert (fed.result().stdout, lines) == (b"a\n", [b"a"])


async def test_spawn_is_a_coroutine():
    async with await asyncio.create_task(spawn(["true"])) as child:
        assert await child.wait() == 0


async def test_no_task_handler_or_thread_serves_a_child(backend):
    before = asyncio.all_tasks(), signal.getsignal(signal.SIGCHLD)
    native, pythons = threads(), set(threading.enumerate())
    running = asyncio.create_task(run(["sleep", "60"], timeout=60))
    await asyncio.sleep(0.02)
    tasks = asyncio.all_tasks() - {running}
    assert (tasks, signal.getsignal(signal.SIGCHLD)) == before
    assert set(threading.enumerate()) <= pythons  # An earlier test's idle worker may have ended.
    assert len(threads() - native) == (backend == "vfork")
    running.cancel()
    await asyncio.wait([running])


@pytest_asyncio.fixture
async def child(backend):
    async with spawn(["cat"], stdin=PIPE, stdout=PIPE) as child:
        yield child


@pytest_asyncio.fixture
async def jobs(backend):
    async with aiochild.run_many([["echo"], ["sleep", "60"]], limit=2) as jobs:
        yield jobs


@pytest_asyncio.fixture
async def service(backend):
    async with aiochild.supervise(["sleep", "60"]) as service:
        yield service


async def test_context_managers_work_as_fixtures(child, jobs, service):
    await child.stdin.send(b"x")
    await service.restart()
    assert await child.stdout.receive() == b"x"
    assert (await anext(jobs)).result.stdout == b"\n"
