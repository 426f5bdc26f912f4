"""However and whenever a call is cancelled, nothing is left."""

import asyncio
import io
import itertools
import os
import threading
import time
import types

import anyio
import pytest

import aiochild
from aiochild import PIPE, run, shell, spawn
from tests.support import eventually, on_each_loop_and_backend, on_time
from tests.support.leaks import descriptors
from tests.support.processes import children

pytestmark = on_each_loop_and_backend


async def use_run():
    await run(["cat"], input=[b"a\n"], on_stdout=lambda line: anyio.sleep(0), timeout=60)


async def use_tree():
    await run(shell("sleep 60 &"), contain="tree", linger=0.01)


async def use_user():
    await run(["true"], user=os.getuid())


async def use_spawn():
    async with spawn(["cat"], stdin=PIPE, stdout=PIPE) as child:
        await child.stdin.send(b"a\n")
        await child.stdout.receive_until(b"\n")
        await child.collect()
        await child.stop()


async def use_a_failing_spawn():
    with pytest.raises(FileNotFoundError):
        await spawn(["/no/such"], stdout=PIPE)


async def use_a_failing_block():
    with pytest.raises(KeyError):
        async with spawn(["sleep", "60"], pty=True):
            raise KeyError


async def use_pipeline():
    await aiochild.pipeline(["echo"], ["cat"], ["cat"])


async def use_many():
    async with aiochild.run_many([["true"], ["sleep", "60"], ["sleep", "60"]], limit=2) as jobs:
        await anext(jobs)


async def use_supervise():
    async with aiochild.supervise(["sleep", "60"], ready=lambda child: True) as service:
        await service.restart()


async def use_targets():
    await run(["cat"], stdin=io.BytesIO(b"a"), stdout=[PIPE, lambda chunk: anyio.sleep(0)])


async def use_expect():
    async with spawn(["echo", "a"], stdout=[PIPE, io.StringIO()]) as child:
        await child.stdout.expect("a", timeout=60)


async def use_stream():
    async with aiochild.stream(["cat"], input=["a"], on_start=lambda child: child.wait()) as output:
        async for _ in output:
            pass


async def use_a_service_with_output():
    options = {"ready": aiochild.when_output("a"), "on_stdout": len, "on_exit": repr}
    async with aiochild.supervise(shell("echo a; exec sleep 60"), **options):
        pass


USES = [use for name, use in list(globals().items()) if name.startswith("use_")]


@types.coroutine
def at_each_await(coroutine, hook):
    """Runs `coroutine`, and calls `hook` each time just before it is suspended."""
    step, value = coroutine.send, None
    while True:
        try:
            request = step(value)
        except StopIteration:
            return
        hook()
        try:
            step, value = coroutine.send, (yield request)
        except BaseException as error:
            step, value = coroutine.throw, error


async def sweep(use, attempt):
    """Cancels at the first await, then the second, and so on until `use` gets to its end."""
    await use()
    before = descriptors()
    for point in itertools.count():
        reached = await attempt(point)
        for thread in threading.enumerate():
            if thread.name == "aiochild":  # A cancelled look-up ends by itself, with its files.
                thread.join(10)
        assert (children(), descriptors()) == ([], before), f"at await {point}"
        if reached <= point:
            break
    assert point > 0


@pytest.mark.parametrize("use", USES)
async def test_a_cancel_scope_at_every_await(use):
    async def attempt(point):
        count = itertools.count()
        with anyio.CancelScope() as scope:
            await at_each_await(use(), lambda: next(count) == point and scope.cancel())
        return next(count)

    await sweep(use, attempt)


@pytest.mark.parametrize("loop_name", ["asyncio", "uvloop"], indirect=True)
@pytest.mark.parametrize("again", [0, 3], ids=["once", "repeatedly"])
@pytest.mark.parametrize("use", USES)
async def test_task_cancel_at_every_await(use, again):
    async def attempt(point):
        count = itertools.count()

        async def body():
            await at_each_await(use(), lambda: 0 <= next(count) - point <= again and task.cancel())

        task = asyncio.create_task(body())
        await asyncio.wait([task])
        reached = next(count)
        assert task.cancelled() == (reached > point)
        return reached

    await sweep(use, attempt)


async def test_a_cancellation_honours_the_grace_without_spinning():
    turns = itertools.count()

    async def body():
        async with spawn(shell("trap '' TERM; echo; sleep 60"), stdout=PIPE, grace=0.3) as child:
            found.append(child)
            await child.stdout.receive()
            scope.cancel()
            await child.wait()

    found = []
    with on_time(0.3), anyio.CancelScope() as scope:
        await at_each_await(body(), lambda: next(turns))
    assert scope.cancelled_caught and found[0].returncode == -9
    assert next(turns) < 20


async def test_nothing_starts_in_a_scope_that_is_already_cancelled(tmp_path):
    with anyio.CancelScope() as scope:
        scope.cancel()
        await run(["true"], stdout=tmp_path / "opened")
    assert scope.cancelled_caught and not (tmp_path / "opened").exists()


async def test_an_async_generator_that_is_closed_stops_its_child_politely():
    async def source():
        async with spawn(["sleep", "60"]) as child:
            yield child

    generator = source()
    child = await anext(generator)
    await generator.aclose()
    assert child.returncode == -15


@pytest.mark.parametrize("loop_name", ["asyncio", "uvloop"], indirect=True)
@pytest.mark.parametrize("interruption", [GeneratorExit, KeyboardInterrupt])
async def test_an_interruption_of_the_clean_up_skips_to_sigkill(interruption):
    child = await spawn(shell("trap '' TERM; echo; sleep 60"), stdout=PIPE, grace=60)
    await child.stdout.receive()
    leaving = child.__aexit__(KeyError, KeyError(), None)
    leaving.send(None)
    with pytest.raises(interruption):
        leaving.throw(interruption)
    began = time.monotonic()
    assert await child.wait() == -9 and time.monotonic() - began < 30
    await child.aclose()


@pytest.mark.parametrize("loop_name", ["asyncio", "uvloop"], indirect=True)
async def test_a_coroutine_that_is_closed_leaves_nothing():
    await run(["true"])  # so that the next spawn need not wait for its turn
    running = run(["sleep", "60"], timeout=60)
    running.send(None)
    assert children()
    running.close()
    await eventually(lambda: not children())
