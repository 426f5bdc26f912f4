"""A result tells the truth, in a pipeline as in `run`."""

import dataclasses

import pytest

import aiochild
from aiochild import DEVNULL, PIPE, STDOUT, ChildFailed, Command, pipeline, run, shell, spawn
from tests.support import SLOWDOWN, on_time

pytestmark = pytest.mark.anyio


async def result_of(call):
    try:
        return await call
    except aiochild.ChildError as error:
        return error.result


async def test_stopped_by_says_why():
    for options, why in [
        ({"timeout": 0.01}, "timeout"),
        ({"idle_timeout": 0.01}, "idle_timeout"),
        ({"max_output": 1}, "max_output"),
    ]:
        assert (await result_of(run(shell("echo hi; exec sleep 60"), **options))).stopped_by == why
    assert (await result_of(run(shell("kill $$")))).stopped_by is None
    async with spawn(["sleep", "60"]) as child:
        await child.stop()
        assert (await child.collect()).stopped_by == "request"
    async with spawn(["true"]) as child:
        await child.wait()
        await child.stop()
        assert (await child.collect()).stopped_by is None


async def test_sizes_count_what_was_written():
    result = await run(shell("seq 1000; echo é >&2"), max_output=10, keep="tail", text=True)
    assert (result.stdout_size, result.stderr_size) == (3893, 3)
    result = await run(["echo"], stdout=len, stderr=DEVNULL)
    assert (result.stdout, result.stdout_size, result.stderr_size) == (None, 1, None)
    result = await pipeline(shell("echo a >&2; echo bb"), shell("cat; echo c >&2"))
    assert (result.stdout_size, result.stderr_size, result.stages[0].stdout_size) == (3, 4, None)


async def test_ok_codes_hold_for_each_stage():
    grep = Command(["grep", "absent"], ok_codes=(0, 1))
    assert (await run(grep)).ok and (await pipeline(["echo"], grep, ["cat"])).ok
    with pytest.raises(ChildFailed, match="`false`"):
        await pipeline(["false"], grep)
    with pytest.raises(ChildFailed, match="code 0"):
        await run(["true"], ok_codes=[1])
    for bad in ([], [256], 0, ["0"]):
        with pytest.raises((TypeError, ValueError), match="ok_codes"):
            Command(["a"], ok_codes=bad)


async def test_only_the_stages_that_were_stopped_timed_out():
    result = await result_of(pipeline(["true"], ["sleep", "60"], ["cat"], timeout=0.3 * SLOWDOWN))
    marks = [(stage.timed_out, stage.stopped_by) for stage in result.stages]
    assert marks == [(False, None), (True, "timeout"), (True, "timeout")]
    assert result.stages[0].ok and result.timed_out
    with pytest.raises(aiochild.ChildTimeout, match="`sleep 60`"):
        await pipeline(["sleep", "60"], ["false"], timeout=0.3 * SLOWDOWN)


@pytest.mark.parametrize("position", [0, 1])
async def test_the_stage_that_passes_the_cap_is_blamed(position):
    stages = [["sleep", "60"]]
    stages.insert(position, shell("sleep 0.05; yes >&2"))
    with on_time(), pytest.raises(aiochild.OutputLimitExceeded, match="yes") as info:
        await pipeline(*stages, max_output=10)
    assert info.value.result.stages[position].stopped_by == "max_output"
    assert info.value.result.stages[1 - position].stopped_by == "request"


async def test_output_that_does_not_decode_hides_no_failure():
    strict = {"text": True, "errors": "strict"}
    for stages in (
        (shell(r"printf '\377'; exit 3"), ["cat"]),
        (shell(r"printf '\377' >&2"), shell("exit 3")),
    ):
        with pytest.raises(ChildFailed, match="code 3"):
            await pipeline(*stages, **strict)
    with pytest.raises(UnicodeDecodeError):
        await pipeline(["printf", r"\377"], ["cat"], **strict)


@pytest.mark.parametrize("options", [{"stderr": STDOUT}, {"pty": True}])
async def test_a_message_ends_with_the_output_where_the_streams_are_joined(options):
    failing = shell("echo why >&2; exit 3")
    with pytest.raises(ChildFailed, match=r"\n  why$"):
        await run(failing, **options)
    with pytest.raises(ChildFailed, match=r"\n  why$"):
        await pipeline(failing, ["cat"], stderr=STDOUT)
    with pytest.raises(ChildFailed, match=r"code 3$"):
        await run(shell("echo data; exit 3"), stderr=DEVNULL)


@pytest.mark.parametrize("streams", [["stderr"], ["stdout"], ["stdout", "stderr"]])
async def test_a_pipeline_borrows_a_stream_as_run_does(streams, tmp_path):
    talker = shell("echo a >&2; cat; echo b")
    async with spawn(["cat"], stdin=PIPE, stdout=PIPE) as child:
        options = dict.fromkeys(streams, child.stdin)
        with pytest.raises(FileNotFoundError):
            await pipeline(["/no/such"], talker, **options)
        await pipeline(talker, talker, **options)
        expected = b"aa" * ("stderr" in streams) + b"bb" * ("stdout" in streams)
        assert bytes(sorted(await child.stdout.read())).strip() == expected
        with pytest.raises(ValueError, match="given to another child"):
            await pipeline(["touch", tmp_path / "ran"], talker, **options)
    assert not (tmp_path / "ran").exists()


async def test_any_field_can_be_replaced():
    result = await result_of(run(["sleep", "60"], timeout=0.01))
    assert result.timed_out and not dataclasses.replace(result, timed_out=False).timed_out
