"""A line's streams, deadlines and limits, what it leaves behind, and background jobs."""

import os
import signal

import anyio
import pytest

import aiochild
from aiochild import INHERIT, STDOUT, Limits, ShellSession
from tests.session.support import HOG, read_until, say
from tests.support import eventually, on_time
from tests.support.processes import is_alive

pytestmark = pytest.mark.anyio
one_loop = pytest.mark.one_loop


async def test_a_line_has_its_own_streams_status_and_usage(session):
    result = await session.run("cat; echo err >&2; exit 3", input="in", ok_codes=[3])
    assert (result.stdout, result.stderr, result.returncode, result.ok) == (
        b"in",
        b"err\n",
        3,
        True,
    )
    assert result.usage.user_time + result.usage.system_time > 0
    assert not result.truncated and not result.leftovers
    result = await session.run("echo $$ >&2", stderr=STDOUT)
    assert int(result.stdout) == result.pid
    with pytest.raises(aiochild.ChildFailed, match="bash -c false"):
        await session.run("false")


@one_loop
async def test_a_line_takes_the_other_run_options(session, tmp_path, monkeypatch, capfd):
    (tmp_path / "host").mkdir()
    monkeypatch.chdir(tmp_path / "host")
    source, target = type(tmp_path)("in"), type(tmp_path)("out")  # relative to the host's directory
    source.write_text("data")
    await session.run("cat; echo inherited >&2", stdin=source, stdout=target, stderr=INHERIT)
    assert (target.read_text(), capfd.readouterr().err) == ("data", "inherited\n")
    assert await say(session, "stty size </dev/tty", pty=(5, 7)) == "5 7\r"
    assert await say(session, "seq 1000", max_output=9, keep="tail") == "999\n1000"
    assert await say(session, "echo late > >(sleep 0; cat); wait $!") == "late"
    result = await session.run("x=1; sleep 60", on_start=lambda child: child.kill())
    assert (result.stopped_by, await say(session, "echo ${x-no}")) == ("request", "no")


async def test_terminate_ends_a_line_whose_shell_sits_on_the_signal(session):
    """Any bash with an EXIT trap may do so, when the signal comes as it forks."""
    children = []
    with on_time():
        result = await session.run(
            "trap '' TERM; echo; sleep 60",
            on_start=children.append,
            on_stdout=lambda _: children[0].terminate(),
            grace=0.05,
        )
    assert (result.stopped_by, result.returncode) == ("request", -9)
    children[0].terminate()
    assert await say(session, "echo alive") == "alive"


@pytest.mark.parametrize("how", ["timeout", "cancel", "processes"])
async def test_a_stop_ends_all_of_that_line_and_nothing_else(session, tmp_path, how):
    job = await session.start("sleep 60")
    earlier = await say(session, "x=before; sleep 60 & echo $!")
    line = "x=during; cd /; (setsid sleep 60 & echo $!); "
    pids = []
    with on_time(), anyio.CancelScope() as scope:

        def on_line(pid):
            pids.append(pid)
            if how == "cancel":
                scope.cancel()

        options = {"on_stdout": on_line, "check": False}
        if how == "processes":
            line += "for _ in {1..9}; do sleep 60 & done; wait"
            result = await session.run(line, limits=Limits(processes=5), **options)
            assert result.stopped_by == "processes"
        else:
            idle_timeout = 0.1 if how == "timeout" else None
            while not pids:  # On a busy machine the time can be up before the line has begun.
                with pytest.raises(aiochild.ChildTimeout):
                    await session.run(line + "sleep 60", idle_timeout=idle_timeout, **options)
    assert not is_alive(pids[0])
    assert is_alive(earlier) and job.returncode is None
    assert (await say(session, "echo $x"), session.cwd) == ("before", tmp_path)


@one_loop
async def test_a_line_that_stops_its_keeper_is_still_stopped(session):
    with on_time(), anyio.CancelScope() as scope:
        line = "trap '' TERM; kill -STOP $PPID; echo; sleep 60"
        await session.run(line, on_stdout=lambda _: scope.cancel(), grace=0.05)
    assert await say(session, "echo alive") == "alive"


@pytest.mark.parametrize("pty", [False, True])
async def test_what_a_line_leaves_runs_on_and_is_never_heard_again(tmp_path, pty):
    async with ShellSession(cwd=tmp_path) as session:
        line = "mkfifo gate; (read <gate; seq 99999; seq 99999 >&2; : >done; exec sleep 60) & p=$!"
        with on_time():
            result = await session.run(line, pty=pty)
        assert result.ok and not result.truncated and result.stopped_by is None
        assert await say(session, "echo >gate; until [ -e done ]; do sleep 0.01; done") == ""
        pid = int(await say(session, "echo $p"))
        assert result.leftovers == ((pid, "bash"),) and is_alive(pid)
    assert not is_alive(pid)


@one_loop
async def test_leftovers_that_end_give_their_descriptors_back(session):
    before = len(os.listdir("/proc/self/fd"))
    await session.run("sleep 60 & p=$!")
    await (await session.start("true")).wait()
    await session.run("kill $p")
    await eventually(lambda: len(os.listdir("/proc/self/fd")) <= before + 1)  # and a watchdog's


@one_loop
async def test_many_lines_at_once(session):
    seen = set()

    async def one(number):
        seen.add(await say(session, f"echo {number}"))

    async with anyio.create_task_group() as group:
        for number in range(40):
            group.start_soon(one, number)
    assert seen == set(map(str, range(40)))


# ---- Background jobs


async def test_a_job_is_read_as_it_goes_and_changes_no_state(session):
    await session.run("x=1; mkfifo gate")
    job = await session.start("echo out$x; echo err >&2; x=2; read <gate; echo last; exit 5")
    assert await read_until(job, b"err\n") == b"out1\nerr\n"
    assert (await job.read(), job.returncode) == (b"", None)
    with pytest.raises(TimeoutError):
        await job.wait(timeout=0.01)
    await session.run("echo >gate")
    assert (await job.wait(), await job.read(), await job.stop()) == (5, b"last\n", 5)
    assert (await say(session, "echo $x"), job.stopped_by) == ("1", None)


@one_loop
async def test_a_job_never_blocks_and_marks_what_was_dropped(session):
    job = await session.start("seq 200000; printf '\\303'", max_output=8, text=True)
    assert await job.wait() == 0
    await job.stop()
    assert await job.read() == "\n[... 1288888 bytes omitted ...]\n200000\n\udcc3"


@one_loop
async def test_stopping_a_job_stops_what_it_left_and_its_limits_hold(session):
    job = await session.start("setsid sleep 60 & echo $!")
    pid = int(await read_until(job, b"\n"))
    assert await job.wait() == 0 and is_alive(pid)
    assert await job.stop() == 0 and not is_alive(pid)
    job = await session.start("exec sleep 60")
    assert (await job.stop(), job.stopped_by) == (-signal.SIGTERM, "request")
    job = await session.start(HOG, limits=Limits(memory=30 << 20))
    assert (await job.wait(), job.stopped_by) == (-signal.SIGKILL, "memory")


# ---- The session's own limits


async def test_past_the_sessions_limits_all_is_killed_and_it_starts_afresh(tmp_path):
    async with ShellSession(cwd=tmp_path, limits=Limits(processes=4)) as session:
        job = await session.start("exec sleep 60")
        left = await say(session, "x=before; sleep 60 & echo $!")
        assert await say(session, "sleep 0.03; echo four") == "four"  # Our helpers do not count.
        with pytest.raises(aiochild.LimitExceeded, match=r"session.*limit of 4 proc") as caught:
            await session.run("x=during; sleep 60 | sleep 60")
        assert caught.value.result.stopped_by == "processes" and not is_alive(left)
        assert (await job.wait(), job.stopped_by) == (-signal.SIGKILL, "processes")
        assert await say(session, "echo $x") == "before"


@one_loop
async def test_the_sessions_limits_add_lines_up_and_blame_the_one_that_passes_them(tmp_path):
    async with ShellSession(limits=Limits(cpu_time=0.15)) as session:
        for count in range(1000):
            result = await session.run(f"x={count}; for _ in {{1..9000}}; do :; done", check=False)
            if not result.ok:
                break
        assert result.stopped_by == "cpu_time" and count > 0
        assert await say(session, "echo $x") == str(count - 1)


@one_loop
async def test_a_breach_between_lines_is_told_to_the_next(tmp_path):
    async with ShellSession(cwd=tmp_path, limits=Limits(memory=40 << 20)) as session:
        pid = await say(session, f"mkfifo gate; (read <gate; {HOG}) & echo $!")
        (tmp_path / "gate").write_text("\n")
        await eventually(lambda: not is_alive(pid))
        result = await session.run("echo fresh", text=True)
        assert result.stdout == "fresh\n" and "memory limit of 40 MiB" in result.stderr
        assert await say(session, "echo again") == "again"


@one_loop
async def test_a_peak_between_two_samples_counts_against_the_session():
    async with ShellSession(limits=Limits(memory=16 << 20)) as session:
        for _ in range(5):
            result = await session.run("dd if=/dev/zero of=/dev/null bs=20M count=1", check=False)
            assert result.stopped_by == "memory"
