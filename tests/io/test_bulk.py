"""Bulk output arrives whole, however it was written."""

import os
import random

import anyio
import pytest

from aiochild import PIPE, OutputLimitExceeded, run_sync, shell, spawn
from tests.support import eventually, in_host, python

MIB = 2**20


@pytest.fixture
def noise(tmp_path):
    (path := tmp_path / "noise").write_bytes(random.Random(1).randbytes(8 * MIB + 1))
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


def test_a_writer_that_lends_its_pages_may_use_them_again_once_they_are_read(noise):
    """With two buffers as large as the pipe, one is free as soon as the other is wholly in."""
    code = """
        import ctypes, fcntl, mmap, sys
        size = fcntl.fcntl(1, fcntl.F_SETPIPE_SZ, 256 * 1024)
        buffers = [(ctypes.c_char * size).from_buffer(mmap.mmap(-1, size)) for _ in range(2)]
        file, vmsplice = open(sys.argv[1], "rb"), ctypes.CDLL(None).vmsplice
        while count := file.readinto(buffers[0]):
            at = ctypes.addressof(buffers[0])
            while count:
                done = vmsplice(1, (ctypes.c_size_t * 2)(at, count), ctypes.c_size_t(1), 0)
                assert done > 0
                at, count = at + done, count - done
            buffers.reverse()
    """
    is_whole = run_sync(python(code, noise)).stdout == noise.read_bytes()
    assert is_whole


@pytest.mark.parametrize(
    "obstacle",
    [
        "pass",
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
            if len(sizes) == 2:
                {obstacle}

        def descriptors():  # To list the folder would take a descriptor.
            return [number for number in range(100) if os.path.exists(f"/dev/fd/{{number}}")]

        with open({str(noise)!r}, "rb") as file:
            data = file.read()
        sizes, before = [0], descriptors()
        assert aiochild.run_sync(["cat", file.name], stdout=[PIPE, count]).stdout == data
        assert descriptors() == before
    """)


@pytest.mark.parametrize("keep", [None, "head", "tail", "ends"])
@pytest.mark.parametrize("limit", [0, 1000, 3 * MIB + 1, 8 * MIB, 8 * MIB + 1])
def test_the_right_part_is_kept(noise, keep, limit):
    try:
        result = run_sync(["cat", noise], max_output=limit, keep=keep)
    except OutputLimitExceeded as error:
        result = error.result
    data = noise.read_bytes()
    omitted = len(data) - limit
    head = {"tail": 0, "ends": limit // 2}.get(keep, limit)
    gap = b"\n[... %d bytes omitted ...]\n" % omitted if omitted and keep == "ends" else b""
    is_right = result.stdout == data[:head] + gap + data[head + omitted :]
    assert is_right
    assert result.truncated == bool(omitted)
    assert keep is None or result.stdout_size == len(data)


@pytest.mark.anyio
@pytest.mark.parametrize("taker", ["collect", "read"])
async def test_the_next_taker_goes_on_where_a_cancelled_one_stopped(noise, tmp_path, taker):
    os.mkfifo(gate := tmp_path / "gate")
    script = 'cat "$1"; : >"$1.sent"; cat "$2" "$1"'
    async with spawn(shell(script, noise, gate), stdout=PIPE) as child:
        async with anyio.create_task_group() as group:
            group.start_soon(child.collect)
            await eventually((tmp_path / "noise.sent").exists)
            group.cancel_scope.cancel()
        gate.write_bytes(b"-")
        output = await child.stdout.read() if taker == "read" else (await child.collect()).stdout
    is_whole = output == b"-".join([noise.read_bytes()] * 2)
    assert is_whole
