"""The limit on bytes written to disk."""

import anyio
import pytest

from aiochild import PIPE, Command, LimitExceeded, Limits, shell, spawn
from tests.limits.support import MIB, assert_left_alone, assert_stopped_by, limited, require_disk
from tests.support import eventually, in_host, needs_root, on_time, python


@pytest.fixture
def disk(tmp_path):
    require_disk(tmp_path)
    return tmp_path


WRITE = """
import os, signal, time
def write(mebibytes, name="file"):
    with open(name, "wb", buffering=0) as file:
        for _ in range(mebibytes): file.write(bytes(1 << 20))
    os.unlink(name)
def in_turn(count, mebibytes, pause):
    for _ in range(count):
        if not os.fork():
            write(mebibytes)
            time.sleep(pause)
            os._exit(0)
        try: os.wait()
        except ChildProcessError: pass
"""


@pytest.mark.parametrize(
    "writes",
    [
        "write(32)",
        "for _ in range(32): write(1)",
        "in_turn(32, 1, 0)",
        "signal.signal(signal.SIGCHLD, signal.SIG_IGN); in_turn(32, 4, 0.03)",
        "import mmap; file = open('file', 'w+b'); file.truncate(32 << 20)\n"
        "mmap.mmap(file.fileno(), 0).write(bytes(32 << 20))",
    ],
    ids=["one file", "deleted files", "children", "children nobody waits for", "a mapping"],
)
def test_writes_to_disk_are_limited(disk, writes):
    code = f"{WRITE}{writes}\ntime.sleep(60)"
    result = limited(Command(python(code), cwd=disk), disk=8 * MIB)
    assert_stopped_by("disk", result)
    assert result.usage.disk_written > 8 * MIB
    with pytest.raises(LimitExceeded, match="limit of 8 MiB"):
        result.check()


def test_a_program_that_writes_too_much_and_ends_at_once_is_no_success(disk):
    result = limited(shell("head -c 200000 /dev/zero >file", cwd=disk), disk=100_000)
    assert (result.stopped_by, result.ok) == ("disk", False)


@pytest.mark.parametrize(
    "writes",
    [
        "for _ in range(6): write(1); in_turn(1, 3, 0.02)",
        "with open('file', 'wb', buffering=0) as file:\n"
        "    for _ in range(24): file.write(mmap.mmap(-1, 1 << 20, flags=mmap.MAP_PRIVATE))",
        "for _ in range(24):\n"
        "    with open('file', 'w+b') as file:\n"
        "        os.unlink('file'); file.truncate(1 << 20)\n"
        "        with mmap.mmap(file.fileno(), 0) as data: data.write(b'x' * (1 << 20))",
    ],
    ids=["parent and children", "from untouched memory", "mapped and deleted"],
)
def test_each_write_counts_once(disk, writes):
    result = limited(Command(python(f"import mmap{WRITE}{writes}"), cwd=disk), disk=32 * MIB)
    assert_left_alone(result)
    assert result.usage.disk_written >= 24 * MIB


def test_pipes_devices_and_holes_are_no_writes_to_disk(disk):
    script = "head -c 8M /dev/zero | cat >/dev/null; truncate -s 1G file; sleep 0.02"
    assert_left_alone(limited(shell(script, cwd=disk), disk=4 * MIB))


def test_usage_has_the_bytes_written(disk):
    async def main():
        script = shell("head -c 4M /dev/zero >file; echo; cat", cwd=disk)
        async with spawn(script, stdin=PIPE, stdout=PIPE, limits=Limits()) as child:
            await child.stdout.receive()
            await eventually(lambda: 3 * MIB < child.usage().disk_written < 5 * MIB)
            assert 4 * MIB <= (await child.collect()).usage.disk_written < 5 * MIB

    anyio.run(main)


@needs_root
def test_another_users_writes_count_without_the_right_to_trace(disk):
    code = f"""
        with open({str(disk / "file")!r}, "wb") as file:
            script = shell("head -c 8M /dev/zero; sleep 60", user=65534, group=65534, cwd="/")
            limits = aiochild.Limits(disk=4 << 20)
            print(aiochild.run_sync(script, stdout=file, limits=limits, check=False).stopped_by)
    """
    with on_time():
        assert in_host(code, prefix=["setpriv", "--bounding-set=-sys_ptrace"]) == "disk\n"
