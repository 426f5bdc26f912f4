"""Many children with random timeouts, cancellations, kills, sandboxes and shell sessions; as many
through run_many; and as many calls to a pool, some of which crash, time out or are cancelled.

    python -m tests.manual.soak [COUNT [asyncio | trio]]

It runs in a PID namespace of its own, where anything left over shows.
"""

import os
import random
import signal
import subprocess
import sys
import time
from collections import Counter
from contextlib import suppress
from pathlib import Path

import anyio

import aiochild
from tests.support import own_namespace
from tests.support.leaks import descriptors
from tests.support.processes import pids

WIDTH = 16
ALLOWED_GROWTH_KIB = 2048


def resident_kib():
    return int(Path("/proc/self/statm").read_text().split()[1]) * os.sysconf("SC_PAGESIZE") // 1024


async def exits(chance, contain):
    code = chance.randrange(256)
    command = aiochild.shell(f"echo {code}; exit {code}", contain=contain)
    result = await aiochild.run(command, check=False, timeout=60)
    assert (result.returncode, result.stdout) == (code, b"%d\n" % code), result


async def races_its_timeout(chance, contain):
    command = aiochild.shell("exit 7", contain=contain)
    try:
        result = await aiochild.run(command, check=False, timeout=chance.uniform(0, 0.02))
    except aiochild.ChildTimeout as error:
        assert error.result.returncode in (7, -signal.SIGTERM, -signal.SIGKILL), error.result
    else:
        assert result.returncode == 7, result


async def is_cancelled(chance, contain):
    with anyio.move_on_after(chance.uniform(0, 0.02)) as scope:
        await aiochild.run(["sleep", "60"], contain=contain)
    assert scope.cancelled_caught


async def is_killed(chance, contain):
    number = chance.choice([signal.SIGKILL, signal.SIGTERM, signal.SIGUSR1, signal.SIGHUP])
    async with aiochild.spawn(["sleep", "60"], contain=contain, stdout=aiochild.PIPE) as child:
        await anyio.sleep(chance.uniform(0, 0.005))
        child.send_signal(number)
        assert await child.wait(60) == -number, child


async def is_sandboxed(chance, contain):
    """It makes a temporary file, and then exits, times out or is cancelled."""
    script = aiochild.shell('echo x >"$TMPDIR/file" && exec sleep 0.01')
    options = {"sandbox": aiochild.Sandbox(), "limits": aiochild.Limits(memory=64 << 20)}
    with anyio.move_on_after(chance.uniform(0, 0.2)), suppress(aiochild.ChildTimeout):
        await aiochild.run(script, timeout=chance.uniform(0, 0.2), **options)


async def is_a_session(chance, contain):
    """Its state survives a line that is cut short, and its background job ends with it."""
    sandbox = chance.choice([None, aiochild.Sandbox()])
    with anyio.move_on_after(chance.choice([chance.uniform(0, 0.1), None])):
        async with aiochild.ShellSession(sandbox=sandbox, grace=0.2) as session:
            await session.run("kept=1; sleep 60 &")
            with suppress(aiochild.ChildTimeout):
                await session.run("kept=2; sleep 60", timeout=chance.uniform(0, 0.02))
            assert (await session.run("echo $kept")).stdout == b"1\n"


FATES = {exits: 20, races_its_timeout: 20, is_cancelled: 20, is_killed: 20}
FATES |= {is_sandboxed: 5, is_a_session: 1}


async def at_random(count, note):
    async def work():
        for index in indexes:
            fate = chance.choices(list(FATES), FATES.values())[0]
            await fate(chance, chance.choices(["group", "process", "tree"], [6, 3, 1])[0])
            fates[fate.__name__] += 1
            note(index)

    chance, indexes, fates = random.Random(1), iter(range(count)), Counter()
    async with anyio.create_task_group() as group:
        for _ in range(WIDTH):
            group.start_soon(work)
    print(dict(fates))


async def through_run_many(count, note):
    commands = (["echo", str(index)] for index in range(count))
    async with aiochild.run_many(commands, limit=WIDTH, timeout=60) as jobs:
        async for job in jobs:
            assert job.result.check().stdout == b"%d\n" % job.index
            note(job.index)


async def through_a_pool(count, note):
    async def work(pool):
        for index in indexes:
            fate = chance.randrange(100)
            try:
                if fate == 0:
                    await pool.call(os._exit, 1 + index % 255)
                    raise AssertionError("a crash returned")
                with anyio.move_on_after(chance.uniform(0, 0.005) if fate == 1 else None):
                    timeout = chance.uniform(0, 0.002) if fate == 2 else 60
                    if fate in (1, 2):
                        await pool.call(time.sleep, chance.uniform(0, 0.002), timeout=timeout)
                    assert await pool.call(str, index, timeout=60) == str(index)
            except aiochild.ChildTimeout:
                assert fate == 2
            except aiochild.ChildFailed as error:
                assert (fate, error.returncode) == (0, 1 + index % 255), error
            note(index)

    chance, indexes = random.Random(1), iter(range(count))
    async with (
        aiochild.ForkServer() as server,
        server.pool(2, max_calls=50) as pool,
        anyio.create_task_group() as group,
    ):
        for _ in range(4):
            group.start_soon(work, pool)


async def check(scenario, count):
    def note(index):
        if index % (count // 10) == count // 10 - 1:
            memory.append(resident_kib())

    before, memory = descriptors(), []
    await scenario(count, note)
    print(f"{scenario.__name__}: {count:,}; resident KiB at each tenth: {memory}")
    assert descriptors() == before and pids() == [1]
    assert memory[-1] - memory[0] < ALLOWED_GROWTH_KIB


def main(count="100000", library="asyncio"):
    if os.getpid() != 1:
        argv = [*own_namespace(), sys.executable, "-Werror", "-m", __spec__.name, count, library]
        sys.exit(subprocess.run(argv).returncode)
    for scenario in (at_random, through_run_many, through_a_pool):
        anyio.run(check, scenario, int(count), backend=library)
    print("soak passed")


main(*sys.argv[1:])
