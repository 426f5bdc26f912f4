"""`run`: status, input, output and its limits."""

import array
import io
import signal
import subprocess

import anyio
import pytest

import aiochild
from aiochild import DEVNULL, INHERIT, PIPE, STDOUT, run, shell
from tests.support import on_each_loop_and_backend, on_time, python

pytestmark = on_each_loop_and_backend


async def test_captures_both_streams_and_the_status():
    command = shell("echo out; echo err >&2; echo $$")
    result = await run(command)
    assert (result.stdout, result.stderr) == (b"out\n%d\n" % result.pid, b"err\n")
    assert (result.returncode, result.command, result.stages) == (0, command, ())
    assert result.ok and not result.timed_out and not result.truncated
    assert result.check() is result
    assert result.duration > 0 and result.usage.user_time + result.usage.system_time > 0


async def test_a_failure_raises_unless_unchecked():
    command = shell("echo partial; echo why >&2; exit 3")
    with pytest.raises(subprocess.CalledProcessError, match=r"exited with code 3.*\n  why") as info:
        await run(command)
    error = info.value
    assert isinstance(error, aiochild.ChildFailed)
    assert (error.returncode, error.stdout, error.stderr) == (3, b"partial\n", b"why\n")
    result = await run(command, check=False)
    assert result.returncode.code == 3 and not result.ok


async def test_death_by_signal_and_exit_127_are_told_apart_from_a_failed_start():
    killed = await run(shell("kill -KILL $$"), check=False)
    assert (killed.returncode, killed.returncode.signal) == (-9, signal.SIGKILL)
    assert (await run(shell("exit 127"), check=False)).returncode == 127


async def test_text_is_decoded_and_newlines_are_kept():
    assert (await run(["cat"], input="é\r\n", text=True)).stdout == "é\r\n"
    assert (await run(["cat"], input=b"\xff", text=True)).stdout == "\udcff"
    assert (await run(["cat"], input=b"\xe9", encoding="latin-1")).stdout == "é"
    assert (await run(["cat"], input="é")).stdout == "é".encode()


async def test_bad_text_raises_but_does_not_hide_a_failure():
    with pytest.raises(UnicodeDecodeError):
        await run(["cat"], input=b"\xff", text=True, errors="strict")
    with pytest.raises(aiochild.ChildFailed) as info:
        await run(shell("cat; exit 1"), input=b"a\xff", text=True, errors="strict")
    assert info.value.stdout == "a\ufffd"


async def test_large_input_and_output_do_not_deadlock():
    data = bytes(range(256)) * 16384
    result = await run(["tee", "/dev/stderr"], input=data)
    assert result.stdout == data and result.stderr == data


async def test_input_that_is_not_read_is_no_error():
    assert (await run(shell("exit 3"), input=bytes(2_000_000), check=False)).returncode == 3


@pytest.mark.parametrize("options", [{"input": b""}, {"input": []}, {"stdin": PIPE}, {}])
async def test_no_input_is_an_end_of_file(options):
    assert (await run(["cat"], timeout=30, **options)).stdout == b""


async def test_input_can_be_any_buffer_or_iterable():
    async def slowly():
        yield b"a"
        await anyio.sleep(0.01)
        yield "b"

    for given, expected in [
        (array.array("H", [0x6161]), b"aa"),
        (memoryview(b"abcd")[::2], b"ac"),
        ([b"a", "", "é", bytearray(b"c")], "aéc".encode()),
        (io.BytesIO(b"1\n2\n"), b"1\n2\n"),
        (slowly(), b"ab"),
    ]:
        assert (await run(["cat"], input=given)).stdout == expected


async def test_streamed_text_has_one_byte_order_mark():
    assert (await run(["cat"], input=["a", "b"], encoding="utf-16")).stdout == "ab"


async def test_endless_input_ends_with_the_child():
    result = await run(["head", "-c", "3"], input=iter(lambda: b"abc" * 100, None))
    assert result.stdout == b"abc"


async def test_an_input_that_raises_stops_the_child_before_it_sees_an_end(tmp_path):
    def broken():
        yield b"half"
        raise KeyError("source")

    with pytest.raises(KeyError, match="source"):
        await run(shell("cat && touch committed"), input=broken(), cwd=tmp_path)
    assert not (tmp_path / "committed").exists()
    with pytest.raises(TypeError, match="must yield bytes or str"):
        await run(["cat"], input=[1])


async def test_the_output_cap_stops_the_child_and_keeps_the_head():
    with on_time(), pytest.raises(aiochild.OutputLimitExceeded, match="max_output") as info:
        await run(["yes"], max_output=1000, check=False)
    result = info.value.result
    assert result.stdout == b"y\n" * 500
    assert result.truncated and not result.ok and not result.timed_out


async def test_the_cap_is_exact():
    assert (await run(["printf", "abc"], max_output=3)).stdout == b"abc"
    assert (await run(["printf", "abc"], max_output=None)).stdout == b"abc"
    with pytest.raises(aiochild.OutputLimitExceeded):
        await run(shell("printf abcd >&2"), max_output=3)


async def test_streams_can_be_merged_dropped_or_inherited(capfd):
    both = shell("echo 1; echo 2 >&2")
    merged = await run(both, stderr=subprocess.STDOUT)
    assert (merged.stdout, merged.stderr) == (b"1\n2\n", None)
    assert (await run(both, stdout=DEVNULL, stderr=STDOUT)).stdout is None
    await run(both, stdout=INHERIT, stderr=None)
    assert capfd.readouterr() == ("1\n", "2\n")
    await run(both, stdout=INHERIT, stderr=STDOUT)
    assert capfd.readouterr() == ("1\n2\n", "")


async def test_many_at_once_keep_their_own_output():
    outputs = {}

    async def one(number):
        outputs[number] = (await run(["echo", str(number)])).stdout

    async with anyio.create_task_group() as group:
        for number in range(60):
            group.start_soon(one, number)
    assert outputs == {number: b"%d\n" % number for number in range(60)}


async def test_peak_memory_is_the_childs_own_or_unknown():
    assert (await run(["true"])).usage.max_rss is None
    exact = (await run(["true"], contain="tree")).usage.max_rss
    assert 0 < exact < 8 * 2**20


async def test_start_in_a_task_group_gives_the_running_child():
    async with anyio.create_task_group() as group:
        child = await group.start(run, ["sleep", "60"])
        assert (child.returncode, child.stdout, child.stderr) == (None, None, None)
        assert await child.stop() == -signal.SIGTERM


async def test_a_started_run_leaves_a_piped_stdin_to_the_caller():
    results = []

    async def cat(task_status):
        results.append(await run(["cat"], stdin=PIPE, task_status=task_status))

    async with anyio.create_task_group() as group:
        child = await group.start(cat)
        await child.stdin.send(b"hello")
        await child.stdin.aclose()
    assert results[0].stdout == b"hello"


async def test_a_start_that_fails_raises_in_the_starter():
    async with anyio.create_task_group() as group:
        with pytest.raises(FileNotFoundError):
            await group.start(run, ["/no/such/program"])


async def test_a_child_that_closes_its_output_is_still_awaited():
    code = "import os, time; os.close(1); os.close(2); time.sleep(0.1); os._exit(5)"
    assert (await run(python(code), check=False)).returncode == 5


async def test_an_input_generator_may_reuse_its_buffer():
    def chunks():
        buffer = bytearray()
        for word in (b"one", b"two" * 50_000, b"three"):
            buffer += word
            yield buffer
            buffer.clear()

    assert (await run(["cat"], input=chunks())).stdout == b"one" + b"two" * 50_000 + b"three"


async def test_the_search_goes_past_a_file_that_is_no_program(tmp_path):
    (tmp_path / "echo").write_bytes(b"\0junk")
    (tmp_path / "echo").chmod(0o755)
    assert (await run(["echo", "a"], env={"PATH": f"{tmp_path}:/bin:/usr/bin"})).stdout == b"a\n"
    with pytest.raises(OSError, match="Exec format error"):
        await run(["echo"], env={"PATH": f"{tmp_path}:/nowhere"})
