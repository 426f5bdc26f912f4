"""Small Python programs a second: `server.run` beside a new interpreter for each.

    python -m tests.benchmarks.warm_programs [ROUNDS]

Both run the same script, two at a time, and the server is warm before the clock starts.
The server preloads what the script imports. Contenders take turns, and the median counts.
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
MODULES = ("json", "dataclasses")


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


async def compare(options, preload, rounds):
    """The rates of the fork server and of new interpreters."""
    async with aiochild.ForkServer(preload) as server:
        taken = {server.run: [], cold: []}
        for seconds in (0.1, *[SECONDS] * rounds):  # The first round warms up.
            for run, rates in taken.items():
                rates.append(await rate(run, options, seconds))
    return [statistics.median(rates[1:]) for rates in taken.values()]


def rows(rounds):
    with tempfile.TemporaryDirectory() as work:
        cases = [("A small Python program through `server.run`", {}, ())]
        if aiochild.features().sandbox:
            confined = {
                "sandbox": aiochild.Sandbox(write=[work]),
                "limits": aiochild.Limits(memory=256 << 20, processes=8, cpu_time=10),
            }
            isolation = aiochild.features().isolation
            cases.append((f"The same with a sandbox ({isolation}) and limits", confined, ()))
            cases.append((f"The same, importing {' and '.join(MODULES)}", confined, MODULES))
        for name, options, modules in cases:
            imports = "".join(f"import {module}\n" for module in modules)
            Path(work, "add.py").write_text(imports + PROGRAM)
            warm, new = asyncio.run(compare({"cwd": work, **options}, modules, rounds))
            yield (
                name,
                f"{warm:,.0f}/s",
                f"new interpreters {new:,.0f}/s",
                f"{warm / new:.2f} times",
            )


if __name__ == "__main__":
    for row in rows(int(sys.argv[1]) if sys.argv[1:] else 3):
        print(f"| {' | '.join(row)} |", flush=True)
