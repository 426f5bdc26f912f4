"""Small Python programs a second: `server.run` beside a new interpreter for each.

    python -m tests.benchmarks.warm_programs [ROUNDS]

Both run the same script, two at a time, and the server is warm before the clock starts.
Contenders take turns, and the median counts.
"""

import asyncio
import statistics
import sys
import tempfile
import time
from pathlib import Path

import aiochild

WIDTH, SECONDS = 2, 1.0
PROGRAM = "a, b = map(int, input().split())\nprint(a + b)\n"


async def cold(arguments, **options):
    return await aiochild.run([sys.executable, *arguments], **options)


async def rate(run, options, seconds):
    async def caller():
        count = 0
        while time.perf_counter() < began + seconds:
            assert (await run(["add.py"], input=b"3 4", timeout=60, **options)).stdout == b"7\n"
            count += 1
        return count

    began = time.perf_counter()
    counts = await asyncio.gather(*(caller() for _ in range(WIDTH)))
    return sum(counts) / (time.perf_counter() - began)


async def compare(options, rounds):
    """The rates of the fork server and of new interpreters."""
    async with aiochild.ForkServer() as server:
        taken = {server.run: [], cold: []}
        for seconds in (0.1, *[SECONDS] * rounds):  # The first round warms up.
            for run, rates in taken.items():
                rates.append(await rate(run, options, seconds))
    return [statistics.median(rates[1:]) for rates in taken.values()]


def rows(rounds):
    with tempfile.TemporaryDirectory() as work:
        Path(work, "add.py").write_text(PROGRAM)
        cases = {"A small Python program through `server.run`": {"cwd": work}}
        if aiochild.features().sandbox:
            cases[f"The same with a sandbox ({aiochild.features().isolation}) and limits"] = {
                "cwd": work,
                "sandbox": aiochild.Sandbox(write=[work]),
                "limits": aiochild.Limits(memory=256 << 20, processes=8, cpu_time=10),
            }
        for name, options in cases.items():
            warm, new = asyncio.run(compare(options, rounds))
            yield (
                name,
                f"{warm:,.0f}/s",
                f"a new interpreter {new:,.0f}/s",
                f"{warm / new:.2f} times",
            )


if __name__ == "__main__":
    for row in rows(int(sys.argv[1]) if sys.argv[1:] else 3):
        print(f"| {' | '.join(row)} |", flush=True)
