"""Runs cases in turns, each in a process of its own, and takes the medians."""

import json
import statistics
import subprocess
import sys
import tempfile
from pathlib import Path

HERE = Path(__file__).parent


def once(case):
    with tempfile.TemporaryDirectory() as folder:
        argv = [sys.executable, "-m", "tests.benchmarks.worker", json.dumps(case)]
        if case["who"] == "plain C":
            argv = [f"{folder}/floor", str(case["width"]), "2000"]
            subprocess.run(["cc", "-O2", "-pthread", HERE / "floor.c", "-o", argv[0]], check=True)
        done = subprocess.run(argv, cwd=HERE.parents[1], stdout=subprocess.PIPE, check=True)
    return json.loads(done.stdout)


def medians(cases, rounds):
    """Maps each case's name to its figures."""
    taken = {name: [] for name in cases}
    for turn in range(rounds):
        for name in list(cases)[:: -1 if turn % 2 else 1]:
            taken[name].append(once(cases[name]))
    return {
        name: {unit: statistics.median(each[unit] for each in runs) for unit in runs[0]}
        for name, runs in taken.items()
    }
