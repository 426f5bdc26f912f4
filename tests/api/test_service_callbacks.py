"""A service's own methods, called from each of its callbacks. Seeded."""

import random

import anyio
import pytest

from aiochild import DEVNULL, PIPE, ChildFailed, shell, supervise, when_output
from tests.support import eventually, on_each_loop, on_time

pytestmark = on_each_loop

CALLBACKS = ["on_stdout", "stdout", "on_exit", "ready"]


async def test_on_exit_can_restart_a_service_that_would_have_rested():
    async def on_exit(result):
        if result.returncode == 3:
            await service.restart()
            seen.append((service.restarts, service.child.returncode))

    seen = []
    async with supervise(
        shell("trap 'exit 3' USR1; echo; while :; do sleep 0.01; done"),
        restart="never",
        on_exit=on_exit,
        on_stdout=seen.append,
        stderr=DEVNULL,
    ) as service:
        await eventually(lambda: seen)
        service.child.send_signal(10)
        await eventually(lambda: (1, None) in seen)


@pytest.mark.parametrize("seed", range(12))
async def test_no_call_from_a_callback_deadlocks_or_leaks(seed):
    chance = random.Random(seed)
    where, calls = CALLBACKS[seed % 4], []

    async def callback(_):
        if len(calls) < 3 and service.restarts < 3:
            action = chance.choice(["restart", "restart", "stop", "kill", "wait"])
            calls.append(action)
            if action == "restart":
                await service.restart()
            elif action == "stop":
                await service.child.stop()
            elif action == "kill":
                service.child.kill()
            else:
                with anyio.move_on_after(0.02):
                    await service.wait()
        return True

    script = shell("echo up; " + chance.choice(["exit 1", "exec sleep 60"]), grace=60)
    options = {"stdout": DEVNULL, "backoff": (0, 0), "max_restarts": 10**6, where: callback}
    if where == "ready":  # A child that ends before its first check passes is an error.
        script, options["ready"] = (
            shell("exec sleep 60"),
            lambda _: not service.restarts or callback(_),
        )
    service = supervise(script, **options)
    with on_time():
        async with service:
            if where in ("on_exit", "ready"):
                await service.restart()
            await eventually(lambda: calls)
            await anyio.sleep(chance.random() / 50)
            await eventually(lambda: where == "ready" or "restart" not in calls or service.restarts)
    assert calls and service.child.returncode is not None


@pytest.mark.parametrize("contain", ["group", "tree"])
async def test_a_callback_finds_the_child_that_spoke(contain):
    seen, command = [], shell("echo $$; exec sleep 60", contain=contain)
    service = supervise(command, on_stdout=lambda pid: seen.append(int(pid) == service.child.pid))
    async with service:
        for count in range(1, 11):
            await eventually(lambda count=count: len(seen) == count)
            await service.restart()
    assert all(seen)


async def test_a_restart_of_a_child_that_is_not_yet_ready_does_not_open_the_block(tmp_path):
    async def on_stdout(line):
        if line == b"stuck":
            await service.restart()

    script = "if [ -e tried ]; then echo up; else : >tried; echo stuck; fi; exec sleep 60"
    service = supervise(shell(script), cwd=tmp_path, on_stdout=on_stdout, ready=when_output("up"))
    async with service:
        assert (service.restarts, service.child.returncode) == (1, None)


async def test_a_child_that_is_stopped_before_it_is_ready_does_not_open_the_block():
    async def ready(child):
        await child.stop()

    with pytest.raises(ChildFailed, match="before it was ready"):
        async with supervise(["sleep", "60"], ready=ready):
            pass


async def test_a_callback_that_exits_stops_the_child():
    def on_stdout(line):
        raise SystemExit(3)

    with pytest.raises(SystemExit):
        async with supervise(
            shell("read go; echo; exec sleep 60"), stdin=PIPE, on_stdout=on_stdout
        ) as service:
            await service.child.stdin.aclose()
            await eventually(lambda: service.child.returncode is not None)


async def test_a_callback_may_be_falsy():
    class Lines(list):
        __call__ = list.append

    async with supervise(["echo", "hi"], on_stdout=(lines := Lines())) as service:
        await service.wait()
    assert lines == [b"hi"]
