"""A service's output, which is read ahead, as another child's stdin."""

from contextlib import AsyncExitStack, ExitStack

import anyio
import pytest

from aiochild import PIPE, pipeline, run, run_many, run_sync, shell, spawn, supervise, when_output
from aiochild._io import output
from tests.support import eventually, on_each_loop, on_time, python
from tests.support.leaks import descriptors
from tests.support.processes import wait_until

pytestmark = on_each_loop

WAIT = "until test -e go; do sleep 0.01; done"


def serving(script, **options):
    return supervise(shell(script), stdout=PIPE, restart="never", **options)


@pytest.mark.parametrize("ready", [None, when_output("2")])
async def test_the_child_gets_what_came_before_and_what_comes_after(ready):
    async with serving("seq 2; sleep 0.1; echo 3; exec sleep 60", ready=ready) as service:
        with on_time():
            assert (await run(["head", "-3"], stdin=service.child.stdout)).stdout == b"1\n2\n3\n"


async def test_a_slow_child_holds_the_service_back_and_misses_nothing(monkeypatch):
    monkeypatch.setattr(output, "SERVICE_BUFFER", 2**17)
    monkeypatch.setattr(output, "READER_TIME", 60)
    async with serving("head -c 2000000 /dev/zero") as service:
        result = await run(shell("sleep 0.1; wc -c"), stdin=service.child.stdout)
    assert (int(result.stdout), result.truncated) == (2_000_000, False)


async def test_an_idle_child_freezes_no_service_and_its_result_has_the_gap(monkeypatch, tmp_path):
    monkeypatch.setattr(output, "SERVICE_BUFFER", 2**17)
    monkeypatch.setattr(output, "READER_TIME", 0.02)
    async with serving(f"{WAIT}; seq 300000; touch written", cwd=tmp_path) as service:
        reader = shell("touch go; until test -e written; do sleep 0.01; done; cat", cwd=tmp_path)
        result = await run(reader, stdin=service.child.stdout)
    assert result.truncated and result.stdout.startswith(b"1\n2\n")
    assert b"bytes omitted" in result.stdout and result.stdout.endswith(b"\n300000\n")


async def test_a_failed_start_takes_nothing_even_after_the_service_has_ended():
    async with serving("seq 3") as service:
        await service.wait()
        with pytest.raises(FileNotFoundError):
            await run(["/no/such/program"], stdin=service.child.stdout)
        assert await service.child.stdout.receive(2) == b"1\n"
        async with run_many([["cat"]], stdin=service.child.stdout) as jobs:
            assert [job.result.stdout async for job in jobs] == [b"2\n3\n"]


async def test_the_stream_is_not_ours_meanwhile(tmp_path):
    async with serving(f"{WAIT}; seq 3", cwd=tmp_path) as service:
        stream = service.child.stdout
        with pytest.raises(ValueError, match="another loop"):
            run_sync(["cat"], stdin=stream)
        async with spawn(["cat"], stdin=stream, stdout=PIPE) as child:
            with pytest.raises(ValueError, match="stdin"):
                await run(["cat"], stdin=stream)
            with pytest.raises(anyio.ClosedResourceError):
                await stream.receive()
            await stream.aclose()
            (tmp_path / "go").touch()
            assert (await child.collect()).stdout == b"1\n2\n3\n"


@pytest.mark.parametrize(
    ("script", "ready"),
    [("", None), ("", when_output("y")), ("echo up >&2;", when_output("up"))],
    ids=["at once", "on stdout", "on stderr"],
)
async def test_the_service_runs_on_when_the_child_has_had_enough(script, ready):
    async with serving(f"{script} exec yes", ready=ready, stderr=PIPE) as service:
        for _ in range(2):
            assert (await run(["head", "-1"], stdin=service.child.stdout)).stdout.endswith(b"\n")
        assert len(await service.child.stdout.receive_exactly(10**6)) == 10**6
        assert service.child.returncode is None


async def test_the_child_may_be_a_pipeline():
    async with serving("seq 3", ready=when_output("1")) as service:
        result = await pipeline(["cat"], ["tac"], stdin=service.child.stdout)
    assert result.stdout == b"3\n2\n1\n"


@pytest.mark.parametrize("has_ended", [False, True])
@pytest.mark.parametrize("restarts", [False, True])
async def test_a_late_child_gets_all_that_the_service_wrote(tmp_path, has_ended, restarts):
    script = f"head -c 1000000 /dev/zero; touch written; {'' if has_ended else 'exec sleep 60'}"
    exits = []
    async with AsyncExitStack() as later:
        async with serving(script, cwd=tmp_path, on_exit=exits.append) as service:
            await eventually(lambda: exits if has_ended else (tmp_path / "written").exists())
            counter = spawn(
                shell(f"{WAIT}; wc -c"), stdin=service.child.stdout, stdout=PIPE, cwd=tmp_path
            )
            child = await later.enter_async_context(counter)
            if restarts:
                await service.restart()
        (tmp_path / "go").touch()
        assert int((await child.collect()).stdout) == 1_000_000
    assert not exits[0].truncated


async def test_a_child_that_does_not_read_puts_off_no_restart(tmp_path):
    script = f"mkdir once 2>&- || exec sleep 60; {WAIT}; timeout 0.2 yes"
    async with (
        supervise(shell(script), stdout=PIPE, cwd=tmp_path, backoff=(0, 0)) as service,
        spawn(["sleep", "60"], stdin=service.child.stdout) as child,
    ):
        (tmp_path / "go").touch()
        await eventually(lambda: service.restarts)
        child.kill()


async def test_output_that_gave_way_before_is_marked_and_reported(tmp_path, monkeypatch):
    monkeypatch.setattr(output, "SERVICE_BUFFER", 2**17)
    monkeypatch.setattr(output, "READER_TIME", 0.01)
    script, exits = "head -c 1000000 /dev/zero; touch written; exec sleep 60", []
    async with serving(script, cwd=tmp_path, on_exit=exits.append) as service:
        await eventually((tmp_path / "written").exists)
        stream = service.child.stdout
        result = await run(["head", "-c5"], stdin=stream)
        assert result.stdout.lstrip().startswith(b"[...") and result.truncated
    assert exits[0].truncated


async def test_the_end_of_a_line_that_was_read_does_not_reach_the_child(tmp_path):
    async with serving(rf"printf 'a\r'; {WAIT}; printf '\n\nb\n'", cwd=tmp_path) as service:
        stream = service.child.stdout
        assert await anext(stream.lines(line_ends="\r\n")) == b"a"
        async with spawn(["cat"], stdin=stream, stdout=PIPE) as child:
            (tmp_path / "go").touch()
            assert (await child.collect()).stdout == b"\nb\n"


async def test_last_words_for_a_child_that_has_gone_are_no_error(tmp_path):
    async with serving(f"{WAIT}; echo late", cwd=tmp_path) as service:
        stream = service.child.stdout
        async with spawn(["true"], stdin=stream) as child:
            await child.wait()
            (tmp_path / "go").touch()
            assert wait_until(lambda: not stream._pipe.has_writer())  # The loop reads nothing yet.
            stream._pipe.take_rest()
        assert await service.wait() == 0


async def test_a_pipe_that_holds_more_than_its_size_is_read_to_its_end(tmp_path):
    """A socket's buffers, which `splice` moves whole, can be larger than a page."""
    code = """
        import os, select, socket, time
        while not os.path.exists("lent"): time.sleep(0.01)
        total = 0
        while select.select([], [1], [], 0.2)[1]:  # until we are held back
            ours, theirs = socket.socketpair()
            ours.sendall(bytes(30_000))
            total += os.splice(theirs.fileno(), 1, 30_000)
        open("total", "w").write(str(total))
    """
    async with supervise(python(code), stdout=PIPE, restart="never", cwd=tmp_path) as service:
        counter = shell(f"{WAIT}; wc -c")
        async with spawn(counter, stdin=service.child.stdout, stdout=PIPE, cwd=tmp_path) as child:
            (tmp_path / "lent").touch()
            await service.wait()
            (tmp_path / "go").touch()
            assert int((await child.collect()).stdout) == int((tmp_path / "total").read_text())


async def test_the_pipe_is_closed_with_its_child_though_a_stranger_holds_it():
    before = descriptors()
    with ExitStack() as stranger:
        async with serving("head -c 1000000 /dev/zero") as service:
            await service.wait()
            async with spawn(["sleep", "60"], stdin=service.child.stdout) as child:
                held = stranger.enter_context(open(f"/proc/{child.pid}/fd/0", "rb")).fileno()
                child.kill()
        assert descriptors().keys() - before.keys() == {held}


async def test_a_stream_that_is_lent_just_after_the_exit_puts_off_no_restart(monkeypatch):
    monkeypatch.setattr(output, "SERVICE_BUFFER", 2**20)
    monkeypatch.setattr(output, "READER_TIME", 60)
    async with serving(f"head -c {2**20} /dev/zero; sleep 0.1; echo last") as service:
        await service.child.wait()
        async with spawn(["sleep", "60"], stdin=service.child.stdout) as child:
            with on_time():
                assert await service.wait() == 0
            child.kill()
