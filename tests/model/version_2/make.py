"""Wrote the pickles beside it. Run it only with commit 6e5b098 installed."""

import asyncio
import errno
import os
import pickle
from pathlib import Path

import aiochild
from aiochild import Command, Job, Limits, Pty, Sandbox, run, shell
from aiochild._kernel.forked import ServerLost


async def error_of(call):
    try:
        await call
    except Exception as error:
        return error


async def restart_limit():
    async with aiochild.supervise(shell("exit 2"), max_restarts=0) as service:
        await service.wait()


async def closed_pidfd():
    with aiochild.PidFd.open(os.getpid()) as pidfd:
        pass
    pidfd.fileno()


async def main():
    command = Command(
        ["ls"],
        env={"A": "1"},
        pass_fds={5: 2},
        linger=2,
        limits=Limits(1 << 20, 2, 3.0, "/sys/fs/cgroup/jobs"),
        sandbox=Sandbox(["/var"], ["/etc"], True),
    )
    samples = {
        "command": command,
        "maps": [command.env, command.pass_fds],
        "pty": Pty(10, 20, False, True),
        "job": Job(["echo", "a"], key=7, text=True, timeout=5, extra_env={"A": "1"}),
        "result": await run(shell("echo out; echo err >&2"), extra_env={"KEY": "s"}, text=True),
        "leftovers": await run(shell("sleep 60 & echo hi")),
        "pipeline": await aiochild.pipeline(["echo", "a"], shell("cat; exit 4"), check=False),
        "failed": await error_of(run(shell("echo why >&2; exit 3"))),
        "timeout": await error_of(run(shell("echo begun; exec sleep 60"), timeout=0.25)),
        "idle": await error_of(run(["sleep", "60"], idle_timeout=0.125)),
        "overflow": await error_of(run(["yes"], max_output=4)),
        "limit": await error_of(run(shell("sleep 60 & sleep 60 & wait"), limits=Limits(None, 1))),
        "lost": await error_of(run(shell("kill -KILL $PPID; exec sleep 60"), contain="tree")),
        "restarts": await error_of(restart_limit()),
        "codec": await error_of(run(["true"], encoding="no-such-codec")),
        "closed": await error_of(closed_pidfd()),
        "features": aiochild.features(),
        "key": aiochild.AuthenticationError("refused"),
    }
    commands = [["echo", "hi"], ["false"], Command(["true"], user="no-such-user")]
    async with aiochild.run_many(commands, ordered=True) as jobs:
        samples["jobs"] = [job async for job in jobs]
    async with aiochild.ForkServer() as server, server.pool(1) as pool:
        async with pool.map(int, ["1", "x"]) as calls:
            samples["calls"] = [call async for call in calls]
        unpicklable = await error_of(server.call(int, (each for each in ())))
    cause = type(samples["calls"][1].error.__cause__)("text")
    samples["server"] = [ServerLost(errno.ECONNRESET, "gone"), type(unpicklable)("no"), cause]
    for name, value in samples.items():
        Path(__file__).with_name(f"{name}.pickle").write_bytes(pickle.dumps(value))


os.chdir("/")
asyncio.run(main())
