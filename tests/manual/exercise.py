"""Uses each part of the C core through an installed aiochild, on every backend.

    python tests/manual/exercise.py [BACKEND...]

It needs nothing but aiochild and a few POSIX programs, so the other checks run it anywhere.
"""

import abc
import asyncio
import dataclasses
import enum
import os
import platform
import resource
import shutil
import signal
import socket
import sys
import tempfile
import time
import typing
from pathlib import Path

import aiochild
from aiochild import PIPE, run, shell


async def failure(kind, call):
    try:
        await call
    except kind as error:
        return error
    raise AssertionError(f"no {kind.__name__}")


async def commands(folder):
    assert (await run(["cat"], input=b"x" * 300_000)).stdout == b"x" * 300_000
    assert (await run(shell("exit 3"), check=False)).returncode == 3
    assert (await run(["tty"], pty=True)).stdout.startswith(b"/dev/pts/")
    assert (await aiochild.pipeline(["seq", "9"], ["tail", "-n1"])).stdout == b"9\n"
    await failure(FileNotFoundError, run(["no-such-program"]))
    await failure(aiochild.ChildTimeout, run(["sleep", "60"], timeout=0.1))
    await asyncio.gather(*(run(["true"]) for _ in range(20)))


async def settings(folder):
    with open(folder / "seven", "wb") as file:
        command = shell(
            "pwd; umask; ulimit -n; echo $A; echo x >&7",
            cwd=folder,
            umask=0o27,
            rlimits={resource.RLIMIT_NOFILE: 99},
            extra_env={"A": "b"},
            pass_fds={7: file.fileno()},
            nice=1,
        )
        shown = (await run(command, text=True)).stdout.split()
    assert shown == [str(folder), "0027", "99", "b"] and (folder / "seven").read_text() == "x\n"
    if os.geteuid() == 0:
        assert (await run(["id", "-u"], user=54321, group=54321, cwd="/")).stdout == b"54321\n"


async def tree(folder):
    script = "setsid sh -c 'echo $$; exec sleep 60' & wait"
    async with aiochild.spawn(shell(script), contain="tree", stdout=PIPE) as child:
        daemon = int(await child.stdout.receive_until(b"\n"))
        assert await child.stop() == -signal.SIGTERM
    assert not Path(f"/proc/{daemon}").exists()
    await failure(FileNotFoundError, run(["no-such-program"], contain="tree"))


async def limits(folder):
    hog = [sys.executable, "-S", "-c", "import time; data = b'x' * (96 << 20); time.sleep(60)"]
    for name, limit, command in [
        ("memory", 64 << 20, hog),
        ("processes", 2, shell("sleep 60 | sleep 60")),
        ("cpu_time", 0.05, shell("while :; do :; done")),
    ]:
        call = run(command, limits=aiochild.Limits(**{name: limit}), timeout=60)
        assert (await failure(aiochild.LimitExceeded, call)).result.stopped_by == name


async def sandbox(folder):
    (work := folder / "work").mkdir()
    (folder / "secret").write_text("x\n")
    script = shell("echo >work/a; (echo >b) || echo kept in; cat secret || echo hidden", cwd=folder)
    for contain in ("group", "tree"):
        result = await run(script, contain=contain, sandbox=aiochild.Sandbox([work], read=[]))
        assert result.stdout == b"kept in\nhidden\n" and (work / "a").exists()

    (work / ".env").write_text("x\n")
    guarded = aiochild.Sandbox([work], hide=[work / ".env"], audit=True)
    script = shell("echo >b && chmod 700 b && ! chmod 777 ../secret && ! cat .env", cwd=work)
    assert ("read", str(work / ".env")) in (await run(script, sandbox=guarded)).denials

    with socket.create_server(("127.0.0.1", 0)) as server:
        port = server.getsockname()[1]
        code = f"import _socket; _socket.socket().connect(('127.0.0.1', {port}))"
        connect = [sys.executable, "-S", "-c", code]
        error = await failure(aiochild.ChildFailed, run(connect, sandbox=aiochild.Sandbox()))
        assert b"ConnectionRefusedError" in error.stderr
        await run(connect, sandbox=aiochild.Sandbox(network=[f"127.0.0.1:{port}"]))


async def supervised_sandbox(folder):
    os.environ["AIOCHILD_ISOLATION"] = "supervisor"
    try:
        await sandbox(folder)
    finally:
        del os.environ["AIOCHILD_ISOLATION"]


async def session(folder):
    if not shutil.which("bash"):
        print("  there is no bash for a session")
        return
    options = {"sandbox": aiochild.Sandbox([folder]), "limits": aiochild.Limits(processes=50)}
    options["extra_env"] = {"LD_PRELOAD": None}  # or a sanitizer would report bash's own leaks
    async with aiochild.ShellSession(cwd=folder, **options) as shell_session:
        await shell_session.run("kept=1; sleep 60 &")
        await failure(aiochild.ChildTimeout, shell_session.run("kept=2; sleep 60", timeout=0.5))
        assert (await shell_session.run("echo $kept")).stdout == b"1\n"


async def fork_server(folder):
    # What a script defines is copied, which is where cloudpickle lags behind Python.
    class Colour(enum.Enum):
        RED = 1

    @dataclasses.dataclass
    class Box(typing.Generic[typing.AnyStr]):
        colour: Colour

    class Shape(abc.ABC):
        sides: int

        @abc.abstractmethod
        def area(self) -> float: ...

    class Square(Shape):
        def area(self) -> float:
            return 4

    async with aiochild.ForkServer() as server:
        assert await server.call(lambda: Box(Colour.RED)) == Box(Colour.RED)
        assert await server.call(lambda: Square().area()) == 4
        assert await server.call(bytes, 3_000_000) == bytes(3_000_000)
        assert await server.call(os.getcwd, cwd=folder) == str(folder)
        await failure(ZeroDivisionError, server.call(divmod, 1, 0))
        await failure(FileNotFoundError, server.call(int, cwd=folder / "missing"))
        await failure(aiochild.ChildTimeout, server.call(time.sleep, 60, timeout=0.1))
        assert await asyncio.gather(*(server.call(abs, -n) for n in range(8))) == [*range(8)]
        async with server.spawn(print, "hello", stdout=PIPE) as child:
            assert await child.stdout.read() == b"hello\n"
        bounds = {"sandbox": aiochild.Sandbox(), "limits": aiochild.Limits(processes=5)}
        assert (await server.run(["-c", "print(6 * 7)"], **bounds)).stdout == b"42\n"


async def command_line(folder):
    program = [sys.executable, "-m", "aiochild"]
    assert (await run([*program, "run", "-t.1", "sleep", "60"], check=False)).returncode == 124
    assert (await run([*program, "batch"], input=b"echo $(echo a)\n")).stdout == b"a\n"


PARTS = [commands, settings, tree, limits, sandbox, supervised_sandbox, session, fork_server]


def check(part):
    with tempfile.TemporaryDirectory() as folder:
        asyncio.run(part(Path(folder).resolve()))
    print(f"  {aiochild.features().backend}: {part.__name__}", flush=True)


if __name__ == "__main__":
    print(f"{aiochild.__file__}, Python {platform.python_version()}", flush=True)
    check(command_line)
    for backend in sys.argv[1:] or ("clone3", "clone", "vfork"):
        os.environ["AIOCHILD_BACKEND"] = backend
        for each in PARTS:
            check(each)
        aiochild.reserve_descriptors()
    print(f"exercise passed on Linux {platform.release()} {platform.machine()}")
