"""A service's own methods, called from each of its callbacks. Seeded."""

import random

import anyio
import pytest

from aiochild import DEVNULL, shell, supervise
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
            while not calls:
                await service.restart()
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
