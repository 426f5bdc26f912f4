"""Real programs under `limits`: none is killed falsely, and `peak_memory` is near a cgroup's.

    python -m pytest -s tests/manual/real_limits.py
    python -m tests.manual.old_kernel -n0 -s tests/manual/real_limits.py -k cgroup

They need git, java, node, make and cc. The comparison runs only in the guest.
"""

import os
import sys
import uuid
from pathlib import Path

import pytest

from aiochild import Command, Limits, run_sync, shell

CGROUPS = Path(os.environ.get("AIOCHILD_TEST_CGROUP", ""))
MIB = 2**20
# The guest is emulated, and keeps its temporary files in its own small memory.
FILE_MIB = 48 if CGROUPS.is_absolute() else 300

SQLITE = """
import sqlite3, sys
database = sqlite3.connect("data.db")
database.execute("pragma mmap_size = 2000000000")
if rows := int(sys.argv[1]):
    database.execute("pragma journal_mode = wal")
    database.execute("create table blobs (data)")
    for _ in range(rows):
        database.execute("insert into blobs values (randomblob(1 << 20))")
        database.commit()
database.execute("select sum(instr(data, x'0102030405060708')) from blobs").fetchall()
"""
JAVA = """
public class Churn {
    public static void main(String[] arguments) {
        byte[][] kept = new byte[32][];
        for (int i = 0; i < 400; i++) kept[i % kept.length] = new byte[1 << 20];
    }
}
"""
NODE = """
new WebAssembly.Memory({initial: 1});
const kept = [];
for (let i = 0; i < 32; i++) kept.push(Buffer.alloc(1 << 20, 1));
setTimeout(() => kept.length, 100);
"""


def git(work):
    (work / "big").write_bytes(os.urandom(MIB) * FILE_MIB)
    return Command(["git", "hash-object", "big"], cwd=work), 32


def sqlite(work):
    run_sync([sys.executable, "-c", SQLITE, str(FILE_MIB)], cwd=work, limits=Limits(64 * MIB))
    return Command([sys.executable, "-c", SQLITE, "0"], cwd=work), 32


def java(work):
    (work / "Churn.java").write_text(JAVA)
    run_sync(["javac", "-J-Xmx64m", "Churn.java"], cwd=work, limits=Limits(192 * MIB))
    return Command(["java", "-Xmx96m", "Churn"], cwd=work), 160


def node(work):
    return Command(["node", "-e", NODE], cwd=work), 64


def make(work):
    names = [f"part{number}" for number in range(8)]
    for name in names:
        functions = (
            f'int {name}_{n}(int x) {{ return printf("%d", x * {n}); }}' for n in range(60)
        )
        (work / f"{name}.c").write_text("\n".join(["#include <stdio.h>", *functions]))
    targets = [f"{name}.o" for name in names]
    return Command(["make", "-B", "-j4", "CFLAGS=-O2", *targets], cwd=work), 96


def forks(work):
    code = "import os, time; data = b'x' * (48 << 20); os.fork(); os.fork(); time.sleep(1)"
    return Command([sys.executable, "-Sc", code], cwd=work, linger=None), 80


PROGRAMS = [git, sqlite, java, node, make, forks]


@pytest.mark.parametrize("program", PROGRAMS)
def test_a_real_program_is_not_killed(program, tmp_path):
    command, mebibytes = program(tmp_path)
    limits = Limits(mebibytes * MIB, processes=16, cpu_time=600, disk=16 * MIB)
    usages = [run_sync(command, limits=limits).usage for _ in range(10)]
    peak = max(usage.peak_memory for usage in usages) / MIB
    resident = max(usage.max_rss for usage in usages) / MIB
    print(f"\n{program.__name__}: peak_memory {peak:.0f}, max_rss {resident:.0f} MiB")


@pytest.mark.skipif(not CGROUPS.is_absolute(), reason="only in the guest")
@pytest.mark.parametrize("program", PROGRAMS)
def test_the_peak_is_near_a_cgroups(program, tmp_path):
    """Both watch the same run. A run before it has put the files in the page cache."""
    command, _ = program(tmp_path)
    run_sync(command)
    (CGROUPS / "cgroup.subtree_control").write_text("+memory")
    (cgroup := CGROUPS / uuid.uuid4().hex).mkdir()
    script = 'echo 0 >"$1"/cgroup.procs && shift && exec "$@"'
    inside = shell(script, cgroup, *command.argv, cwd=tmp_path, linger=None)
    ours = run_sync(inside, limits=Limits()).usage.peak_memory / MIB
    kernels = int((cgroup / "memory.peak").read_text()) / MIB
    cgroup.rmdir()
    print(f"\n{program.__name__}: peak_memory {ours:.1f}, memory.peak {kernels:.1f} MiB")
    assert ours == pytest.approx(kernels, rel=0.15, abs=3)
