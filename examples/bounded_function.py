"""Bounds a CPU-heavy function with a timeout, which a thread cannot do."""

import asyncio
import math

import aiochild


def smallest_factor(number: int) -> int:
    divisors = range(2, math.isqrt(number) + 1)
    return next((divisor for divisor in divisors if number % divisor == 0), number)


async def report(server: aiochild.ForkServer, exponent: int, timeout: float) -> str:
    try:
        factor = await server.call(smallest_factor, 2**exponent - 1, timeout=timeout)
    except aiochild.ChildTimeout:
        return f"2**{exponent} - 1: gave up after {timeout:g} s"
    return f"2**{exponent} - 1: its smallest factor is {factor}"


async def main() -> None:
    async with aiochild.ForkServer() as server:
        # Each call has a process of its own. The second number is prime, and would take ages.
        lines = await asyncio.gather(report(server, 59, timeout=60), report(server, 127, timeout=1))
    print(*lines, sep="\n")


if __name__ == "__main__":
    asyncio.run(main())
