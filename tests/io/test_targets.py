"""Functions, objects and lists as `stdout` and `stderr`, and `keep`."""

import io
import os
import socket
import tracemalloc
from contextlib import contextmanager

import anyio
import pytest

import aiochild
from aiochild import DEVNULL, INHERIT, PIPE, STDOUT, ChildTimeout, run, shell, spawn
from tests.support import SLOWDOWN, eventually, in_host, on_time, python

pytestmark = pytest.mark.anyio

NUMBERS = b"".join(b"%d\n" % n for n in range(1, 100_001))
SEQ = ["seq", "100000"]


async def test_a_function_gets_chunks_with_no_wait_for_a_newline(tmp_path):
    script = r"printf '\303'; sleep 0.02; printf '\251'; until [ -e é ]; do sleep 0.01; done"
    with on_time():
        result = await run(
            shell(script), cwd=tmp_path, text=True, stdout=lambda name: (tmp_path / name).touch()
        )
    assert (result.stdout, os.listdir(tmp_path)) == (None, ["é"])


class Duck:
    def __init__(self, nothing):
        self.got = nothing

    def write(self, data):
        self.got += data


@pytest.mark.parametrize("text", [False, True])
async def test_every_target_gets_the_same_bytes_as_the_type_that_it_takes(text, tmp_path):
    chunks, objects = [], [io.StringIO(), io.BytesIO(), Duck(""), Duck(b"")]

    async def slowly(chunk):
        await anyio.sleep(0.001)
        chunks.append(chunk if text else chunk.decode())

    (tmp_path / "path").write_bytes(NUMBERS * 2)
    with open(tmp_path / "file", "w") as file:
        targets = [PIPE, DEVNULL, slowly, tmp_path / "path", file, *objects]
        result = await run(SEQ, stdout=targets, text=text)
    assert result.stdout == (NUMBERS.decode() if text else NUMBERS) and not result.truncated
    assert "".join(chunks) == objects[0].getvalue() == objects[2].got == NUMBERS.decode()
    assert objects[1].getvalue() == objects[3].got == NUMBERS
    assert (tmp_path / "path").read_bytes() == (tmp_path / "file").read_bytes() == NUMBERS


def test_inherit_in_a_list_comes_after_what_the_host_printed():
    code = """
        print("first")
        result = aiochild.run_sync(["echo", "second"], stdout=[PIPE, aiochild.INHERIT])
        print(result.stdout, os.get_blocking(1))
        aiochild.run_sync(["echo", "last"], stdout=None)
    """
    assert in_host(code) == "first\nsecond\nb'second\\n' True\nlast\n"


async def test_targets_work_wherever_a_stream_is_taken(tmp_path):
    log, talker = tmp_path / "log", shell("echo o; echo e >&2")
    await aiochild.pipeline(talker, shell("cat; echo f >&2"), stdout=[log], stderr=[log])
    assert sorted(log.read_text().split()) == ["e", "f", "o"]
    await aiochild.pipeline(talker, ["cat"], stdout=[PIPE, log], stderr=STDOUT)
    assert sorted(log.read_text().split()) == ["e", "o"]
    async with aiochild.run_many([talker] * 3, stdout=[PIPE, log]) as jobs:
        assert [job.result.stdout async for job in jobs] == [b"o\n"] * 3
    assert log.read_text() == "o\n" * 3
    assert (await run(talker, pty=True, stdout=[PIPE, log])).stdout == log.read_bytes()


async def test_under_spawn_a_stream_and_its_targets_both_get_it_all(tmp_path):
    copy = io.BytesIO()
    async with spawn(SEQ, stdout=[PIPE, copy], stderr=len) as child:
        assert await child.stdout.receive_until(b"\n") == b"1" and child.stderr is None
    assert copy.getvalue() == NUMBERS and child.returncode == 0
    async with spawn(SEQ, stdout=[PIPE, tmp_path / "log"]) as child:
        await child.stdout.receive_exactly(10)
        assert (await child.collect()).stdout == NUMBERS[10:]
    assert (tmp_path / "log").read_bytes() == NUMBERS


@contextmanager
def stalled(kind, folder):
    if kind == "a FIFO with no reader":
        os.mkfifo(folder / "fifo")
        yield folder / "fifo"
    elif kind == "a function":
        yield lambda chunk: anyio.sleep(60)
    else:
        make = {"a pipe": os.pipe, "a terminal": os.openpty}.get(kind)
        ends = make() if make else [end.detach() for end in socket.socketpair()]
        try:
            yield ends[1]
            assert os.get_blocking(ends[1])
        finally:
            os.close(ends[0]), os.close(ends[1])


@pytest.mark.parametrize(
    "kind", ["a pipe", "a terminal", "a socket", "a FIFO with no reader", "a function"]
)
async def test_a_target_that_stalls_holds_the_child_back_but_not_the_timeout(kind, tmp_path):
    with stalled(kind, tmp_path) as target, on_time(), pytest.raises(ChildTimeout) as info:
        await run(["yes"], stdout=[PIPE, target], timeout=0.1 * SLOWDOWN, grace=60)
    assert info.value.result.truncated and len(info.value.stdout) < 4 * 2**20


async def test_a_target_that_goes_on_after_a_stall_loses_nothing(tmp_path):
    os.mkfifo(fifo := tmp_path / "fifo")
    async with spawn(SEQ, stdout=[fifo]):
        await anyio.sleep(0.03)
        async with spawn(["cat", fifo], stdout=tmp_path / "out"):
            pass
    assert (tmp_path / "out").read_bytes() == NUMBERS


async def test_a_target_that_raises_stops_the_child_and_is_heard_once():
    calls = []

    def refuse(chunk):
        calls.append(chunk)
        raise KeyError("no")

    with on_time():
        with pytest.raises(KeyError):
            await run(["yes"], stdout=[PIPE, refuse], grace=60)
        async with spawn(["cat"], stdin=PIPE, stdout=refuse) as child:
            await child.stdin.send(b"\n")
            with pytest.raises(KeyError):
                await child.wait()
            assert await child.wait() == -15
        with pytest.raises(KeyError):
            async with spawn(["echo"], stdout=refuse):
                pass
        with open("/dev/full", "wb") as full, pytest.raises(OSError, match=r"No space.*stderr"):
            await run(shell("yes >&2"), stderr=[PIPE, full])
    assert len(calls) == 3


async def test_what_was_read_reaches_its_targets_though_the_call_is_cancelled(tmp_path):
    chunks, script = [], "trap 'echo bye; exit' TERM; echo hi; while :; do sleep 0.01; done"
    with anyio.CancelScope() as scope:
        targets = [tmp_path / "log", chunks.append, lambda chunk: scope.cancel()]
        await run(shell(script), stdout=targets, stderr=DEVNULL)
    assert b"".join(chunks) == (tmp_path / "log").read_bytes() == b"hi\nbye\n"


@pytest.mark.parametrize(
    ("keep", "expected"),
    [
        ("head", b"1\n2\n3\n4\n5\n6\n7\n"),
        ("tail", b"\n99999\n100000\n"),
        ("ends", b"1\n2\n3\n4\n[... 588881 bytes omitted ...]\n100000\n"),
    ],
)
async def test_keep_lets_the_child_run_on(keep, expected):
    result = await run(SEQ, max_output=14, keep=keep)
    assert (result.stdout, result.truncated, result.ok) == (expected, True, True)
    result = await run(["seq", "7"], max_output=14, keep=keep)
    assert (result.stdout, result.truncated) == (NUMBERS[:14], False)


async def test_keep_bounds_the_memory():
    tracemalloc.start()
    try:
        result = await run(["head", "-c50000000", "/dev/zero"], max_output=2**20, keep="ends")
        assert tracemalloc.get_traced_memory()[1] < 5 * 2**20 and result.stdout_size == 50_000_000
    finally:
        tracemalloc.stop()


async def test_a_tail_of_text_is_whole_characters():
    code = "import sys; sys.stdout.buffer.write(('é😀\\n' * 1000).encode('utf-16-le'))"
    result = await run(python(code), encoding="utf-16-le", max_output=45, on_stdout=len)
    assert result.stdout == "\n" + "é😀\n" * 5


@pytest.mark.parametrize(
    ("options", "kind", "words"),
    [
        ({"keep": "middle"}, ValueError, "keep"),
        ({"keep": "tail", "max_output": None}, ValueError, "max_output"),
        ({"keep": "tail", "stdout": print, "stderr": INHERIT}, ValueError, "keep needs"),
        ({"stdout": []}, ValueError, "stdout"),
        ({"stdout": [PIPE, "log"]}, TypeError, "stdout.*Path"),
        ({"stderr": [STDOUT, print]}, ValueError, "stderr.*STDOUT"),
        ({"stdout": [PIPE, 987]}, OSError, "stdout"),
        ({"stdin": print}, TypeError, "stdin"),
        ({"stdin": [PIPE]}, TypeError, "stdin"),
        ({"line_ends": "", "on_stdout": len}, ValueError, "line_ends"),
        ({"line_ends": b"\0", "on_stdout": len}, TypeError, "line_ends"),
        ({"line_ends": "\0"}, ValueError, "line_ends needs"),
    ],
)
def test_what_cannot_work_is_refused_by_name(options, kind, words, tmp_path):
    with pytest.raises(kind, match=words):
        aiochild.run_sync(["touch", tmp_path / "ran"], **options)
    assert not (tmp_path / "ran").exists()


def test_a_path_in_a_list_that_cannot_be_opened_starts_nothing(tmp_path):
    with pytest.raises(FileNotFoundError, match="for stderr"):
        aiochild.run_sync(["touch", tmp_path / "ran"], stdout=print, stderr=[tmp_path / "a" / "b"])
    assert not (tmp_path / "ran").exists()


@pytest.mark.parametrize("option", ["stdout", "on_stdout"])
async def test_half_a_character_at_the_end_does_not_hide_why_it_ended(option):
    pieces = []
    with pytest.raises(aiochild.ChildFailed):
        script = shell(r"printf 'a\0b'; exit 3")
        await run(script, encoding="utf-16-le", **{option: pieces.append})
    assert "".join(pieces) == "a\N{REPLACEMENT CHARACTER}"


async def test_a_target_that_raises_after_the_exit_does_not_hold_up_the_block():
    async def late(chunk):
        await eventually(lambda: is_over)
        raise KeyError

    is_over = False
    with anyio.fail_after(20):
        async with spawn(["echo"], stdout=[PIPE, late]) as child:
            await child.wait()
            await child.stop()
            is_over = True
            with pytest.raises(KeyError):
                await child.collect()
            assert (await child.collect()).truncated


@pytest.mark.parametrize("method", ["aclose", "collect"])
def test_a_target_cannot_wait_for_its_own_output(loop_name, method):
    code = f"""
        async def main():
            async def target(chunk):
                await child.{method}()
            try:
                async with spawn(["cat"], stdin=PIPE, stdout=target) as child:
                    await child.stdin.send(b"hi")
            except RuntimeError as error:
                print(error)
        signal.alarm(20)
        go(main)
    """
    assert "own callback" in in_host(code, loop_name)
