"""`pipeline`."""

import grp
import os
import pickle
import signal

import pytest

import aiochild
from aiochild import STDOUT, ChildFailed, ChildTimeout, pipeline, shell
from tests.support import SLOWDOWN, on_each_loop, on_time, python
from tests.support.processes import is_alive, wait_until

pytestmark = on_each_loop

TALKERS = (shell("echo data; echo one >&2"), shell("tr a-z A-Z; echo two >&2"))


async def test_data_flows_through_the_stages():
    result = await pipeline(["sort"], ["uniq"], ["tr", "a-z", "A-Z"], input="b\na\nb\n", text=True)
    assert result.stdout == "A\nB\n" and result.ok
    assert [stage.command.argv[0] for stage in result.stages] == ["sort", "uniq", "tr"]
    assert len(pickle.loads(pickle.dumps(result)).stages) == 3
    assert (await pipeline(["echo"])).stdout == b"\n"


async def test_stages_share_one_kernel_pipe():
    result = await pipeline(shell("readlink /proc/$$/fd/1; true"), shell("cat; readlink /dev/fd/0"))
    written, read = result.stdout.split()
    assert written == read and read.startswith(b"pipe:")


async def test_each_stage_has_its_own_stderr():
    lines = []
    result = await pipeline(*TALKERS, on_stderr=lines.append)
    assert [stage.stderr for stage in result.stages] == [b"one\n", b"two\n"]
    assert (result.stdout, result.stderr, sorted(lines)) == (
        b"DATA\n",
        b"one\ntwo\n",
        [b"one", b"two"],
    )


async def test_merged_stderr_never_becomes_the_next_stages_input():
    result = await pipeline(*TALKERS, stderr=STDOUT)
    assert sorted(result.stdout.split()) == [b"DATA", b"one", b"two"]


async def test_stages_do_not_overwrite_each_other_in_a_file(tmp_path):
    out, err = tmp_path / "out", tmp_path / "err"
    for target, expected in ((err, ["one", "two"]), (out, ["DATA", "one", "two"])):
        out.write_text("old " * 9)
        err.write_text("old " * 9)
        await pipeline(*TALKERS, stdout=out, stderr=target)
        assert sorted(target.read_text().split()) == expected
        assert "old" not in out.read_text()


async def test_it_fails_as_the_last_failing_stage_does():
    stages = shell("echo first >&2; exit 3"), shell("echo second >&2; exit 4"), ["echo", "out"]
    with pytest.raises(ChildFailed, match=r"code 4.*:\n  second$") as info:
        await pipeline(*stages)
    result = info.value.result
    assert [stage.returncode for stage in result.stages] == [3, 4, 0]
    assert (result.returncode, result.stdout) == (4, b"out\n")
    assert not (await pipeline(*stages, check=False)).ok


async def test_only_an_earlier_stage_may_die_of_sigpipe():
    result = await pipeline(["yes"], ["head", "-1"])
    assert (result.stdout, result.ok, result.stages[0].returncode) == (b"y\n", True, -13)
    with pytest.raises(ChildFailed):
        await pipeline(["true"], shell("kill -PIPE $$"))


@pytest.mark.parametrize("timeout", [0, 0.05])
async def test_one_timeout_covers_all_stages(timeout):
    with on_time(), pytest.raises(ChildTimeout):
        await pipeline(["true"], ["sleep", "60"], ["cat"], timeout=timeout, grace=60)


async def test_output_of_any_stage_is_not_silence():
    script = f"for i in 1 2 3 4 5 6 7 8; do echo >&2; sleep {0.05 * SLOWDOWN}; done"
    assert (await pipeline(shell(script), ["cat"], idle_timeout=0.35 * SLOWDOWN)).ok


async def test_the_cap_stops_every_stage():
    with on_time(), pytest.raises(aiochild.OutputLimitExceeded):
        await pipeline(["sleep", "60"], ["yes"], max_output=10)


@pytest.mark.parametrize("position", [0, 1, 2])
async def test_a_stage_that_cannot_start_stops_the_others(position):
    stages = [["sleep", "60"], ["sleep", "60"]]
    stages.insert(position, ["no-such-stage"])
    with on_time(), pytest.raises(FileNotFoundError, match="no-such-stage"):
        await pipeline(*stages)


async def test_bad_arguments_start_nothing(tmp_path):
    touch = ["touch", tmp_path / "ran"]
    with pytest.raises(ValueError, match="at least one"):
        await pipeline()
    with pytest.raises(TypeError, match="shell"):
        await pipeline(touch, "wc -l")
    with pytest.raises(ValueError, match="pty"):
        await pipeline(touch, pty=True)
    assert not (tmp_path / "ran").exists()


async def test_merged_output_is_read_until_every_stage_has_ended():
    outlive_last = "trap '' PIPE; while echo hi 2>/dev/null; do sleep 0.01; done"
    first = shell(f"{outlive_last}; sleep 0.1; echo fatal >&2; exit 3")
    last = shell("read line; echo $line")
    result = await pipeline(first, last, stderr=STDOUT, linger=0, check=False)
    assert (result.returncode, result.stdout) == (3, b"hi\nfatal\n")
    assert result.stages[0].duration >= 0.1


async def test_what_an_early_stage_leaves_behind_gets_linger_and_is_then_a_cut():
    options = {"stderr": aiochild.DEVNULL}
    result = await pipeline(shell("(sleep 0.05; echo late) &"), ["cat"], linger=60, **options)
    assert (result.stdout, result.truncated) == (b"late\n", False)
    with on_time():
        result = await pipeline(shell("sleep 60 & echo hi"), ["cat"], linger=0.02, **options)
    assert (result.stdout, result.truncated) == (b"hi\n", True)


async def test_a_daemon_of_a_stage_that_ends_before_the_next_starts_does_not_cut_that_one():
    def let_the_first_end(child):
        wait_until(lambda: child.command != first or child.returncode is not None)

    daemon = "s.Popen(['sleep', '60'], stdout=s.DEVNULL, start_new_session=True)"
    first = aiochild.Command(python(f"import subprocess as s; print({daemon}.pid)"), linger=0.1)
    # The loop runs while the group's name is looked up.
    second = shell("cat; sleep 0.3; echo whole", group=grp.getgrgid(os.getgid()).gr_name)
    result = await pipeline(first, second, on_start=let_the_first_end, check=False)
    pid, *rest = result.stdout.split()
    os.kill(int(pid), signal.SIGKILL)
    wait_until(lambda: not is_alive(pid))
    assert (rest, result.returncode) == ([b"whole"], 0)
