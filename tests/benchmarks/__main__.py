"""Compares aiochild with its peers, and prints the tables of docs/benchmarks.md."""

import argparse
import compileall
import os
import platform
from functools import partial
from importlib.metadata import version
from pathlib import Path

import aiochild
from tests.benchmarks import (
    command_line,
    confinement,
    forkserver,
    pool,
    relay,
    sandbox,
    session,
    targets,
    warm_programs,
)
from tests.benchmarks.comparisons import COMPARISONS
from tests.benchmarks.rounds import medians


def measure(options, comparison, cases, repeat=1):
    """`repeat` multiplies the rounds, where the contenders are close."""
    found = medians(cases, options.rounds * repeat)
    if options.charts:
        from tests.benchmarks import charts

        if comparison in charts.CHARTS:
            charts.draw(comparison, found, options.charts)
    return found


def main():
    names = [
        *COMPARISONS,
        "targets",
        "command_line",
        "confinement",
        "sandbox",
        "relay",
        "pool",
        "warm_programs",
        "session",
        "fork_server",
    ]
    parser = argparse.ArgumentParser("python -m tests.benchmarks", description=__doc__)
    parser.add_argument("--only", nargs="+", choices=names, default=names, metavar="NAME")
    parser.add_argument("--rounds", type=int, default=5)
    parser.add_argument("--charts", type=Path, metavar="FOLDER", help="draw the charts there")
    parser.epilog = f"The names are {', '.join(names)}."
    options = parser.parse_args()
    if not hasattr(os, "pidfd_open"):
        parser.error("this Python lacks os.pidfd_open, which makes its asyncio unfairly slow")
    compileall.compile_dir(Path(aiochild.__file__).parent, quiet=1)  # as pip does for the peers

    peers = ", ".join(f"{name} {version(name)}" for name in ("uvloop", "trio", "anyio"))
    machine = f"Linux {platform.release()}, {len(os.sched_getaffinity(0))} CPUs"
    print(f"{machine}, Python {platform.python_version()}, {peers}\n")
    print("| Work | aiochild | Peers | Result |\n|---|---|---|---|")
    for name, compare in COMPARISONS.items():
        if name in options.only:
            for row in compare(partial(measure, options, name)):
                print(f"| {' | '.join(row)} |", flush=True)
    for module in (
        targets,
        command_line,
        confinement,
        sandbox,
        relay,
        pool,
        warm_programs,
        session,
    ):
        name = module.__name__.rpartition(".")[2]
        for row in module.rows(options.rounds) if name in options.only else ():
            print(f"| {' | '.join(row)} |", flush=True)
    if "fork_server" in options.only:
        contenders = (*forkserver.USUAL, "lambda")
        rows = forkserver.measure(repeats=options.rounds, contenders=contenders)
        print(f"\n{forkserver.table(rows)}")


main()
