"""A service's output, which is read ahead, as another child's stdin."""

import signal

import anyio
import pytest

from aiochild import PIPE, run, run_many, run_sync, shell, spawn, supervise, when_output
from aiochild._api import service as services
from aiochild._io import unread
from tests.support import everywhere, on_time

pytestmark = everywhere


def serving(script, **options):
    return supervise(shell(script), stdout=PIPE, restart="never", **options)


@pytest.mark.parametrize("ready", [None, when_output("2")])
async def test_the_child_gets_what_came_before_and_what_comes_after(ready):
    async with serving("seq 2; sleep 0.1; echo 3; exec sleep 60", ready=ready) as service:
        with on_time():
            assert (await run(["head", "-3"], stdin=service.child.stdout)).stdout == b"1\n2\n3\n"


async def test_a_slow_child_holds_the_service_back_and_misses_nothing(monkeypatch):
    monkeypatch.setattr(services, "_UNREAD", 2**20)
    monkeypatch.setattr(unread, "_READER_PATIENCE", 0.02)
    async with serving("sleep 0.1; head -c 5000000 /dev/zero") as service:
        result = await run(shell("sleep 0.5; wc -c"), stdin=service.child.stdout)
    assert int(result.stdout) == 5_000_000


async def test_a_failed_start_takes_nothing_even_after_the_service_has_ended():
    async with serving("seq 3") as service:
        await service.wait()
        with pytest.raises(FileNotFoundError):
            await run(["/no/such/program"], stdin=service.child.stdout)
        assert await service.child.stdout.receive(2) == b"1\n"
        async with run_many([["cat"]], stdin=service.child.stdout) as jobs:
            assert [job.result.stdout async for job in jobs] == [b"2\n3\n"]


async def test_the_stream_is_then_no_longer_ours(tmp_path):
    async with serving("until test -e go; do sleep 0.01; done; seq 3", cwd=tmp_path) as service:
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


async def test_the_service_gets_sigpipe_when_the_child_has_had_enough():
    async with serving("exec yes") as service:
        assert (await run(["head", "-1"], stdin=service.child.stdout)).stdout == b"y\n"
        with on_time():
            assert await service.wait() == -signal.SIGPIPE
