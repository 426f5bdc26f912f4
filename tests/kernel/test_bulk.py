"""Bulk output takes a quicker way, and arrives whole where that way is closed."""

import random
import re
import sysconfig
from pathlib import Path

import pytest

from aiochild import run_sync
from tests.support import in_host, python

MIB = 2**20


@pytest.fixture
def noise(tmp_path):
    (path := tmp_path / "noise").write_bytes(random.Random(1).randbytes(40 * MIB + 1))
    return path


def test_packets_after_bulk_output_all_arrive(noise):
    code = """
        import fcntl, os, sys
        data = open(sys.argv[1], "rb").read()
        os.write(1, data)
        fcntl.fcntl(1, fcntl.F_SETFL, os.O_DIRECT)
        for _ in range(20):
            os.write(1, data[:100_000])
    """
    data = noise.read_bytes()
    is_whole = run_sync(python(code, noise)).stdout == data + 20 * data[:100_000]
    assert is_whole


@pytest.mark.parametrize(
    "obstacle",
    [
        "pass",
        "refuse('splice')",
        "refuse('madvise')",
        "refuse('pipe2')",
        "refuse('fcntl', 1, where=(1, fcntl.F_SETPIPE_SZ))",
        "resource.setrlimit(resource.RLIMIT_NOFILE, (3, 3))",
    ],
)
def test_an_obstacle_in_mid_stream_loses_and_leaks_nothing(noise, obstacle):
    in_host(f"""
        import fcntl, resource
        from tests.support.seccomp import refuse

        def count(chunk):
            sizes.append(sizes[-1] + len(chunk))
            if sizes[-2] < {8 * MIB} <= sizes[-1]:
                {obstacle}

        def descriptors():  # To list the folder would take a descriptor.
            return [number for number in range(100) if os.path.exists(f"/dev/fd/{{number}}")]

        with open({str(noise)!r}, "rb") as file:
            data = file.read()
        sizes, before = [0], descriptors()
        assert aiochild.run_sync(["cat", file.name], stdout=[PIPE, count]).stdout == data
        assert descriptors() == before
    """)


@pytest.mark.skipif(
    not Path("/sys/kernel/mm/transparent_hugepage").exists()
    or bool(sysconfig.get_config_var("Py_GIL_DISABLED")),
    reason="needs huge pages, and the C library's malloc",
)
@pytest.mark.parametrize(("size", "is_advised"), [(31 * MIB, False), (64 * MIB, True)])
def test_only_a_large_capture_asks_for_huge_pages(size, is_advised):
    found = in_host(f"""
        output = aiochild.run_sync(["head", "-c", "{size}", "/dev/zero"]).stdout
        with open("/proc/self/smaps") as file:
            print(id(output), file.read())
    """)
    address, mappings = found.split(" ", 1)
    holders = [
        flags.split()
        for start, end, flags in re.findall(r"(?ms)^(\w+)-(\w+) .*?^VmFlags:(.*?)$", mappings)
        if int(start, 16) <= int(address) and int(address) + size <= int(end, 16)
    ]
    assert ["hg" in flags for flags in holders] == [is_advised]
