"""Judges a submission in a sandbox, under limits on time, memory, processes and output.

    python judge.py --input in.txt --expect out.txt -- ./submission

With no command, it judges a few samples. The submission can write only in a scratch folder,
has no network, and reads only the system's programs, its own file and what --read names.
docs/sandbox.md says what that leaves open.
"""

import argparse
import os
import shutil
import sys
import tempfile
from dataclasses import dataclass, field, replace
from pathlib import Path

import aiochild

MIB = 2**20
VERDICTS = {
    "timeout": "wall time limit exceeded",
    "cpu_time": "CPU time limit exceeded",
    "memory": "memory limit exceeded",
    "processes": "process limit exceeded",
    "max_output": "output limit exceeded",
}


@dataclass
class Problem:
    given: bytes
    expected: bytes | None
    wall: float = 10.0
    cpu: float = 2.0
    memory: int = 256 * MIB
    processes: int = 8
    output: int = MIB
    readable: list[str] = field(default_factory=list)


def judge(argv: list[str], problem: Problem) -> str:
    program = os.path.abspath(shutil.which(argv[0]) or argv[0])
    # The submission runs in the scratch folder, so the files that it names need whole paths.
    files = {word: os.path.abspath(word) for word in argv[1:] if os.path.isfile(word)}
    with tempfile.TemporaryDirectory() as scratch:
        try:
            result = aiochild.run_sync(
                [program, *(files.get(word, word) for word in argv[1:])],
                input=problem.given,
                cwd=scratch,
                env={"PATH": os.defpath, "HOME": scratch, "TMPDIR": scratch},
                timeout=problem.wall,
                max_output=problem.output,
                limits=aiochild.Limits(problem.memory, problem.processes, problem.cpu),
                sandbox=aiochild.Sandbox([scratch], [program, *files.values(), *problem.readable]),
                grace=0,
                linger=0,
                check=False,
            )
        except (aiochild.ChildTimeout, aiochild.OutputLimitExceeded) as error:
            result = error.result

    usage, status = result.usage, result.returncode
    if usage is None or usage.peak_memory is None or status is None:
        return "no verdict: the submission killed its keeper"
    cpu, peak = usage.user_time + usage.system_time, usage.peak_memory
    if result.stopped_by in VERDICTS:
        verdict = VERDICTS[result.stopped_by]
    elif status != 0:
        verdict = f"runtime error ({status.describe()})"
    elif problem.expected is None or result.stdout.split() == problem.expected.split():
        verdict = "accepted"
    else:
        verdict = "wrong answer"
    return f"{verdict}: {cpu:.2f} s CPU, {peak / MIB:.1f} MiB"


def judge_samples() -> None:
    python = [sys.prefix, sys.base_prefix]
    usual = Problem(b"21\n", b"42\n", wall=60, cpu=20, memory=64 * MIB, readable=python)
    samples = {
        "print(int(input()) * 2)": usual,
        "print(0)": usual,
        "print(1 / 0)": usual,
        "import time; time.sleep(60)": replace(usual, wall=0.3),
        "while True: pass": replace(usual, cpu=0.3),
        "data = [b'x' * 2**20 for _ in range(500)]": usual,
        "import os, time\nfor _ in range(4): os.fork()\ntime.sleep(60)": usual,
        "while True: print('x' * 999)": usual,
    }
    for code, problem in samples.items():
        print(judge([sys.executable, "-S", "-c", code], problem))


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("--input", type=Path, help="the submission's stdin")
    parser.add_argument("--expect", type=Path, help="the right output")
    parser.add_argument("--wall", type=float, default=Problem.wall, help="seconds")
    parser.add_argument("--cpu", type=float, default=Problem.cpu, help="seconds")
    parser.add_argument("--memory", type=int, default=Problem.memory // MIB, help="MiB")
    parser.add_argument("--processes", type=int, default=Problem.processes)
    parser.add_argument("--output", type=int, default=Problem.output, help="bytes")
    parser.add_argument("--read", action="append", default=[], help="such as a runtime's folder")
    parser.add_argument("command", nargs="*")
    args = parser.parse_args()
    try:
        if not args.command:
            return judge_samples()
        given = args.input.read_bytes() if args.input else b""
        expected = args.expect.read_bytes() if args.expect else None
        limits = args.wall, args.cpu, args.memory * MIB, args.processes, args.output
        print(judge(args.command, Problem(given, expected, *limits, args.read)))
    except (aiochild.ChildError, OSError, ValueError) as error:
        sys.exit(f"cannot judge: {error}")


if __name__ == "__main__":
    main()
