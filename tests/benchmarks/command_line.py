"""Starting up, beside importing asyncio; and `batch`, beside xargs and GNU parallel.

Each figure is the time of a whole program, its start included.
"""

import shutil
import statistics
import subprocess
import sys
import time

AIOCHILD = [sys.executable, "-m", "aiochild"]
STARTS_A_ROUND = 10
JOBS = 3000
WIDTH = "4"


def seconds(programs, rounds, stdin=b""):
    """The median for each. They take turns."""
    taken = {name: [] for name in programs}
    quiet = {"stdout": subprocess.DEVNULL, "stderr": subprocess.DEVNULL}
    for turn in range(rounds):
        for name in list(programs)[:: -1 if turn % 2 else 1]:
            began = time.perf_counter()
            subprocess.run(programs[name], input=stdin, check=True, start_new_session=True, **quiet)
            taken[name].append(time.perf_counter() - began)
    return {name: statistics.median(times) for name, times in taken.items()}


def starting(rounds):
    python = [sys.executable, "-c"]
    programs = {
        "asyncio": [*python, "import asyncio"],
        "`python -c 'import asyncio, aiochild'`": [*python, "import asyncio, aiochild"],
        "... with `aiochild.run` loaded": [*python, "import asyncio; from aiochild import run"],
        "`python -m aiochild run true`": [*AIOCHILD, "run", "true"],
    }
    found = seconds(programs, rounds * STARTS_A_ROUND)
    base = found.pop("asyncio")
    for name, own in found.items():
        peer = f"importing asyncio alone {base * 1e3:.1f} ms"
        yield name, f"{own * 1e3:.1f} ms", peer, f"{base / own:.2f}x its rate"


def batch(rounds):
    programs = {
        "aiochild": [*AIOCHILD, "batch", "-j", WIDTH, "--", "true", "{}"],
        "xargs": ["xargs", "-P", WIDTH, "-n", "1", "true"],
    }
    if shutil.which("parallel"):
        programs["GNU parallel"] = ["parallel", "-j", WIDTH, "true", "{}"]
    found = seconds(programs, 3 * rounds, b"".join(b"%d\n" % n for n in range(JOBS)))
    own = found.pop("aiochild")
    yield (
        f"`aiochild batch -j {WIDTH} -- true {{}}`, {JOBS:,} jobs",
        f"{own:.2f} s",
        ", ".join(f"{name} {taken:.2f} s" for name, taken in found.items()),
        ", ".join(f"{taken / own:.2f}x {name}" for name, taken in found.items()),
    )


def rows(rounds):
    yield from starting(rounds)
    yield from batch(rounds)
