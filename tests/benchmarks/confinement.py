"""What limits cost, and how closely they hold.

    python -m tests.benchmarks --only confinement

The ways to run a command take turns call by call, so that all meet the same machine.
"""

import asyncio
import contextlib
import json
import shutil
import statistics
import subprocess
import sys
import time
from pathlib import Path

import aiochild
from aiochild import PIPE, Limits
from tests.support.processes import stat

ROOT = Path(__file__).parents[2]
MIB = 2**20
TRUE = ["/bin/true"]
ALLOCATOR = "data = [b'x' * 2**20 for _ in range(2048)]"
SLEEP_FIRST = "import time; time.sleep(0.3)\n"
STORM = "import os, time\nfor _ in range(10): os.fork()\ntime.sleep(60)"  # 1,024 at most
# Reads its keeper's CPU time over two seconds.
WATCHED = """
import os, sys, time
def keeper():
    return time.clock_gettime(~os.getppid() << 3 | 2)
for _ in range(int(sys.argv[1]) - 1):
    os.posix_spawn("/bin/sleep", ["sleep", "60"], {})
time.sleep(1)
before, began = keeper(), time.monotonic()
while time.monotonic() < began + 2:
    pass
print((keeper() - before) / (time.monotonic() - began))
"""


def python(code, *args):
    return [sys.executable, "-S", "-c", code, *args]


def works(argv):
    return shutil.which(argv[0]) and not subprocess.run(argv, stderr=subprocess.DEVNULL).returncode


async def median_times(commands, count):
    taken = {name: [] for name in commands}
    for _ in range(count):
        for name, command in commands.items():
            began = time.perf_counter()
            await aiochild.run(command, timeout=30)
            taken[name].append(time.perf_counter() - began)
    return {name: statistics.median(times) * 1e6 for name, times in taken.items()}


def limits_cost(rounds):
    commands = {
        "tree": aiochild.Command(TRUE, contain="tree"),
        "limits": aiochild.Command(TRUE, limits=Limits(256 * MIB, 32)),
        "cpu": aiochild.Command(TRUE, limits=Limits(256 * MIB, 32, 10)),
    }
    found = asyncio.run(median_times(commands, 200 * rounds))
    for name, work in (("limits", "One at a time, with `limits`"), ("cpu", "... and `cpu_time`")):
        share = found["tree"] / found[name]
        yield work, f"{found[name]:,.0f} µs", "", f'{share:.2f}x `contain="tree"`'


def spread(values, unit):
    return f"{statistics.median(values):,.0f} {unit}", "", f"at most {max(values):,.0f} {unit}"


def overshoot(rounds):
    for work, code in (
        ("Overshoot of `memory=256 MiB` by a fast allocator", ALLOCATOR),
        ("... that was idle before", SLEEP_FIRST + ALLOCATOR),
    ):
        over = []
        for _ in range(4 * rounds):
            result = aiochild.run_sync(python(code), limits=Limits(256 * MIB), check=False)
            assert result.stopped_by == "memory"
            over.append(result.usage.peak_memory / MIB - 256)
        yield work, *spread(over, "MiB")

    apart = ["unshare", "--map-root-user", "--pid", "--fork", "--mount-proc", "--kill-child"]
    if works([*apart, "true"]):
        argv = [*apart, sys.executable, "-m", __name__, str(4 * rounds)]
        over = json.loads(subprocess.check_output(argv, cwd=ROOT))
        yield "Overshoot of `processes=32` by a fork storm", *spread(over, "processes")


def last_pid():
    return int(Path("/proc/loadavg").read_text().split()[-1])


def storm():
    """Needs a PID namespace to itself, where the pids count the forks."""
    keeper = last_pid() + 1
    result = aiochild.run_sync(python(STORM), limits=Limits(processes=32), check=False)
    assert result.stopped_by == "processes"
    return last_pid() - keeper - 32


def keepers_share():
    for count in (1, 100, 1000):
        limits = Limits(2048 * MIB, 2000, 600)
        result = aiochild.run_sync(python(WATCHED, str(count)), limits=limits, linger=0)
        work = f"The keeper's share of a CPU, watching {count:,} (one of them busy)"
        yield work, f"{float(result.stdout):.1%}", "", ""


async def idle_share(count, seconds):
    """The share of a CPU that the keepers of `count` idle children take together."""
    limits = Limits(256 * MIB, 32, 600)
    async with contextlib.AsyncExitStack() as stack:
        clocks = []
        for _ in range(count):
            child = await stack.enter_async_context(
                aiochild.spawn(["cat"], stdin=PIPE, limits=limits)
            )
            clocks.append(~int(stat(child.pid)[1]) << 3 | 2)
        await asyncio.sleep(1)
        before = sum(map(time.clock_gettime, clocks))
        await asyncio.sleep(seconds)
        return (sum(map(time.clock_gettime, clocks)) - before) / seconds


def idle_cost():
    share = asyncio.run(idle_share(50, 5))
    yield "The keepers' share of a CPU, for 50 idle children with `limits`", f"{share:.2%}", "", ""
    code = f"import asyncio, {__name__} as bench, tests.support.seccomp as seccomp\n"
    code += "seccomp.like_docker(); print(asyncio.run(bench.idle_share(50, 5)))"
    share = float(subprocess.check_output([sys.executable, "-c", code], cwd=ROOT))
    yield "... with no perf counters, as in a container", f"{share:.2%}", "", ""


def rows(rounds):
    yield from limits_cost(rounds)
    yield from overshoot(rounds)
    yield from keepers_share()
    yield from idle_cost()


if __name__ == "__main__":
    print(json.dumps([storm() for _ in range(int(sys.argv[1]))]))
