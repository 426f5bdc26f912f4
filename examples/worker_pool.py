"""Matches thousands of lines in reused workers. One makes the pattern run away, and ends alone."""

import asyncio
import re
from collections import Counter

import aiochild

WORDS = re.compile(r"(\w+ ?)+$")


def is_plain(line: str) -> bool:
    return WORDS.match(line) is not None


async def main() -> None:
    lines = (f"line number {n}" if n != 1000 else "a" * 64 + "!" for n in range(2000))
    counts: Counter[bool | None] = Counter()
    async with (
        aiochild.ForkServer() as server,
        server.pool() as pool,
        pool.map(is_plain, lines, ordered=False, timeout=2) as calls,
    ):
        async for call in calls:
            counts[call.value] += 1
            if call.error is not None:
                print(f"line {call.index}: {call.error}")
    print(counts[True], "lines are plain words")


if __name__ == "__main__":
    asyncio.run(main())
