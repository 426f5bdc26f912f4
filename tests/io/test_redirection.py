"""Streams that lead to files, descriptors and other children."""

import os
import signal
from pathlib import Path

import anyio
import pytest

from aiochild import PIPE, ChildTimeout, run, shell, spawn
from tests.support import on_each_backend, on_time

pytestmark = on_each_backend


@pytest.mark.parametrize("contain", ["auto", "tree"])
async def test_paths_are_relative_to_the_caller(tmp_path, monkeypatch, contain):
    monkeypatch.chdir(tmp_path)
    Path("in").write_text("new")
    Path("out").write_text("older and longer")
    paths = {"stdin": Path("in"), "stdout": Path("out"), "stderr": Path("err")}
    await run(["cat"], cwd="/", umask=0o027, contain=contain, **paths)
    assert Path("out").read_text() == "new"
    assert Path("err").stat().st_mode & 0o777 == 0o640


async def test_one_path_for_both_streams_keeps_both(tmp_path):
    log = tmp_path / "log"
    await run(shell("echo first; echo second >&2; echo third"), stdout=log, stderr=log)
    assert log.read_text() == "first\nsecond\nthird\n"


async def test_a_callers_descriptor_is_left_as_it_was(tmp_path):
    with open(tmp_path / "out", "wb") as file:
        await run(["echo", "a"], stdout=file)
        await run(["echo", "b"], stdout=file.fileno())
        await run(shell("echo c >&2"), stderr=file)
        assert os.get_blocking(file.fileno()) and not os.get_inheritable(file.fileno())
    assert (tmp_path / "out").read_text() == "a\nb\nc\n"


@pytest.mark.parametrize("contain", ["auto", "tree"])
async def test_a_path_can_name_one_of_the_callers_descriptors(contain):
    read_end, write_end = os.pipe()
    os.write(write_end, b"piped")
    os.close(write_end)
    with open(read_end):
        script = shell(f"cat; test ! -e /dev/fd/{read_end}")
        result = await run(script, stdin=Path(f"/dev/fd/{read_end}"), contain=contain)
    assert result.stdout == b"piped"


async def test_a_fifo_that_nobody_opens_does_not_stretch_the_timeout(tmp_path):
    os.mkfifo(tmp_path / "fifo")
    with on_time(), pytest.raises(ChildTimeout):
        await run(["cat"], stdin=tmp_path / "fifo", timeout=0.05, grace=60)


async def test_one_childs_output_is_anothers_input():
    async with spawn(shell("sleep 0.1; echo late"), stdout=PIPE) as first:
        assert (await run(["cat"], stdin=first.stdout)).stdout == b"late\n"
        with pytest.raises(anyio.ClosedResourceError):
            await first.stdout.receive()
        with pytest.raises(ValueError, match="given to another"):
            await run(["cat"], stdin=first.stdout)


async def test_yes_into_head_ends_both():
    async with spawn(["yes"], stdout=PIPE) as first:
        assert (await run(["head", "-1"], stdin=first.stdout)).stdout == b"y\n"
        assert await first.wait(30) == -signal.SIGPIPE


async def test_one_childs_input_is_anothers_output():
    async with spawn(["cat"], stdin=PIPE, stdout=PIPE) as second:
        await run(shell("echo a; echo b >&2"), stdout=second.stdin, stderr=second.stdin)
        assert await second.stdout.read() == b"a\nb\n"


async def test_a_stream_is_not_lost_to_a_child_that_cannot_have_it():
    async with spawn(["printf", "abc"], stdout=PIPE) as first:
        with pytest.raises(FileNotFoundError):
            await run(["/no/such"], stdin=first.stdout)
        assert await first.stdout.receive(1) == b"a"
        with pytest.raises(ValueError, match="read ahead"):
            await run(["cat"], stdin=first.stdout)
        assert (await run(["cat"], input=first.stdout)).stdout == b"bc"
