"""What counts towards `memory`, and what is free."""

import os
import uuid
from pathlib import Path

import pytest

from aiochild import Command, LimitExceeded, shell
from tests.limits.support import (
    HOG,
    MIB,
    NOT_DUMPABLE,
    UNPRIVILEGED,
    assert_left_alone,
    assert_stopped_by,
    file_system,
    limited,
    limited_without_privilege,
    require_disk,
)
from tests.support import in_host, needs_root, python

# ---- What counts


def test_memory_is_summed_over_the_tree():
    code = "import os, time; os.fork(); os.fork(); data = b'x' * (24 << 20); time.sleep(60)"
    result = limited(python(code), memory=64 * MIB)
    assert_stopped_by("memory", result)
    assert result.usage.peak_memory > 64 * MIB > result.usage.max_rss
    with pytest.raises(LimitExceeded, match="limit of 64 MiB"):
        result.check()


def test_writing_to_pages_shared_since_a_fork_counts():
    code = """
        import os, time
        data = bytearray(b'x') * (40 << 20)
        os.fork()
        time.sleep(0.1)
        for at in range(0, len(data), 4096): data[at] = 1
        time.sleep(60)
    """
    assert_stopped_by("memory", limited(python(code), memory=64 * MIB))


@pytest.mark.parametrize(
    "escape",
    [
        "import os\nif os.fork(): os._exit(0)\nos.setsid()\nif os.fork(): os._exit(0)\n" + HOG,
        f"import subprocess, sys, threading\nargv = [sys.executable, '-Sc', {HOG!r}]\n"
        "threading.Thread(target=subprocess.run, args=[argv]).start()",
        f"import ctypes, threading\ndef hog(): threading.Event().wait(0.1); {HOG}\n"
        "threading.Thread(target=hog).start(); ctypes.CDLL(None).pthread_exit(0)",
    ],
    ids=["daemon", "child of a thread", "first thread gone"],
)
def test_memory_cannot_be_hidden(escape):
    command = Command(python(escape), linger=None)
    result = limited(command, memory=64 * MIB)
    assert (result.stopped_by, result.ok) == ("memory", False)


FILLED_IN_FORKS = """
import contextlib, mmap, os, time
os.fork(); os.fork(); time.sleep(0.5)
data = mmap.mmap(-1, 24 << 20, flags=mmap.MAP_PRIVATE)
with contextlib.suppress(OSError): data.madvise({advice})
for at in range(0, len(data), 4096): data[at] = 1
time.sleep(10)
"""


@pytest.mark.parametrize(
    "hog",
    [
        HOG,
        FILLED_IN_FORKS.format(advice=15),  # MADV_NOHUGEPAGE
        FILLED_IN_FORKS.format(advice=14),  # MADV_HUGEPAGE
        "import os, time; data = bytearray(b'x') * (24 << 20); os.fork(); os.fork()\n"
        "for at in range(0, len(data), 4096): data[at] = 1\ntime.sleep(60)",
    ],
    ids=["alone", "new pages", "huge pages", "copied pages"],
)
def test_a_tree_that_is_not_dumpable_is_counted(hog):
    assert limited_without_privilege(python(NOT_DUMPABLE + hog), memory=64 * MIB)[0] == "memory"


def test_page_tables_count():
    code = """
        import mmap, time
        zeros = mmap.mmap(-1, 24 << 30, flags=mmap.MAP_PRIVATE, prot=mmap.PROT_READ)
        zeros.madvise(mmap.MADV_NOHUGEPAGE)
        zeros[:: mmap.PAGESIZE**2 // 8]
        time.sleep(60)
    """
    assert_stopped_by("memory", limited(python(code), memory=24 * MIB))


@pytest.mark.parametrize("advice", ["MADV_NOHUGEPAGE", "MADV_HUGEPAGE"])
def test_a_peak_just_before_the_exit_counts(advice):
    code = f"""
        import mmap, os
        data = mmap.mmap(-1, 32 << 20, flags=mmap.MAP_PRIVATE)
        data.madvise(mmap.{advice})
        for at in range(0, len(data), 4096): data[at] = 1
        os._exit(0)
    """
    for _ in range(4):
        result = limited(python(code), memory=32 * MIB)
        assert (result.stopped_by, result.ok) == ("memory", False)
        assert 32 * MIB < result.usage.peak_memory < 44 * MIB


@pytest.mark.parametrize("then", ["", "; sleep 0.02"])
def test_a_program_that_lives_between_two_samples_counts(then):
    script = shell("dd if=/dev/zero of=/dev/null bs=5M count=1" + then)
    assert {limited(script, memory=4 * MIB).stopped_by for _ in range(8)} == {"memory"}
    assert {limited(script, memory=7 * MIB).stopped_by for _ in range(8)} == {None}


def test_a_peak_that_has_passed_stops_a_process_that_runs_on():
    code = "import time; time.sleep(0.015); len(b'x' * (8 << 20)); time.sleep(60)"
    assert_stopped_by("memory", limited(python(code), memory=9 * MIB))


# ---- Shared memory that no process has resident


@pytest.fixture
def in_memory():
    """The path for a file in a tmpfs."""
    if file_system("/dev/shm") != "tmpfs":
        pytest.skip("/dev/shm is not a tmpfs")
    path = Path("/dev/shm", f"aiochild-test-{uuid.uuid4().hex}")
    yield path
    for made in path.parent.glob(f"{path.name}*"):
        made.unlink()


FILLED_BY_WORKERS = """
    import mmap, os, time
    data = mmap.mmap(-1, 400 << 20)
    for start in range(0, len(data), 4 << 20):
        if not os.fork():
            for at in range(start, start + (4 << 20), 4096): data[at] = 1
            os._exit(0)
        os.wait()
    time.sleep(60)
"""


def test_a_shared_mapping_counts_after_the_workers_that_filled_it_have_gone():
    assert_stopped_by("memory", limited(python(FILLED_BY_WORKERS), memory=32 * MIB))
    assert limited_without_privilege(python(FILLED_BY_WORKERS), memory=32 * MIB)[0] == "memory"


@pytest.mark.parametrize(
    "fill", ["os.write(fd, bytes(1 << 20))", "os.posix_fallocate(fd, n, 1 << 20)"]
)
def test_a_memfd_counts(fill):
    code = f"""
        import ctypes, os, time
        fd = ctypes.CDLL(None).memfd_create(b"", 0)  # Some builds of Python lack it.
        for n in range(0, 400 << 20, 1 << 20): {fill}
        time.sleep(60)
    """
    assert_stopped_by("memory", limited(python(code), memory=32 * MIB))


FILES_IN_TURN = """
    import os, sys, time
    for number in range(6):
        with open(path := sys.argv[1] + str(number), "wb", buffering=0) as file:
            for _ in range(8):
                file.write(bytes(1 << 20))
                time.sleep(0.004)
        {then}
"""


def test_files_in_a_tmpfs_count_until_they_are_deleted(in_memory):
    tidy = python(FILES_IN_TURN.format(then="os.unlink(path)"), in_memory)
    assert_left_alone(limited(tidy, memory=24 * MIB))
    untidy = python(FILES_IN_TURN.format(then=""), in_memory)
    assert limited(untidy, memory=24 * MIB).stopped_by == "memory"


def test_shared_memory_of_another_program_is_free(in_memory):
    """The tree has room for it, in a mapping that it never fills."""
    code = f"""
        limits = aiochild.Limits(memory=24 << 20)
        child = "import mmap, os; room = mmap.mmap(-1, 1 << 30); print(flush=True)\\n"
        child += "os.set_blocking(0, False)\\nwhile True:\\n"
        child += "    try: os.read(0, 1); break\\n    except BlockingIOError: pass"
        async def main():
            argv = [sys.executable, "-Sc", child]
            async with spawn(argv, stdin=PIPE, stdout=PIPE, limits=limits) as busy:
                await busy.stdout.receive()
                with open({str(in_memory)!r}, "wb") as file:
                    file.write(bytes(48 << 20))
                await busy.collect()
        go(main)
    """
    in_host(code, prefix=UNPRIVILEGED)


# ---- What is free

READ_THROUGH_A_MAPPING = """
    import mmap, sys, time
    with open(sys.argv[1], "rb") as file:
        data = mmap.mmap(file.fileno(), 0, flags=mmap.{flags}, prot=mmap.PROT_READ)
    data[::4096]
    time.sleep({seconds})
"""


@pytest.mark.parametrize("place", ["disk", "tmpfs"])
def test_a_file_that_is_mapped_for_reading_is_free(place, tmp_path, in_memory):
    path = tmp_path / "data" if place == "disk" else in_memory
    path.write_bytes(b"x" * (48 * MIB))
    for flags in ("MAP_SHARED", "MAP_PRIVATE", "MAP_SHARED | mmap.MAP_POPULATE"):
        for seconds in (0, 0.03):
            code = READ_THROUGH_A_MAPPING.format(flags=flags, seconds=seconds)
            result = limited(python(code, path), memory=16 * MIB)
            assert_left_alone(result)
            assert result.usage.peak_memory < 16 * MIB < result.usage.max_rss


def test_a_file_on_disk_that_is_written_through_a_mapping_is_free(tmp_path):
    require_disk(tmp_path)
    code = """
        import mmap, sys, time
        with open(sys.argv[1], "w+b") as file:
            file.truncate(64 << 20)
            data = mmap.mmap(file.fileno(), 0)
        for at in range(0, len(data), 4096): data[at] = 1
        time.sleep(0.03)
    """
    assert_left_alone(limited(python(code, tmp_path / "data"), memory=32 * MIB))


def test_pages_that_were_given_up_lazily_are_free():
    code = """
        import mmap, time
        kept = []
        for _ in range(12):
            kept.append(data := mmap.mmap(-1, 8 << 20, flags=mmap.MAP_PRIVATE))
            for at in range(0, len(data), 4096): data[at] = 1
            data.madvise(8)  # MADV_FREE, which some builds of Python lack
        time.sleep(0.03)
    """
    result = limited(python(code), memory=48 * MIB)
    assert_left_alone(result)
    assert result.usage.max_rss > 96 * MIB


@pytest.mark.parametrize("data", ["b'x' * (50 << 20)", "mmap.mmap(-1, 50 << 20)"])
def test_a_tree_that_is_not_dumpable_is_charged_once_for_what_it_shares(data):
    code = NOT_DUMPABLE + (
        f"import mmap, os, time\ndata = {data}\ndata[::4096]\n"
        "for _ in range(6):\n"
        "    if not os.fork(): data[::4096]; time.sleep(0.1); os._exit(0)\n"
        "for _ in range(6): os.wait()"
    )
    verdict, peak = limited_without_privilege(python(code), memory=128 * MIB)
    assert verdict is None and peak >= 50


def test_shared_pages_count_once():
    code = """
        import os, time
        data = b'x' * (100 << 20)
        for number in range(8):
            if not os.fork():
                time.sleep(0.2 + number / 200)
                os._exit(0)
        for _ in range(8): os.wait()
    """
    result = limited(python(code), memory=140 * MIB)
    assert_left_alone(result)
    assert 100 * MIB < result.usage.peak_memory < 140 * MIB


def test_a_shared_mapping_counts_once_while_workers_fault_it_in():
    code = """
        import mmap, os
        data = mmap.mmap(-1, 100 << 20)
        for at in range(0, len(data), 4096): data[at] = 1
        for _ in range(6):
            for _ in range(4):
                if not os.fork():
                    data[::65536]
                    os._exit(0)
            for _ in range(4): os.wait()
    """
    assert_left_alone(limited(python(code), memory=125 * MIB))


@needs_root
def test_another_users_shared_pages_count_once_without_the_right_to_trace():
    script = "x=$(head -c 8000000 /dev/zero | tr '\\0' x); "
    script += "for i in $(seq 12); do (sleep 0.3; :) & done; wait"
    code = f"""
        command = shell({script!r}, user=65534, group=65534, cwd="/")
        print(aiochild.run_sync(command, limits=aiochild.Limits(64 << 20), check=False).stopped_by)
    """
    like_docker = ["setpriv", "--bounding-set=-sys_ptrace,-sys_admin,-perfmon"]
    assert in_host(code, prefix=like_docker) == "None\n"


@pytest.mark.parametrize("kcmp", ["allowed", "refused"])
def test_a_child_that_borrows_its_parents_memory_until_its_exec_is_free(tmp_path, kcmp):
    os.mkfifo(gate := tmp_path / "gate")
    child = f"""if True:
        import os, subprocess
        subprocess.Popen(["sh", "-c", "sleep 0.3; : >{gate}"])
        data = b'x' * (48 << 20)
        stall = (os.POSIX_SPAWN_OPEN, 0, {str(gate)!r}, os.O_RDONLY, 0)
        os.posix_spawn("/bin/true", ["true"], {{}}, file_actions=[stall])
    """
    code = f"""
        from tests.support.seccomp import refuse
        if {kcmp == "refused"}: refuse("kcmp", 1)
        aiochild.run_sync([sys.executable, "-Sc", {child!r}], limits=aiochild.Limits(80 << 20))
    """
    in_host(code)


def test_threads_zombies_and_address_space_are_free():
    code = """
        import mmap, os, threading, time
        reserved = mmap.mmap(-1, 64 << 30, flags=mmap.MAP_PRIVATE, prot=0)
        for _ in range(5):
            if not (pid := os.fork()): os._exit(0)
            os.waitid(os.P_PID, pid, os.WEXITED | os.WNOWAIT)
        for _ in range(20): threading.Thread(target=time.sleep, args=[0.1]).start()
    """
    assert_left_alone(limited(python(code), memory=48 * MIB, processes=2))
