"""What a sandbox costs at the start and inside, beside bubblewrap and sandlock where they work.

    python -m tests.benchmarks --only sandbox

The ways to run a command take turns call by call, so that all meet the same machine.
"""

import importlib.util
import os
import shutil
import statistics
import sys
import sysconfig
import tempfile
import time
from functools import partial
from pathlib import Path
from unittest import mock

import aiochild
from aiochild import Limits, Sandbox, run_sync
from aiochild._kernel.sandbox import isolation
from tests.benchmarks.confinement import MIB, ROOT, TRUE, works

LIMITS = Limits(256 * MIB, 32)


def median_seconds(ways, count, reset=lambda: None):
    """`ways` maps each name to an isolation, or None, and a function."""
    taken = {name: [] for name in ways}
    for _ in range(count):
        for name, (forced, function) in ways.items():
            with mock.patch.dict(os.environ, AIOCHILD_ISOLATION=forced or ""):
                run_sync(TRUE)  # It notices the new environment, and that is not what we measure.
                began = time.perf_counter()
                function()
                taken[name].append(time.perf_counter() - began)
            reset()
    return {name: statistics.median(times) for name, times in taken.items()}


def usable():
    return [each for each in isolation.ISOLATIONS if isolation.obstacle(each) is None]


def peers(work):
    """The same policy, as near as each can say it."""
    bwrap = ["bwrap", "--ro-bind", "/", "/", "--dev", "/dev", "--bind", work, work]
    bwrap += ["--unshare-net", "--unshare-ipc", "--die-with-parent", *TRUE]
    found = {"bubblewrap": (None, partial(run_sync, bwrap))} if works(bwrap) else {}
    if importlib.util.find_spec("sandlock"):
        import sandlock

        policy = {"fs_readable": ["/"], "fs_writable": [work]}
        policy |= {"max_memory": "256M", "max_processes": 32}

        def run_in_sandlock():
            assert sandlock.Sandbox(**policy).run(TRUE).success

        if sandlock.landlock_abi_version() >= sandlock.min_landlock_abi():
            found["sandlock"] = (None, run_in_sandlock)
    return found


def starts(rounds, work):
    confined = partial(run_sync, TRUE, limits=LIMITS, sandbox=Sandbox([work]))
    ways = {"plain": (None, partial(run_sync, TRUE))} | {
        each: (each, confined) for each in usable()
    }
    ways["read"] = (None, partial(confined, sandbox=Sandbox([work], read=[])))
    others = peers(work)
    found = median_seconds(ways | others, 60 * rounds)
    beside = ", ".join(f"{name} {found[name] * 1e6:,.0f} µs" for name in others)
    titles = {each: f"One at a time with `sandbox` and `limits`, under {each}" for each in usable()}
    for name, title in (titles | {"read": "... with a list to `read`"}).items():
        ratios = [f"{found['plain'] / found[name]:.2f}x a plain run"]
        ratios += [f"{found[peer] / found[name]:.2f}x {peer}" for peer in others]
        yield title, f"{found[name] * 1e6:,.0f} µs", beside, ", ".join(ratios)


def jobs(folder):
    """Real work, on files that every machine with this checkout has."""
    library = Path(sysconfig.get_path("stdlib"))
    run_sync(["tar", "cf", folder / "files.tar", "-C", library, "email", "encodings", "xml"])
    yield "`tar x`", ["tar", "xf", folder / "files.tar"]
    sources = sorted((ROOT / "aiochild/_kernel/native/child").glob("*.c"))
    yield "A compile", ["cc", "-O1", "-c", f"-I{sources[0].parents[1]}", *sources]
    places = (library / "ensurepip/_bundled", Path("/usr/share/python-wheels"))
    for wheel in [wheel for place in places for wheel in place.glob("pip-*.whl")][:1]:
        pip = [sys.executable, wheel / "pip", "install", "--no-index", "--no-cache-dir"]
        yield "`pip install`", [*pip, "--no-compile", "--target", "here", wheel]


def inside(rounds, folder):
    (work := folder / "work").mkdir()

    def reset():
        shutil.rmtree(work)
        work.mkdir()

    mechanisms = [each for each in usable() if each != "strict"]
    for title, argv in jobs(folder):
        plain = partial(run_sync, argv, cwd=work)
        ways = {"outside": (None, plain)}
        ways |= {
            f"under {each}": (each, partial(plain, sandbox=Sandbox([work]))) for each in mechanisms
        }
        if "supervisor" in mechanisms:
            ways["with `audit`"] = (None, partial(plain, sandbox=Sandbox([work], audit=True)))
        found = median_seconds(ways, rounds, reset)
        outside = found.pop("outside")
        for name, taken in found.items():
            figures = f"{taken * 1e3:,.0f} ms", f"outside {outside * 1e3:,.0f} ms"
            yield f"{title} {name}", *figures, f"{taken / outside:.2f} times as long"


def rows(rounds):
    if aiochild.features().sandbox:
        with tempfile.TemporaryDirectory() as folder:
            yield from starts(rounds, folder)
            yield from inside(rounds, Path(folder))
