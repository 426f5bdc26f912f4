"""A pool's own methods, called from each of its callbacks in seeded orders."""

import os
import random
import time

import anyio
import pytest

from aiochild import ChildFailed, ChildTimeout
from tests.forkserver.support import attempt
from tests.support import SLOWDOWN, eventually, on_each_loop

pytestmark = on_each_loop

CALLS = 6


async def use(pool, chance):
    """One use of the pool, which must give its right outcome."""
    number = chance.randrange(100)
    match chance.choice(["call", "timed call", "map", "crash", "timeout", "cancel"]):
        case "call":
            assert await pool.call(abs, -number) == number
        case "timed call":
            assert await pool.call(abs, -number, timeout=60) == number
        case "map":
            async with pool.map(abs, [-number, 1]) as calls:
                assert [each.value async for each in calls] == [number, 1]
        case "crash":
            assert type(await attempt(pool.call(os._exit, 3))) is ChildFailed
        case "timeout":
            assert type(await attempt(pool.call(time.sleep, 600, timeout=0))) is ChildTimeout
        case "cancel":
            with anyio.move_on_after(0.002):
                await pool.call(time.sleep, 600)


@pytest.mark.parametrize("seed", range(2))
async def test_no_callback_deadlocks_or_loses_output(server, loop_name, seed):
    chance, heard = random.Random(f"{loop_name} {seed}"), []

    async def on_output(chunk):
        await use(pool, chance)
        heard.extend(chunk)

    async def items():
        for number in range(CALLS):
            await use(pool, chance)
            yield bytes([number])

    def say(data):
        return os.write(1 + data[0] % 2, data)

    options = {"stdout": on_output, "stderr": on_output, "max_calls": [2, None][seed]}
    with anyio.fail_after(60 * SLOWDOWN):
        async with server.pool(chance.choice([1, 2]), **options) as pool:
            async with pool.map(say, items()) as calls:
                async for each in calls:
                    assert (each.value, each.error) == (1, None)
                    await use(pool, chance)
            await eventually(lambda: len(heard) == CALLS)
    assert sorted(heard) == list(range(CALLS))
