"""What a line of a shell session costs, and what an idle session does.

    python -m tests.benchmarks --only session

The ways to run a command take turns call by call, so that all meet the same machine.
"""

import asyncio
import os
import statistics
import tempfile
import time
from functools import partial

import aiochild
from aiochild import Limits, Sandbox, ShellSession
from tests.support.processes import children_of

BASH = ["bash", "-c", "true"]


async def median_seconds(ways, count):
    taken = {name: [] for name in ways}
    for _ in range(count):
        for name, way in ways.items():
            began = time.perf_counter()
            await way()
            taken[name].append(time.perf_counter() - began)
    return {name: statistics.median(times) for name, times in taken.items()}


async def one_line(rounds, options):
    async with ShellSession(**options) as session:
        ways = {
            "line": partial(session.run, "true"),
            "alike": partial(aiochild.run, BASH, **options),
            "bare": partial(aiochild.run, BASH),
        }
        found = await median_seconds(ways, 100 * rounds)
    return (
        "A session's `true`, with a sandbox and limits",
        f"{found['line'] * 1e3:.2f} ms",
        f"`run` of bash with the same {found['alike'] * 1e3:.2f} ms, "
        f"with neither {found['bare'] * 1e3:.2f} ms",
        f"{found['alike'] / found['line']:.2f} and {found['bare'] / found['line']:.2f} of the rate",
    )


async def many_lines(rounds, options):
    lines = 2000 * rounds
    async with ShellSession(**options) as old, ShellSession(**options) as fresh:
        for number in range(lines):
            await old.run(f"count={number}")
        ways = {"old": partial(old.run, "true"), "fresh": partial(fresh.run, "true")}
        found = await median_seconds(ways, 40 * rounds)
    return (
        f"... after {lines:,} lines",
        f"{found['old'] * 1e3:.2f} ms",
        f"a fresh session {found['fresh'] * 1e3:.2f} ms",
        f"{found['old'] / found['fresh']:.2f} times the cost",
    )


def family(pid):
    return [pid, *(each for child in children_of(pid) for each in family(child))]


async def idle(rounds, options):
    async with ShellSession(**options) as session:
        await session.start("sleep 600")
        await asyncio.sleep(2)
        clocks = [~pid << 3 | 2 for pid in family(os.getpid())]
        before = sum(map(time.clock_gettime, clocks))
        await asyncio.sleep(2 * rounds)
        share = (sum(map(time.clock_gettime, clocks)) - before) / (2 * rounds)
    return "An idle session with a sleeping job, and its host", f"{share:.3%} of a CPU", "", ""


def rows(rounds):
    with tempfile.TemporaryDirectory() as work:
        options = {"cwd": work, "sandbox": Sandbox([work]), "limits": Limits(1 << 30, 256)}
        for measure in (one_line, many_lines, idle):
            yield asyncio.run(measure(rounds, options))
