"""Wrote the pickles beside it. Run it only with commit 5e6f36a installed."""

import asyncio
import errno
import os
import pickle
import resource
import signal
from pathlib import Path

from aiochild._forkserver.pickling import ChildTraceback
from aiochild._forkserver.reply import Unpicklable
from aiochild._forkserver.request import ServerLost

import aiochild
from aiochild import Command, run, shell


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
    options = {"cwd": "/usr", "env": {"A": "1"}, "extra_env": {b"B": None}, "pass_fds": {5: 2}}
    options |= {"user": "nobody", "extra_groups": [7], "umask": 0o27, "nice": 3, "linger": None}
    options |= {"rlimits": {resource.RLIMIT_CPU: (1, 2)}, "contain": "tree", "grace": 2}
    samples = {
        "command": Command(["ls", b"\xff"], stop_signal=signal.SIGINT, **options),
        "result": await run(shell("echo out; echo err >&2"), extra_env={"KEY": "s"}, text=True),
        "pipeline": await aiochild.pipeline(["echo", "a"], shell("cat; exit 4"), check=False),
        "failed": await error_of(run(shell("echo why >&2; exit 3"))),
        "timeout": await error_of(run(shell("echo begun; exec sleep 60"), timeout=0.25)),
        "idle": await error_of(run(["sleep", "60"], idle_timeout=0.125)),
        "overflow": await error_of(run(["yes"], max_output=4)),
        "lost": await error_of(run(shell("kill -KILL $PPID; exec sleep 60"), contain="tree")),
        "restarts": await error_of(restart_limit()),
        "codec": await error_of(run(["true"], encoding="no-such-codec")),
        "features": aiochild.features(),
        "closed": await error_of(closed_pidfd()),
        "maps": [Command(["ls"], env={"A": "1"}).env, Command(["ls"], pass_fds={5: 2}).pass_fds],
        "server": [ServerLost(errno.ECONNRESET, "gone"), Unpicklable("no"), ChildTraceback("text")],
    }
    commands = [["echo", "hi"], ["false"], Command(["true"], user="no-such-user")]
    async with aiochild.run_many(commands, ordered=True) as jobs:
        samples["jobs"] = [job async for job in jobs]
    for name, value in samples.items():
        Path(__file__).with_name(f"{name}.pickle").write_bytes(pickle.dumps(value))


os.chdir("/")
asyncio.run(main())
