"""A short tour of aiochild."""

import asyncio
import time

import aiochild
from aiochild import PIPE, run, shell, spawn


async def main() -> None:
    print(f"backend: {aiochild.features().backend}")

    print("\nRun a command:")
    result = await run(["uname", "-sr"], text=True, timeout=5)
    print(f"  {result.stdout.strip()}, {result.returncode!r}")

    print("\nA failure says what happened:")
    try:
        await run(["ls", "/no/such/folder"])
    except aiochild.ChildFailed as error:
        print(f"  {error}")

    print("\nA timeout holds, though a grandchild has left the group and holds the pipe:")
    began = time.monotonic()
    try:
        await run(
            shell("echo started; setsid sleep 60 & wait"), timeout=0.3, grace=1, contain="tree"
        )
    except aiochild.ChildTimeout as error:
        print(f"  stopped after {time.monotonic() - began:.2f} s, with {error.stdout!r} kept")

    print("\nTalk to a child:")
    async with spawn(["sh"], stdin=PIPE, stdout=PIPE) as child:
        assert child.stdin and child.stdout
        await child.stdin.send(b"echo $((6 * 7))\n")
        answer = await child.stdout.receive_until(b"\n")
        print(f"  process {child.pid} says {answer.decode()}")

    print("\nJoin commands with kernel pipes:")
    lines = await aiochild.pipeline(["seq", "1000"], ["grep", "7"], ["wc", "-l"], text=True)
    print(f"  {lines.stdout.strip()} numbers up to 1000 have a 7")

    print("\nRun many, 16 at a time:")
    began = time.monotonic()
    async with aiochild.run_many((["true"] for _ in range(500)), limit=16, timeout=30) as jobs:
        passed = sum([job.error is None async for job in jobs])
    print(f"  {passed} children in {time.monotonic() - began:.2f} s")


if __name__ == "__main__":
    asyncio.run(main())
