"""Judges a submission under limits on wall time, CPU time, memory and output.

    python judge.py --input in.txt --expect out.txt -- ./submission

With no command, it judges a few samples. Limits are not a sandbox: the submission can
read your files, use the network and kill your processes. Run hostile code in a container.
"""

import argparse
import asyncio
import math
import resource
import signal
import sys
from dataclasses import dataclass
from pathlib import Path

import aiochild

MIB = 2**20


@dataclass
class Limits:
    wall: float = 10.0
    cpu: float = 2.0
    memory: int = 256 * MIB
    output: int = MIB


async def judge(argv: list[str], given: bytes, expected: bytes | None, limits: Limits) -> str:
    seconds = math.ceil(limits.cpu)
    rlimits = {
        resource.RLIMIT_CPU: (seconds, seconds + 1),  # SIGXCPU, and then SIGKILL
        # Only a backstop. Address space is more than memory, so the verdict uses the true peak.
        resource.RLIMIT_AS: 2 * limits.memory,
        resource.RLIMIT_CORE: 0,
    }
    verdict = None
    try:
        result = await aiochild.run(
            argv,
            input=given,
            timeout=limits.wall,
            max_output=limits.output,
            rlimits=rlimits,
            contain="tree",
            grace=0,
            linger=0,
            check=False,
        )
    except aiochild.ChildTimeout as error:
        result, verdict = error.result, "wall time limit exceeded"
    except aiochild.OutputLimitExceeded as error:
        result, verdict = error.result, "output limit exceeded"

    assert result.usage and result.usage.max_rss is not None and result.returncode is not None
    cpu, peak = result.usage.user_time + result.usage.system_time, result.usage.max_rss
    if cpu > limits.cpu or result.returncode.signal == signal.SIGXCPU:
        verdict = "CPU time limit exceeded"
    elif peak > limits.memory:
        verdict = "memory limit exceeded"
    elif verdict is None and result.returncode != 0:
        verdict = f"runtime error ({result.returncode.describe()})"
    elif verdict is None:
        right = expected is None or result.stdout.split() == expected.split()
        verdict = "accepted" if right else "wrong answer"
    return f"{verdict}: {cpu:.2f} s CPU, {peak / MIB:.1f} MiB"


SAMPLES = [
    "print(int(input()) * 2)",
    "print(0)",
    "raise SystemExit(3)",
    "import time; time.sleep(60)",
    "while True: pass",
    "data = []\nwhile True: data.append(b'x' * 2**20)",
    "while True: print('x' * 999)",
]


async def judge_samples() -> None:
    for code in SAMPLES:
        wall, cpu = 1 if "sleep" in code else 60, 1 if "pass" in code else 20
        limits = Limits(wall, cpu, memory=64 * MIB)
        print(await judge([sys.executable, "-S", "-c", code], b"21\n", b"42\n", limits))


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("--input", type=Path, help="the submission's stdin")
    parser.add_argument("--expect", type=Path, help="the right output")
    parser.add_argument("--wall", type=float, default=Limits.wall, help="seconds")
    parser.add_argument("--cpu", type=float, default=Limits.cpu, help="seconds")
    parser.add_argument("--memory", type=int, default=Limits.memory // MIB, help="MiB")
    parser.add_argument("--output", type=int, default=Limits.output, help="bytes")
    parser.add_argument("command", nargs="*")
    args = parser.parse_args()
    print("Limits are not a sandbox.")
    if not args.command:
        return asyncio.run(judge_samples())
    limits = Limits(args.wall, args.cpu, args.memory * MIB, args.output)
    try:
        given = args.input.read_bytes() if args.input else b""
        expected = args.expect.read_bytes() if args.expect else None
        print(asyncio.run(judge(args.command, given, expected, limits)))
    except (aiochild.ChildError, OSError) as error:
        sys.exit(f"cannot judge: {error}")


if __name__ == "__main__":
    main()
