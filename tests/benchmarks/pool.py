"""Calls a second through reused workers: `Pool` beside three other pools, under asyncio.

    python -m tests.benchmarks.pool [ROUNDS]

Each has 2 workers and 4 callers, and a function that does nothing. Every figure comes from a
new interpreter, whose workers are warm before the clock starts. Contenders take turns, and the
median counts. The peers cannot take a lambda.
"""

import asyncio
import importlib.util
import json
import resource
import statistics
import subprocess
import sys
import time
from contextlib import asynccontextmanager
from functools import partial
from pathlib import Path

WORKERS, CALLERS, SECONDS, ITEMS = 2, 4, 1.0, 1_000_000
ROOT = Path(__file__).parents[2]


@asynccontextmanager
async def ours(**options):
    import aiochild

    async with aiochild.ForkServer() as server, server.pool(WORKERS) as pool:
        yield partial(pool.call, **options)


@asynccontextmanager
async def executor():
    from concurrent.futures import ProcessPoolExecutor

    with ProcessPoolExecutor(WORKERS) as pool:
        yield partial(asyncio.get_running_loop().run_in_executor, pool)


@asynccontextmanager
async def to_process():
    import anyio.to_process

    yield partial(anyio.to_process.run_sync, limiter=anyio.CapacityLimiter(WORKERS))


@asynccontextmanager
async def pebble_pool():
    import pebble

    with pebble.ProcessPool(WORKERS) as pool:
        yield lambda function, *args: asyncio.wrap_future(pool.schedule(function, args))


def negate(number):
    return -number


def closure(offset=0):
    return lambda number: offset - number


PEERS = {"ProcessPoolExecutor": executor, "anyio.to_process": to_process, "pebble": pebble_pool}
CASES = {
    "plain": (ours, negate),
    "lambda": (ours, lambda number: -number),
    "closure": (ours, closure()),
    "timeout": (partial(ours, timeout=60), negate),
    **{name: (opener, negate) for name, opener in PEERS.items()},
}


async def rate(opener, function):
    async def caller(until):
        count = 0
        while time.perf_counter() < until:
            assert await call(function, count) == -count
            count += 1
        return count

    async with opener() as call:
        await asyncio.gather(*(call(function, 0) for _ in range(CALLERS)))
        for seconds in (0.2, SECONDS):  # The first round warms up.
            began = time.perf_counter()
            counts = await asyncio.gather(*(caller(began + seconds) for _ in range(CALLERS)))
        return sum(counts) / (time.perf_counter() - began)


async def long_map():
    """Items a second, and the KiB by which the peak memory grew after the first hundredth."""
    import aiochild

    async with aiochild.ForkServer() as server, server.pool(WORKERS) as pool:
        began = time.perf_counter()
        async with pool.map(negate, (number for number in range(ITEMS))) as calls:
            async for each in calls:
                assert each.value == -each.index
                if each.index == ITEMS // 100:
                    early = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss
        growth = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss - early
        return ITEMS / (time.perf_counter() - began), growth


def once(name):
    code = f"from tests.benchmarks import pool; pool.report({name!r})"
    done = subprocess.run(
        [sys.executable, "-c", code], cwd=ROOT, stdout=subprocess.PIPE, check=True
    )
    return json.loads(done.stdout)


def report(name):
    print(json.dumps(asyncio.run(long_map() if name == "map" else rate(*CASES[name]))))


def rows(rounds):
    names = [name for name in CASES if name != "pebble" or importlib.util.find_spec(name)]
    taken = {name: [] for name in names}
    for turn in range(rounds):
        for name in names[:: -1 if turn % 2 else 1]:
            taken[name].append(once(name))
    found = {name: statistics.median(rates) for name, rates in taken.items()}
    peers = {name: found[name] for name in PEERS if name in found}
    yield (
        f"Calls to a pool, {WORKERS} workers and {CALLERS} callers",
        f"{found['plain']:,.0f}/s",
        ", ".join(f"{name} {rate:,.0f}/s" for name, rate in peers.items()),
        f"{found['plain'] / max(peers.values()):.2f} times the best",
    )
    for name in ("lambda", "closure", "timeout"):
        ratio = f"{found[name] / found['plain']:.2f} of the above"
        yield f"The same with a {name}", f"{found[name]:,.0f}/s", "", ratio
    speed, growth = once("map")
    yield f"`map` over {ITEMS:,} items", f"{speed:,.0f}/s", "", f"memory grew by {growth:,} KiB"


if __name__ == "__main__":
    for row in rows(int(sys.argv[1]) if sys.argv[1:] else 3):
        print(f"| {' | '.join(row)} |", flush=True)
