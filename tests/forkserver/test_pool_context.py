"""What each call of a pool gets afresh: its caller's surroundings, and its limits."""

import os
import sys
from pathlib import Path

import pytest

from aiochild import LimitExceeded, Limits, Sandbox, features
from tests.forkserver import functions
from tests.forkserver.support import meanwhile
from tests.support import on_one_loop

pytestmark = on_one_loop

MIB = 2**20


async def test_a_call_runs_in_the_directory_in_which_it_was_made(server, tmp_path, monkeypatch):
    for name in ("first", "second"):
        (tmp_path / name).mkdir()
    monkeypatch.chdir(tmp_path / "first")
    async with server.pool(1) as pool:
        calls = pool.call(functions.wait_for, tmp_path / "go"), pool.call(os.getcwd)
        async with meanwhile(*calls) as outcomes:
            os.chdir(tmp_path / "second")
            (tmp_path / "go").touch()
        assert outcomes[1] == str(tmp_path / "first")
        os.rmdir(tmp_path / "first")
        await pool.call(os.chdir, "/")
        assert await pool.call(os.getcwd) == str(tmp_path / "second")
        await pool.call(os.chdir, "/")
        os.rmdir(tmp_path / "second")
        assert await pool.call(abs, -1) == 1
        with pytest.raises(FileNotFoundError):
            await pool.call(os.mkdir, "relative")


async def test_a_pools_own_relative_paths_keep_their_meaning(server, tmp_path, monkeypatch):
    for name in ("below", "other/below"):
        (tmp_path / name).mkdir(parents=True)
    monkeypatch.chdir(tmp_path)
    async with server.pool(1, cwd="below", stdout=Path("log"), max_calls=2) as pool:
        os.chdir("other")
        for _ in range(3):
            await pool.call(lambda: print(os.getcwd()) or os.chdir("/"))
    assert (tmp_path / "log").read_text().split() == [str(tmp_path / "below")] * 3


async def test_a_new_worker_gets_the_same_sandbox_as_the_first(server, tmp_path, monkeypatch):
    if not features().sandbox:
        pytest.skip("no sandbox here")
    for name in ("out", "other/out"):
        (tmp_path / name).mkdir(parents=True)
    monkeypatch.chdir(tmp_path)
    async with server.pool(1, sandbox=Sandbox(write=["out"]), max_calls=1) as pool:
        os.chdir("other")
        for _ in range(2):
            await pool.call(functions.append, tmp_path / "out/file", "text")
        with pytest.raises(OSError, match=r"Read-only|Permission"):
            await pool.call(os.mkdir, "out/folder")


async def test_a_call_sees_the_present_environment_and_path(server, module, monkeypatch):
    def look():
        return [os.environ.get(name) for name in ("NEW", "GONE", "SET", "OWN")], sys.path

    monkeypatch.setenv("GONE", "1")
    monkeypatch.setenv("SET", "pool's")
    async with (
        server.pool(1, extra_env={"SET": "pool's"}) as pool,
        server.pool(1, env={}) as bare,
    ):
        await pool.call(lambda: os.environ.update(OWN="worker's"))
        monkeypatch.setenv("NEW", "1")
        monkeypatch.setenv("SET", "caller's")
        monkeypatch.delenv("GONE")
        sys.path.append("/added")
        assert await pool.call(look) == (["1", None, "pool's", "worker's"], sys.path)
        assert await bare.call(look) == ([None] * 4, sys.path)


async def test_cpu_time_holds_for_each_call(server):
    async with server.pool(1, limits=Limits(cpu_time=0.25)) as pool:
        code = "import os, time\nend = time.process_time() + %s\nwhile time.process_time() < end: 0"
        pid = await pool.call(os.getpid)
        for _ in range(3):
            await pool.call(exec, code % 0.1, {})
        with pytest.raises(LimitExceeded, match=r"exec.*0.25 s of CPU") as info:
            await pool.call(exec, code % 600, {})
        assert info.value.result.pid == pid != await pool.call(os.getpid)


async def test_a_quick_call_does_not_slip_between_two_samples(server):
    async with server.pool(1, limits=Limits(cpu_time=0.002)) as pool:
        code = "import time\nend = time.process_time() + 0.003\nwhile time.process_time() < end: 0"
        with pytest.raises(LimitExceeded):
            await pool.call(exec, code, {})


async def test_memory_holds_for_each_worker(server):
    code = f"import sys; vars(sys).setdefault('held', []).append(b'x' * {20 * MIB})"
    async with server.pool(1, limits=Limits(memory=32 * MIB)) as pool:
        await pool.call(exec, code, {})
        with pytest.raises(LimitExceeded, match="memory"):
            await pool.call(exec, code, {})
        await pool.call(exec, code, {})


async def test_disk_holds_for_each_call(server, tmp_path):
    code = "import os\nwith open('f', 'wb') as f: f.write(bytes(%d))\nos.remove('f')"
    options = {"cwd": tmp_path, "limits": Limits(disk=8 * MIB)}
    probe = await server.run(["-c", code % MIB], **options)
    async with server.pool(1, **options) as pool:
        for _ in range(5):
            await pool.call(exec, code % (2 * MIB), {})
        if probe.usage.disk_written:  # A tmpfs is no disk.
            with pytest.raises(LimitExceeded, match="disk"):
                await pool.call(exec, code % (9 * MIB), {})
