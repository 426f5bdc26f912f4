"""Takes one measurement in a fresh interpreter, and prints its figures as JSON.

python -m tests.benchmarks.worker '{"job": "spawns", "who": "aiochild", "width": 16}'
"""

import json
import mmap
import os
import resource
import runpy
import sys
import time
from contextlib import suppress
from functools import partial

from tests.benchmarks.contenders import CONTENDERS

MIB = 2**20
TRUE = ["/bin/true"]


def status(field):
    with open("/proc/self/status") as file:
        return next(int(line.split()[1]) for line in file if line.startswith(field))


def percentile(values, share):
    return sorted(values)[min(len(values) - 1, int(len(values) * share))]


async def repeat(who, function, count, width):
    """Seconds for `count` calls, `width` at a time."""
    calls = iter(range(count))

    async def work():
        for _ in calls:
            await function()

    began = time.perf_counter()
    await who.together([work] * width)
    return time.perf_counter() - began


async def spawns(who, width, count=2000, descriptors=0, resident=0, moved=False, **options):
    argv = TRUE
    if moved:
        argv = ["true"]
        options.update(cwd="/usr", env={**os.environ, "PATH": "/usr/bin:/bin"})
    for _ in range(descriptors):
        os.open("/dev/null", os.O_RDONLY)
    size = max(resident * MIB - status("VmRSS") * 1024, 1)
    with mmap.mmap(-1, size, flags=mmap.MAP_PRIVATE) as ballast:
        ballast.madvise(mmap.MADV_NOHUGEPAGE)  # as a heap of small objects mostly is
        for offset in range(0, size, mmap.PAGESIZE):
            ballast[offset] = 1
        job = partial(who.run, argv, 30, **options)
        await repeat(who, job, count // 20, width)
        before = time.process_time()
        seconds = await repeat(who, job, count, width)
        return {"µs": seconds / count * 1e6, "µs CPU": (time.process_time() - before) / count * 1e6}


async def environments(who, turns=40, count=50):
    """In brief turns, since they differ by less than the machine drifts between two processes."""
    options = {
        "plain": {},
        "env": {"env": {f"VARIABLE_{n}": "a value of some length" for n in range(100)}},
        "extra_env": {"extra_env": {"EXTRA": "1"}},
    }
    taken = {name: [] for name in options}
    for turn in range(turns):
        for name in list(options)[:: -1 if turn % 2 else 1]:
            job = partial(who.run, TRUE, 30, **options[name])
            taken[name].append(await repeat(who, job, count, 1) / count * 1e6)
    return {name: percentile(times, 0.5) for name, times in taken.items()}


async def crowd(who, count):
    async def start():
        children.append(await who.start(["/bin/cat"]))

    async def stop():
        await who.stop(children.pop())

    children = []
    await start()
    await stop()
    before = status("VmRSS")
    seconds = await repeat(who, start, count, 16)
    memory, threads = status("VmRSS") - before, status("Threads") - 1
    seconds += await repeat(who, stop, count, 16)
    return {"µs": seconds / count * 1e6, "KiB": memory / count, "threads": threads}


async def capture(who, size=256 * MIB):
    await who.run(TRUE, 30)
    before, began = status("VmRSS"), time.perf_counter()
    output = await who.run(["head", "-c", str(size), "/dev/zero"], 30)
    seconds = time.perf_counter() - began
    assert len(output) == size
    return {"ms": seconds * 1e3, "peak": (status("VmHWM") - before) * 1024 / size}


async def lines(who, count=10**6):
    await who.count_lines(["seq", "1"])
    began = time.perf_counter()
    assert await who.count_lines(["seq", str(count)]) == count
    return {"ms": (time.perf_counter() - began) * 1e3}


async def lateness(who, timeout=0.01, count=200):
    late = []
    for _ in range(count):
        began = time.perf_counter()
        with suppress(TimeoutError):
            await who.run(["sleep", "60"], timeout)
        late.append(time.perf_counter() - began - timeout)
    return {"ms": percentile(late, 0.99) * 1e3}


async def stalls(who, tick=0.001):
    """How late a task wakes, that sleeps a millisecond at a time."""

    async def ticker():
        while not done:
            began = time.perf_counter()
            await who.sleep(tick)
            late.append(time.perf_counter() - began - tick)

    async def work():
        done.append(await repeat(who, partial(who.run, TRUE, 30), 1000, 16))

    late, done = [], []
    await who.run(TRUE, 30)
    await who.together([ticker, work])
    return {"ms": percentile(late, 0.99) * 1e3}


def measure(job, who, reserve=False, backend=None, filtered=False, **settings):
    if filtered:  # By path, since its package would load pytest.
        runpy.run_path("tests/support/seccomp.py")["refuse"]("clone3")
    hard = resource.getrlimit(resource.RLIMIT_NOFILE)[1]
    resource.setrlimit(resource.RLIMIT_NOFILE, (min(hard, 20_000), hard))
    if backend:
        os.environ["AIOCHILD_BACKEND"] = backend
    contender = CONTENDERS[who]()
    if reserve:
        contender.aiochild.reserve_descriptors()
    return contender.go(partial(globals()[job], contender, **settings))


if __name__ == "__main__":
    print(json.dumps(measure(**json.loads(sys.argv[1]))))
