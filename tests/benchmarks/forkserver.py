"""Processes a second: `ForkServer` beside `multiprocessing`'s three start methods.

    python -m tests.benchmarks.forkserver [--totals 32 128] [--widths 4] [--repeats 3] [--lambda]

Each process calls `int()` and exits. Every figure comes from a new interpreter that has no
main module for `multiprocessing` to import again, and has imported only what its contender
needs. Servers are warm before the clock starts. Contenders take turns, and the median counts.

`int` is pickled by name, which is all that `multiprocessing`'s servers can take. The extra
contender "lambda" is `ForkServer` with a function that is copied, so its server has loaded
cloudpickle.
"""

import argparse
import statistics
import subprocess
import sys

TOTALS = (32, 128, 512, 2048)
WIDTHS = (1, 4)

_AIOCHILD = """
import asyncio, sys, time, aiochild

async def main(total, width):
    function = (lambda: int()) if sys.argv[1] == "lambda" else int

    async def work(server, jobs):
        for _ in jobs:
            await server.call(function)

    async with aiochild.ForkServer() as server:
        for count in (width, total):  # The first round warms up.
            jobs, began = iter(range(count)), time.perf_counter()
            await asyncio.gather(*(work(server, jobs) for _ in range(width)))
        print(total / (time.perf_counter() - began))

asyncio.run(main(int(sys.argv[2]), int(sys.argv[3])))
"""

_MULTIPROCESSING = """
import multiprocessing, multiprocessing.connection, sys, time

context = multiprocessing.get_context(sys.argv[1])
total, width = int(sys.argv[2]), int(sys.argv[3])
for count in (width, total):  # The first round warms up.
    running, began = {}, time.perf_counter()
    while count or running:
        while count and len(running) < width:
            process = context.Process(target=int)
            process.start()
            running[process.sentinel] = process
            count -= 1
        for sentinel in multiprocessing.connection.wait(running):
            process = running.pop(sentinel)
            process.join()
            assert process.exitcode == 0
            process.close()
print(total / (time.perf_counter() - began))
"""

CONTENDERS = {
    "aiochild": _AIOCHILD,
    "lambda": _AIOCHILD,
    "fork": _MULTIPROCESSING,
    "forkserver": _MULTIPROCESSING,
    "spawn": _MULTIPROCESSING,
}
USUAL = ("aiochild", "fork", "forkserver", "spawn")


def rate(contender, total, width):
    argv = [sys.executable, "-c", CONTENDERS[contender], contender, str(total), str(width)]
    return float(subprocess.run(argv, check=True, stdout=subprocess.PIPE).stdout)


def measure(totals=TOTALS, widths=WIDTHS, repeats=3, contenders=USUAL):
    """One dict a row: `total`, `width`, and each contender's processes a second."""
    rows = []
    for width in widths:
        for total in totals:
            rates = {name: [] for name in contenders}
            for repeat in range(repeats):
                for name in contenders:
                    if name != "spawn" or not repeat:  # It takes most of the time as it is.
                        rates[name].append(rate(name, total, width))
            medians = {name: statistics.median(found) for name, found in rates.items()}
            rows.append({"total": total, "width": width, **medians})
    return rows


def table(rows):
    """The rows as Markdown."""
    names = [name for name in CONTENDERS if name in rows[0]]
    lines = [["processes", "at a time", *names, "aiochild / forkserver"]]
    lines.append(["---:"] * len(lines[0]))
    for row in rows:
        rates = [f"{row[name]:,.0f}" for name in names]
        ratio = row["aiochild"] / row["forkserver"]
        lines.append([f"{row['total']:,}", str(row["width"]), *rates, f"{ratio:.2f}"])
    return "\n".join(f"| {' | '.join(line)} |" for line in lines)


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--totals", type=int, nargs="+", default=TOTALS)
    parser.add_argument("--widths", type=int, nargs="+", default=WIDTHS)
    parser.add_argument("--repeats", type=int, default=3)
    parser.add_argument("--no-spawn", action="store_true", help="leave out the slowest method")
    parser.add_argument("--lambda", action="store_true", dest="copied", help="add that contender")
    options = parser.parse_args()
    contenders = [name for name in USUAL if not (options.no_spawn and name == "spawn")]
    contenders += ["lambda"] if options.copied else []
    print(table(measure(options.totals, options.widths, options.repeats, contenders)))


if __name__ == "__main__":
    main()
