"""Grades Python programs that nobody trusts, each in a fork of one warm interpreter.

A program can write only in a scratch folder of its own, has no network, and sees none of this
process's environment. Its time, memory, processes, disk and output are bounded.
"""

import asyncio
import os
import tempfile
from pathlib import Path

import aiochild

MIB = 2**20
LIMITS = aiochild.Limits(memory=64 * MIB, processes=8, cpu_time=0.5, disk=16 * MIB)
GIVEN, EXPECTED = "3 4\n", "7\n"

SUBMISSIONS = {
    "right": "print(sum(map(int, input().split())))",
    "wrong": "print(12)",
    "broken": "print(1 / 0)",
    "endless": "while True: pass",
    "greedy": "data = [b'x' * 2**20 for _ in range(500)]",
    "forking": "import os, time\nfor _ in range(4): os.fork()\ntime.sleep(60)",
    "chatty": "while True: print('x' * 999)",
}


async def grade(server: aiochild.ForkServer, source: str) -> str:
    with tempfile.TemporaryDirectory() as scratch:
        Path(scratch, "solution.py").write_text(source)
        try:
            result = await server.run(
                ["solution.py"],
                input=GIVEN,
                text=True,
                cwd=scratch,
                env={"PATH": os.defpath},
                sandbox=aiochild.Sandbox(write=[scratch]),
                limits=LIMITS,
                timeout=30,
                max_output=MIB,
                grace=0,
            )
        except aiochild.ChildFailed as error:
            return "failed: " + error.result.stderr.strip().rpartition("\n")[2]
        except aiochild.ChildError as error:
            return f"stopped: {error.result.stopped_by or 'it left processes behind'}"
    return "accepted" if result.stdout == EXPECTED else "wrong answer"


async def main() -> None:
    slots = asyncio.Semaphore(len(os.sched_getaffinity(0)))

    async def grade_in_turn(source: str) -> str:
        async with slots:
            return await grade(server, source)

    # Preloading `traceback` spares each failing program its import.
    async with aiochild.ForkServer(preload=["traceback"]) as server:
        verdicts = await asyncio.gather(*map(grade_in_turn, SUBMISSIONS.values()))
    for name, verdict in zip(SUBMISSIONS, verdicts, strict=True):
        print(f"{name}: {verdict}")


if __name__ == "__main__":
    asyncio.run(main())
