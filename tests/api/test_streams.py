"""A child's streams."""

import anyio
import anyio.abc
import pytest
from anyio.streams.text import TextReceiveStream

from aiochild import PIPE, shell, spawn
from tests.support import on_each_loop, python

pytestmark = on_each_loop


def printing(text):
    return spawn(["printf", "%s", text], stdout=PIPE)


async def test_they_are_anyio_streams():
    async with spawn(["cat"], stdin=PIPE, stdout=PIPE) as child:
        assert isinstance(child.stdin, anyio.abc.ByteSendStream)
        assert isinstance(child.stdout, anyio.abc.ByteReceiveStream)
        async with child.stdin:
            await child.stdin.send("é".encode())
        assert [text async for text in TextReceiveStream(child.stdout)] == ["é"]
        with pytest.raises(anyio.EndOfStream):
            await child.stdout.receive()


async def test_the_ways_of_reading_can_be_mixed():
    async with printing("a\nb\nc\nd--e\n\nf") as child:
        out, lines = child.stdout, child.stdout.lines()
        assert await anext(lines) == b"a"
        assert await out.receive_exactly(2) == b"b\n"
        assert await anext(out.lines(text=True, keepends=True)) == "c\n"
        assert await out.receive_until(b"--") == b"d"
        assert [line async for line in lines] == [b"e", b"", b"f"]
        assert await out.read() == b""


async def test_a_read_that_falls_short_keeps_what_came():
    async with printing("abc") as child:
        with pytest.raises(anyio.IncompleteRead):
            await child.stdout.receive_exactly(4)
        with pytest.raises(anyio.IncompleteRead):
            await child.stdout.receive_until(b"\n")
        assert await child.stdout.read() == b"abc"


async def test_a_long_line_arrives_whole():
    async with spawn(python("print('x' * 2**21); print('y')"), stdout=PIPE) as child:
        assert [len(line) async for line in child.stdout.lines()] == [2**21, 1]


async def test_a_line_past_the_limit_is_an_error_in_its_turn():
    async with printing("abc\nabcd\n") as child:
        lines = child.stdout.lines(max_bytes=3)
        assert await anext(lines) == b"abc"
        with pytest.raises(anyio.DelimiterNotFound, match="3 bytes"):
            await anext(lines)
        assert await child.stdout.receive_until(b"\n", max_bytes=4) == b"abcd"


async def test_many_lines_keep_their_order():
    async with spawn(["seq", "100000"], stdout=PIPE) as child:
        assert [int(line) async for line in child.stdout.lines()] == list(range(1, 100_001))


@pytest.mark.parametrize(
    "read",
    [
        lambda out, lines: out.read(),
        lambda out, lines: out.receive_exactly(4),
        lambda out, lines: out.receive_until(b"\r\n"),
        lambda out, lines: anext(lines),
    ],
    ids=["read", "exactly", "until", "lines"],
)
async def test_a_cancelled_read_loses_nothing(read):
    async with spawn(["cat"], stdin=PIPE, stdout=PIPE) as child:
        lines = child.stdout.lines(text=True)
        await child.stdin.send(b"a\xc3")
        with anyio.move_on_after(0.02) as scope:
            await read(child.stdout, lines)
        assert scope.cancelled_caught
        await child.stdin.send(b"\xa9\n")
        assert await anext(lines) == "aé"


async def test_misuse_gets_anyios_errors():
    async with spawn(shell("exec <&-; echo; exec sleep 60"), stdin=PIPE, stdout=PIPE) as child:
        await child.stdout.receive()
        with pytest.raises(anyio.BrokenResourceError):
            await child.stdin.send(b"x")

        async def interrupted():
            with pytest.raises(anyio.ClosedResourceError):
                await child.stdout.receive()

        async with anyio.create_task_group() as group:
            group.start_soon(interrupted)
            await anyio.wait_all_tasks_blocked()
            with pytest.raises(anyio.BusyResourceError):
                await child.stdout.receive()
            await child.stdout.aclose()
        child.kill()
    with pytest.raises(anyio.ClosedResourceError):
        await child.stdin.send(b"x")
