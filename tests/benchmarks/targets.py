"""`keep`, lists of targets, `expect` and `run_sync`, beside what one would write instead.

Each measurement has an interpreter of its own: python -m tests.benchmarks.targets NAME ARGUMENT...
"""

import asyncio
import importlib.util
import json
import re
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import aiochild
from aiochild import PIPE
from tests.benchmarks.worker import MIB, TRUE, status

GIB = 2**30
PATTERNS = {"a literal": b"the end 42\n", "a pattern": re.compile(rb"the end (\d+)\n")}
LINES = 5000
# It writes a line only when the last has been taken, so that each is a chunk of its own.
TRICKLE = """
import fcntl, os, sys, termios
for _ in range(int(sys.argv[1])):
    os.write(1, b"a line of some forty bytes, and no more\\n")
    while any(fcntl.ioctl(1, termios.FIONREAD, bytes(4))):
        pass
os.write(1, b"the end 42\\n")
"""


def zeros(size):
    return ["head", "-c", str(size), "/dev/zero"]


async def capture(size, options):
    result = await aiochild.run(zeros(size), **options)
    assert result.stdout_size == size


async def our_tee(size):
    with tempfile.TemporaryDirectory() as folder:
        result = await aiochild.run(zeros(size), stdout=[PIPE, Path(folder, "log")])
        assert len(result.stdout) == Path(folder, "log").stat().st_size == size


async def tee_by_hand(size):
    process = await asyncio.create_subprocess_exec(*zeros(size), stdout=PIPE)
    chunks = []
    with tempfile.TemporaryFile() as file:
        while chunk := await process.stdout.read(2**16):
            chunks.append(chunk)
            file.write(chunk)
    await process.wait()
    assert len(b"".join(chunks)) == size


def trickle(count):
    return [sys.executable, "-S", "-c", TRICKLE, str(count)]


async def our_expect(kind, count):
    async with aiochild.spawn(trickle(count), stdout=PIPE) as child:
        await child.stdout.expect(PATTERNS[kind])


async def pexpects(kind, count):
    from pexpect.fdpexpect import fdspawn

    with subprocess.Popen(trickle(count), stdout=PIPE) as child:
        session = fdspawn(child.stdout, timeout=600)
        (session.expect_exact if kind == "a literal" else session.expect)(PATTERNS[kind])


async def our_blocking(count):
    for _ in range(count):
        aiochild.run_sync(TRUE, timeout=30)


async def subprocesses(count):
    for _ in range(count):
        subprocess.run(TRUE, stdin=subprocess.DEVNULL, capture_output=True, timeout=30, check=True)


async def timed(name, arguments):
    await aiochild.run(TRUE)
    before, began = status("VmRSS"), time.perf_counter()
    await globals()[name](*arguments)
    return {"s": time.perf_counter() - began, "MiB": (status("VmHWM") - before) / 1024}


def medians(cases, rounds):
    taken = {name: [] for name in cases}
    for turn in range(rounds):
        for name in list(cases)[:: -1 if turn % 2 else 1]:
            function, *arguments = cases[name]
            argv = [sys.executable, "-m", __name__, function.__name__, json.dumps(arguments)]
            taken[name].append(json.loads(subprocess.check_output(argv)))
    return {
        name: {unit: statistics.median(each[unit] for each in runs) for unit in runs[0]}
        for name, runs in taken.items()
    }


def keeping(rounds):
    ends = {"keep": "ends", "max_output": MIB}
    found = medians({"ends": (capture, 10 * GIB, ends), "all": (capture, 256 * MIB, {})}, rounds)
    own, plain = 10 / found["ends"]["s"], 0.25 / found["all"]["s"]
    yield (
        '`keep="ends"` with a cap of 1 MiB, on 10 GiB',
        f"{own:.2f} GiB/s, {found['ends']['MiB']:.1f} MiB",
        f"a plain capture of 256 MiB {plain:.2f} GiB/s",
        f"{own / plain:.2f}x a plain capture",
    )


def teeing(rounds):
    found = medians({"own": (our_tee, 256 * MIB), "hand": (tee_by_hand, 256 * MIB)}, rounds)
    own, hand = found["own"]["s"] * 1e3, found["hand"]["s"] * 1e3
    work = "Capture 256 MiB and save it to a file"
    yield work, f"{own:,.0f} ms", f"by hand on asyncio {hand:,.0f} ms", f"{hand / own:.2f}x asyncio"


def expecting(rounds):
    peers = {"own": our_expect}
    if importlib.util.find_spec("pexpect"):
        peers["pexpect"] = pexpects
    for kind in PATTERNS:
        sizes = (LINES, 10 * LINES)
        cases = {(name, n): (function, kind, n) for name, function in peers.items() for n in sizes}
        found = {name: figures["s"] * 1e3 for name, figures in medians(cases, rounds).items()}
        spans = {name: " and ".join(f"{found[name, n]:,.0f}" for n in sizes) for name in peers}
        result = f"{found['own', sizes[1]] / found['own', LINES]:.1f} times as long for 10 times"
        peer = ""
        if "pexpect" in peers:
            peer = f"pexpect {spans['pexpect']} ms"
            result += f"; {found['pexpect', sizes[1]] / found['own', sizes[1]]:.2f}x pexpect"
        work = f"`expect` {kind} after {LINES:,} and {sizes[1]:,} chunks of 40 bytes"
        yield work, f"{spans['own']} ms", peer, result


def blocking(rounds, count=500):
    found = medians({"own": (our_blocking, count), "peer": (subprocesses, count)}, 3 * rounds)
    own, peer = (found[name]["s"] / count * 1e6 for name in ("own", "peer"))
    peers = f"`subprocess.run` {peer:,.0f} µs"
    yield "`run_sync`", f"{own:,.0f} µs", peers, f"{peer / own:.2f}x `subprocess.run`"


def rows(rounds):
    for comparison in (keeping, teeing, expecting, blocking):
        yield from comparison(rounds)


if __name__ == "__main__":
    print(json.dumps(asyncio.run(timed(sys.argv[1], json.loads(sys.argv[2])))))
