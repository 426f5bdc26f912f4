"""`expect`, `line_ends` and `Pty`."""

import re

import anyio
import pytest

from aiochild import PIPE, Pty, run, shell, spawn
from tests.support import on_time, python

pytestmark = pytest.mark.anyio


def printing(text):
    return spawn(["printf", text], stdout=PIPE)


async def test_it_gives_the_match_and_leaves_the_rest():
    async with printing(r"é \377 a.b? id=42; rest\n") as child:
        match = await child.stdout.expect("a.b?")
        assert match.string[: match.start()] == "é \udcff "
        match = await child.stdout.expect(re.compile(rb"id=(\d+)"))
        assert (match.string[: match.start()], match[1]) == (b" ", b"42")
        assert await child.stdout.read() == b"; rest\n"


async def test_a_match_can_span_chunks_and_characters():
    async with spawn(["cat"], stdin=PIPE, stdout=PIPE) as child:
        for piece in (b"caf", b"\xc3"):
            await child.stdin.send(piece)
            with pytest.raises(TimeoutError, match=r"'café>' did not come within 0.02 s"):
                await child.stdout.expect("café>", timeout=0.02)
        with anyio.move_on_after(0.01):
            await child.stdout.expect("café>")
        await child.stdin.send(b"\xa9> ")
        assert (await child.stdout.expect("café>")).start() == 0


async def test_its_errors_show_the_last_output_and_lose_nothing():
    async with spawn(shell("echo login:; read x"), stdin=PIPE, stdout=PIPE) as child:
        await child.stdout.expect(re.compile("(?=login)"))
        with pytest.raises(TimeoutError, match=r"\n  login:$"):
            await child.stdout.expect("password", timeout=0)
        with pytest.raises(anyio.DelimiterNotFound):
            await child.stdout.expect(":", max_bytes=2)
        await child.stdin.aclose()
        with pytest.raises(anyio.IncompleteRead, match=r"\n  login:$"):
            await child.stdout.expect("password")
        assert await child.stdout.read() == b"login:\n"
        for bad in ("", 5):
            with pytest.raises((TypeError, ValueError), match="pattern"):
                await child.stdout.expect(bad)


async def test_endless_output_stretches_neither_bound():
    async with spawn(["yes"], stdout=PIPE) as child:
        with pytest.raises(anyio.DelimiterNotFound):
            await child.stdout.expect("n", max_bytes=100_000)
        with on_time(), pytest.raises(TimeoutError):
            await child.stdout.expect("n", timeout=0.01, max_bytes=2**40)


async def test_many_matches_and_long_ones():
    async with spawn(shell("seq 5000; echo BEGIN; seq 30000; echo END"), stdout=PIPE) as child:
        for number in range(1, 5001):
            assert int((await child.stdout.expect(re.compile(r"(\d+)\n")))[1]) == number
        match = await child.stdout.expect(re.compile(r"BEGIN(.*)END", re.S))
        assert len(match[1].split()) == 30000


async def test_line_ends():
    progress = r"10%%\r20%%\r\ndone\n\nlast"
    expected, lines = [b"10%", b"20%", b"done", b"", b"last"], []
    await run(["printf", progress], on_stdout=lines.append, line_ends="\r\n")
    async with printing(progress) as child:
        assert [line async for line in child.stdout.lines(line_ends="\r\n")] == lines == expected
    async with printing(r"a\nb\0c\0d") as child:
        assert await anext(child.stdout.lines(text=True, line_ends="\0")) == "a\nb"
        assert await child.stdout.read() == b"c\0d"


async def test_a_line_that_ends_in_cr_comes_at_once():
    async with spawn(["cat"], stdin=PIPE, stdout=PIPE) as child:
        for sent, line in ((b"a\r", b"a"), (b"\nb\n", b"b")):
            await child.stdin.send(sent)
            assert await anext(child.stdout.lines(line_ends="\r\n")) == line


async def test_a_pty_has_a_size_and_may_not_echo():
    result = await run(shell("read x; stty size"), pty=Pty(30, 99, echo=False), input="secret\n")
    assert result.stdout == b"30 99\r\n"
    assert (await run(shell("read x"), pty=Pty(), input="seen\n")).stdout == b"seen\r\n"
    for bad in ({"rows": 0}, {"columns": "80"}, {"raw": "yes"}):
        with pytest.raises((TypeError, ValueError), match=next(iter(bad))):
            Pty(**bad)


async def test_a_raw_pty_passes_every_byte_unchanged():
    data = bytes(range(256)) * 40
    result = await run(["head", "-c", str(len(data))], pty=Pty(raw=True), input=data, timeout=60)
    assert result.stdout == data


@pytest.mark.parametrize("given", [None, "one\n", "half"])
async def test_every_later_read_of_the_terminal_sees_the_end(given):
    code = "import os; print([os.read(0, 99) for _ in range(5)][1:])"
    result = await run(python(code), pty=Pty(echo=False), input=given, timeout=60)
    assert result.stdout == b"[b'', b'', b'', b'']\r\n"


async def test_a_background_writer_that_survives_the_hang_up_gets_its_linger():
    script = "trap '' HUP; (sleep $1; echo late) & echo early"
    result = await run(shell(script, "0.05"), pty=True, linger=60)
    assert (result.stdout, result.truncated) == (b"early\r\nlate\r\n", False)
    result = await run(shell(script, "60"), pty=True, linger=0.02)
    assert (result.stdout, result.truncated) == (b"early\r\n", True)


@pytest.mark.parametrize("is_early", [False, True])
@pytest.mark.parametrize("reader", ["read", "lines"])
async def test_the_lf_of_a_line_that_was_taken_at_its_cr_reaches_no_reader(reader, is_early):
    async with spawn(["cat"], stdin=PIPE, stdout=PIPE) as child:
        await child.stdin.send(b"x\r")
        assert await anext(lines := child.stdout.lines(line_ends="\r\n")) == b"x"
        if is_early:
            with pytest.raises(TimeoutError):
                await child.stdout.expect("z", timeout=0)
        await child.stdin.send(b"\ny\r\n")
        await child.stdin.aclose()
        if reader == "read":
            assert await child.stdout.read() == b"y\r\n"
        else:
            assert [line async for line in lines] == [b"y"]


async def test_a_literal_that_begins_at_max_bytes_may_come_a_byte_at_a_time():
    script = shell(r"printf 'a\342\202'; sleep 0.1; printf '\254'")
    async with spawn(script, stdout=PIPE) as child:
        assert (await child.stdout.expect("€", max_bytes=1)).string == "a€"


@pytest.mark.parametrize("is_waiting", [False, True])
async def test_such_an_lf_alone_is_nothing_to_receive(is_waiting):
    script = shell(r"printf 'x\r'; read go; sleep 0.05; echo; sleep 0.2; printf y")
    async with spawn(script, stdin=PIPE, stdout=PIPE) as child:
        assert await anext(child.stdout.lines(line_ends="\r\n")) == b"x"
        await child.stdin.aclose()
        await anyio.sleep(0 if is_waiting else 0.15)
        with on_time():
            assert await child.stdout.receive() == b"y"
