"""`on_stdout` and `on_stderr`."""

import contextvars
import time
import tracemalloc

import anyio
import pytest

import aiochild
from aiochild import PIPE, ChildTimeout, run, shell
from tests.support import SLOWDOWN, eventually, on_each_loop, on_time, python

pytestmark = on_each_loop


async def test_plain_and_async_callbacks_get_each_line():
    out, err = [], []
    variable = contextvars.ContextVar("variable")
    variable.set("seen")

    async def on_stderr(line):
        await anyio.sleep(0)
        err.append((line, variable.get()))

    script = r"printf 'a\n\nb\r\nc'; echo e >&2"
    result = await run(shell(script), on_stdout=out.append, on_stderr=on_stderr)
    assert (out, err) == ([b"a", b"", b"b\r", b"c"], [(b"e", "seen")])
    assert result.stdout == b"a\n\nb\r\nc"


async def test_lines_come_while_the_child_runs(tmp_path):
    script = "echo go; while [ ! -e go ]; do sleep 0.01; done"
    with on_time():
        await run(
            shell(script), cwd=tmp_path, text=True, on_stdout=lambda n: (tmp_path / n).touch()
        )


@pytest.mark.parametrize("encoding", ["utf-8", "utf-16"])
async def test_text_is_decoded_across_chunks(encoding):
    text = "é\u010a€\n😀"
    code = f"""
        import os, time
        for byte in {text.encode(encoding)!r}:
            os.write(1, bytes([byte])); time.sleep(0.002)
    """
    lines = []
    await run(python(code), encoding=encoding, errors="strict", on_stdout=lines.append)
    assert lines == text.split("\n")


async def test_an_exception_stops_the_child_and_arrives_bare():
    def refuse(line):
        raise KeyError(line)

    with on_time(), pytest.raises(KeyError, match="y"):
        await run(shell("yes >&2 & yes"), on_stdout=refuse, on_stderr=refuse, grace=60)


async def test_past_the_cap_the_tail_is_kept_and_the_child_goes_on():
    lines = []
    result = await run(["seq", "50000"], on_stdout=lines.append, max_output=12)
    assert (result.stdout, result.truncated, result.ok) == (b"49999\n50000\n", True, True)
    assert len(lines) == 50000


async def stuck(line):
    await anyio.sleep(60)


@pytest.mark.parametrize("callback", [stuck, lambda line: time.sleep(0.01)], ids=["async", "plain"])
async def test_a_slow_consumer_holds_the_child_back_but_not_the_timeout(callback):
    with on_time(), pytest.raises(ChildTimeout) as info:
        await run(["yes"], on_stdout=callback, timeout=0.2, grace=60)
    assert len(info.value.stdout) < 2**20


async def test_a_consumer_that_cannot_finish_in_time_is_a_timeout():
    with on_time(), pytest.raises(ChildTimeout) as info:
        await run(["echo", "hi"], on_stdout=stuck, timeout=0.2 * SLOWDOWN)
    assert (info.value.stdout, info.value.result.returncode) == (b"hi\n", 0)


async def test_a_slow_consumer_is_not_a_silent_child_nor_a_straggler():
    sizes = []

    async def slow_at_first(line):
        sizes.append(len(line))
        if len(sizes) in (1, 9):
            await anyio.sleep(0.35 * SLOWDOWN)

    script = "for i in 1 2 3 4 5 6 7 8 9 10; do printf '%99999s\\n'; done"
    result = await run(
        shell(script), on_stdout=slow_at_first, idle_timeout=0.3 * SLOWDOWN, linger=0
    )
    assert sizes == [99999] * 10 and not result.truncated


async def test_memory_stays_bounded():
    tracemalloc.start()
    try:
        script = "yes $(printf %09999d 0) | head -c 20000000"
        await run(shell(script), on_stdout=len, max_output=1000)
        assert tracemalloc.get_traced_memory()[1] < 4_000_000
    finally:
        tracemalloc.stop()


async def test_an_endless_line_is_an_error():
    with pytest.raises(aiochild.OutputLimitExceeded, match="line longer"):
        await run(["cat", "/dev/zero"], on_stdout=len, max_output=10)


async def test_lines_that_were_read_ahead_are_not_cut_to_max_output():
    chunks, lines = [], []
    async with aiochild.spawn(["printf", r"a\nb\nc\n"], stdout=[PIPE, chunks.append]) as child:
        await eventually(lambda: chunks)
        result = await child.collect(on_stdout=lines.append, max_output=2, keep="head")
    assert (result.stdout, len(lines)) == (b"a\n", 3)


@pytest.mark.parametrize("options", [{"on_stdout": len}, {"keep": "tail"}, {"keep": "ends"}])
@pytest.mark.parametrize("size", [1000, 1001, 50_000])
async def test_a_result_is_truncated_however_little_was_dropped(options, size):
    result = await run(["head", "-c", str(size), "/dev/zero"], max_output=1000, **options)
    assert (result.stdout.count(0), result.truncated) == (1000, size > 1000)
