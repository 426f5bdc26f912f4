"""Entering and leaving a session, bad input, and the host's death."""

import os
import resource
import signal
import subprocess

import anyio
import pytest

import aiochild
from aiochild import Limits, ShellSession
from tests.session.support import read_until, say
from tests.support import eventually, host_argv, needs_root, on_time
from tests.support.processes import children_of, is_alive, stat, wait_until

one_loop = pytest.mark.one_loop
pytestmark = pytest.mark.anyio


def ancestors(pid):
    """Those between the process and this one."""
    while (pid := int(stat(pid)[1])) != os.getpid():
        yield pid


async def test_leaving_the_block_stops_everything_politely(tmp_path):
    results = []
    os.mkfifo(tmp_path / "gate")

    async def long_line():
        results.append(await session.run(": >began; read <>gate", check=False))

    with on_time():
        async with anyio.create_task_group() as group, ShellSession(cwd=tmp_path) as session:
            job = await session.start("trap 'echo bye; exit 9' TERM; echo ready; read <>gate")
            await read_until(job, b"ready")
            group.start_soon(long_line)
            await eventually((tmp_path / "began").exists)
    assert (job.returncode, job.stopped_by, await job.read()) == (9, "request", b"bye\n")
    assert results[0].stopped_by == "request"
    with pytest.raises(RuntimeError, match="has ended"):
        await session.run("true")


async def test_a_cancellation_at_any_moment_leaves_nothing():
    for delay in (0, 0.0005, 0.001, 0.002, 0.004, 0.008, 0.016, 0.03):
        with anyio.move_on_after(delay):
            async with ShellSession(limits=Limits(processes=99), grace=0.1) as session:
                await session.start("sleep 60")
                await session.run("sleep 60 & sleep 60")


@one_loop
async def test_the_session_outlives_its_starter(session):
    deaf = "trap '' TERM"  # The session's own stop may reach a line before its keeper's SIGKILL.
    job = await session.start(f"{deaf}; x=1; sleep 60")
    await session.run("x=2")
    _keeper, _guard, starter, *_ = ancestors(job.pid)
    await session.run(f"kill -STOP {starter}")
    result = await session.run(f"{deaf}; kill -9 {starter}; sleep 60", check=False)
    assert result.returncode == -9
    assert (await job.wait(), await say(session, "echo $x")) == (-9, "2")


def test_killing_the_host_leaves_nothing():
    code = """
        async def main():
            async with aiochild.ShellSession() as session:
                await session.start("trap '' TERM; sleep 60")
                await session.run("setsid sleep 60 &")
                await session.run("echo ready; sleep 60", stdout=aiochild.INHERIT)
        go(main)
    """

    def descendants(pid):
        return [each for child in children_of(pid) for each in (child, *descendants(child))]

    with subprocess.Popen(host_argv(code), stdout=subprocess.PIPE) as host:
        try:
            assert host.stdout.readline() == b"ready\n"
            family = descendants(host.pid)
        finally:
            host.send_signal(signal.SIGKILL)
    assert len(family) >= 12 and wait_until(lambda: not any(map(is_alive, family)))


@one_loop
@pytest.mark.parametrize(
    ("options", "error", "words"),
    [
        ({"env": {"PATH": "/nowhere"}}, FileNotFoundError, "needs bash.*'bash'"),
        ({"executable": "/nowhere/bash"}, FileNotFoundError, "needs bash.*/nowhere/bash"),
        ({"executable": "false"}, OSError, "needs bash 4.4 or later"),
        ({"cwd": "/nowhere"}, FileNotFoundError, "working directory.*/nowhere"),
        ({"linger": 1}, TypeError, "no option 'linger'"),
        ({"contain": "group"}, TypeError, "no option 'contain'"),
        ({"die_with_parent": False}, TypeError, "no option 'die_with_parent'"),
        ({"pass_fds": [5]}, TypeError, "no option 'pass_fds'"),
        ({"timeout": 1}, TypeError, "no option 'timeout': it takes (?!.*linger).*run"),
    ],
)
async def test_a_session_that_cannot_be_says_why(options, error, words):
    with pytest.raises(error, match=words):
        async with ShellSession(**options):
            pytest.fail("it was entered")


@one_loop
async def test_bad_calls_are_refused_by_name(session, tmp_path):
    for line, options, error, words in [
        (["ls"], {}, TypeError, "a line is a str or bytes, not list"),
        ("a\0b", {}, ValueError, "line"),
        (":", {"cwd": "/"}, TypeError, "no option 'cwd'"),
        (":", {"sandbox": aiochild.Sandbox()}, TypeError, "no option 'sandbox'"),
        (":", {"stdin": tmp_path / "missing"}, FileNotFoundError, "missing"),
        (":", {"limits": Limits(cgroup="/nowhere")}, TypeError, "limits.cgroup"),
    ]:
        with pytest.raises(error, match=words):
            await session.run(line, **options)
    with pytest.raises(RuntimeError, match="async with"):
        await ShellSession().start(":")
    with pytest.raises(RuntimeError, match="only once"):
        await session.__aenter__()
    with pytest.raises(RuntimeError, match="another event loop"):
        await anyio.to_thread.run_sync(anyio.run, session.run, ":")


@one_loop
async def test_rlimits_bind_the_lines_and_not_the_helpers():
    async with ShellSession(rlimits={resource.RLIMIT_NOFILE: 20}, nice=1) as session:
        await session.run("x=1")
        assert (
            await say(session, "echo $x $(ulimit -n) $(nice)") == f"1 20 {min(os.nice(0) + 1, 19)}"
        )


@one_loop
@needs_root
async def test_a_session_of_another_user():
    async with ShellSession(user=54321, group=54321, cwd="/", env={"PATH": os.defpath}) as session:
        await session.run("x=1")
        assert await say(session, "echo $x $(id -u) >/dev/stdout") == "1 54321"


@one_loop
async def test_a_test_can_fake_its_lines():
    from aiochild.testing import fake

    with fake() as commands:
        commands.add(["bash", "-c", "make"], stdout="made\n")
        async with ShellSession() as other:
            assert await say(other, "make") == "made"
            job = await other.start("make")
            assert (await job.wait(), await job.read()) == (0, b"made\n")
            with pytest.raises(AssertionError, match="rm x"):
                await other.run("rm x")
