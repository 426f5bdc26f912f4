"""Text at a cut in the output, and a cut that a later reader inherits."""

import anyio
import pytest

from aiochild import DEVNULL, PIPE, ChildFailed, OutputLimitExceeded, run, shell, spawn
from tests.support import eventually

pytestmark = pytest.mark.anyio


@pytest.mark.parametrize(
    ("encoding", "before", "tail"),
    [
        ("utf-8", b"caf\xe9", "!"),
        ("utf-8", b"caf\xe9", "日本"),
        ("utf-8", b"\xf0\x9f\x98", "\n"),
        ("utf-16-le", b"a\0\0\xd8", "OK"),
        ("shift_jis", b"a\x93", "\nOK"),
    ],
)
async def test_a_broken_character_before_the_tail_takes_none_of_it(encoding, before, tail):
    data = tail.encode(encoding)
    options = {"max_output": len(data), "keep": "tail", "encoding": encoding}
    assert (await run(["cat"], input=before + data, **options)).stdout == tail


@pytest.mark.parametrize("encoding", ["utf-16", "utf-32"])
async def test_a_missing_byte_order_mark_hides_no_error(encoding):
    data = "abcd".encode(encoding)[len("".encode(encoding)) :]
    options = {"input": data, "encoding": encoding, "max_output": len(data) // 2}
    with pytest.raises(OutputLimitExceeded) as info:
        await run(["cat"], **options)
    assert info.value.result.stdout == "ab"
    for keep in ("head", "tail", "ends"):
        with pytest.raises(ChildFailed):
            await run(shell("cat; exit 3"), keep=keep, **options)


@pytest.mark.parametrize("stream", ["stdout", "stderr"])
@pytest.mark.parametrize("by_line", [False, True])
async def test_half_a_character_for_a_function_is_no_success(stream, by_line):
    options = {"stdout": DEVNULL, "stderr": DEVNULL, stream: [DEVNULL] if by_line else len}
    if by_line:
        options[f"on_{stream}"] = len
    script = shell(r"printf 'a\342\202'; printf 'a\342\202' >&2")
    with pytest.raises(UnicodeDecodeError):
        await run(script, text=True, errors="strict", **options)


@pytest.mark.parametrize("script", ["echo abcdef", "echo abcdef; exec yes"])
@pytest.mark.parametrize("second", [{}, {"text": True}, {"max_output": 9, "keep": "tail"}])
async def test_a_later_collect_still_tells_of_the_excess(script, second):
    async with spawn(shell(script), stdout=PIPE) as child:
        for options in ({"max_output": 4}, second):
            with pytest.raises(OutputLimitExceeded, match="4 bytes") as info:
                await child.collect(**options)
            assert info.value.result.stdout == ("abcd" if options.get("text") else b"abcd")
            assert info.value.result.stopped_by == "max_output"


@pytest.mark.parametrize(
    ("keep", "second", "expected"),
    [
        ("head", None, b"01234567\n[... 11 bytes omitted ...]\nabc"),
        ("ends", None, b"0123\n[... 11 bytes omitted ...]\n\xac\xe2\x82\xacabc"),
        ("ends", {"max_output": 99, "keep": "ends"}, b"0123\n[... 14 bytes omitted ...]\n\xacabc"),
        ("tail", {"text": True}, "€abc"),
    ],
)
async def test_the_cut_of_a_cancelled_collect_stays_where_it_was(tmp_path, keep, second, expected):
    script = shell("printf 0123456789€€€; until test -e go; do sleep 0.01; done; printf abc")
    async with spawn(script, cwd=tmp_path, stdout=PIPE) as child:
        async with anyio.create_task_group() as group:
            group.start_soon(lambda: child.collect(max_output=8, keep=keep))
            await eventually(lambda: child.stdout._pipe.size)
            group.cancel_scope.cancel()
        (tmp_path / "go").touch()
        rest = (
            await child.stdout.read() if second is None else (await child.collect(**second)).stdout
        )
    assert rest == expected
