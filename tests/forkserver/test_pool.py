"""What a pool promises, on every loop and backend."""

import asyncio
import itertools
import os
import pickle
import resource
import signal
import socket
import threading
import time
import traceback

import anyio
import pytest

import aiochild
from aiochild import ChildFailed, ChildTimeout, ForkServer
from tests.engine.test_cancellation import at_each_await
from tests.forkserver import functions
from tests.forkserver.support import (
    attempt,
    hanging_in,
    meanwhile,
    on_each_loop_and_backend,
    signal_server,
)
from tests.support import eventually, on_time
from tests.support.leaks import descriptors
from tests.support.processes import children, children_of, is_alive, stat

pytestmark = on_each_loop_and_backend

NO_CORE = {resource.RLIMIT_CORE: 0}


async def test_a_call_that_ends_badly_ends_alone_with_its_true_status(server, tmp_path):
    (folder := tmp_path / "hanging").mkdir()
    async with (
        server.pool(2, rlimits=NO_CORE, grace=0.02, linger=0) as pool,
        meanwhile(pool.call(functions.wait_for, tmp_path / "go")) as bystander,
    ):
        seen = []
        for function, args, status in [
            (signal.raise_signal, [signal.SIGSEGV], -signal.SIGSEGV),
            (os._exit, [3], 3),
            (os._exit, [0], 0),
        ]:
            seen.append(await pool.call(os.getpid))
            left = await pool.call(functions.leave_a_grandchild)
            error = await attempt(pool.call(function, *args))
            assert (type(error), error.returncode) == (ChildFailed, status)
            assert (error.result.pid, error.result.stopped_by) == (seen[-1], None)
            assert function.__name__ in str(error) and not is_alive(left)

        async with meanwhile(pool.call(functions.hang, folder)) as killed:
            pids = await hanging_in(folder)
            os.kill(pids[0], signal.SIGKILL)
        assert killed[0].returncode == -signal.SIGKILL and not any(map(is_alive, pids))

        with on_time():
            async with anyio.create_task_group() as group:
                group.start_soon(pool.call, functions.hang, folder, True)
                pids = await hanging_in(folder)
                group.cancel_scope.cancel()
        assert not any(map(is_alive, pids))

        left = await pool.call(functions.leave_a_grandchild)
        with on_time(0.01), pytest.raises(ChildTimeout, match=r"sleep.*after 0\.01 s") as info:
            await pool.call(time.sleep, 600, timeout=0.01)
        result = info.value.result
        assert (result.returncode, result.stopped_by) == (-signal.SIGTERM, "timeout")
        assert not is_alive(left)

        seen.append(await pool.call(os.getpid))
        (tmp_path / "go").touch()
    assert len({*seen, *bystander}) == 5 and type(bystander[0]) is int


async def test_calls_run_once_in_order_and_one_cancelled_in_line_never(server, tmp_path):
    log = tmp_path / "log"
    async with server.pool(1) as pool:
        calls = [pool.call(functions.append, log, letter) for letter in "abcd"]
        async with meanwhile(pool.call(functions.wait_for, tmp_path / "go"), *calls) as outcomes:
            with anyio.move_on_after(0.002):
                await pool.call(functions.append, log, "cancelled")
            (tmp_path / "go").touch()
        with anyio.CancelScope() as scope:
            scope.cancel()
            await pool.call(functions.append, log, "cancelled before")
        assert outcomes == [await pool.call(os.getpid), *"abcd"]
        with pytest.raises(ChildFailed):
            await pool.call(lambda: functions.append(log, "e") and os._exit(1))
    assert log.read_text() == "abcde"


async def test_a_call_cancelled_just_before_its_turn_never_runs(server, tmp_path):
    async def queued():
        with scope:
            await pool.call(functions.append, tmp_path / "log", "ran")

    scope = anyio.CancelScope()
    async with server.pool(1) as pool:
        pid = await pool.call(os.getpid)
        release = pool._idle.release
        pool._idle.release = lambda worker: (scope.cancel(), release(worker))
        async with meanwhile(pool.call(functions.wait_for, tmp_path / "go"), queued()):
            (tmp_path / "go").touch()
        assert await pool.call(os.getpid) == pid and not (tmp_path / "log").exists()


async def test_a_worker_that_dies_while_idle_fails_no_call(server):
    async with server.pool(1, linger=0) as pool:
        for is_noticed, size in itertools.product([False, True], [1, 2**20]):
            os.kill(pid := await pool.call(os.getpid), signal.SIGKILL)
            if is_noticed:
                await eventually(lambda pid=pid: stat(pid) is None)
            assert await pool.call(len, bytes(size)) == size
        # A fork of the worker keeps its socket open, so the kernel reports no reset.
        await pool.call(lambda: os.fork() or time.sleep(600))
        os.kill(await pool.call(os.getpid), signal.SIGKILL)
        assert await pool.call(abs, -1) == 1


async def test_errors_and_large_values_travel_and_the_worker_goes_on(server):
    async with server.pool(1) as pool:
        pid = await pool.call(os.getpid)
        with pytest.raises(functions.TwoPart, match="1 and 2") as info:
            await pool.call(functions.fail, functions.TwoPart(1, 2))
        assert "in fail\n    raise error" in "".join(traceback.format_exception(info.value))
        for call, kind, message in [
            ((id, threading.Lock()), pickle.PicklingError, "or an argument.*lock"),
            ((threading.Lock,), pickle.PicklingError, "result.*lock"),
            ((id, functions.Fussy(1, 2)), pickle.UnpicklingError, "child cannot unpickle"),
            ((functions.Fussy, 1, 2), pickle.UnpicklingError, "result"),
        ]:
            with pytest.raises(kind, match=message):
                await pool.call(*call)
        data = os.urandom(2**20)
        assert await pool.call(bytes.__add__, data, b"end") == data + b"end"
        assert await pool.call(os.getpid) == pid


async def test_workers_that_cannot_start_are_an_error_for_each_call(server, tmp_path):
    with pytest.raises(FileNotFoundError):
        await server.pool(2, cwd=tmp_path / "missing").__aenter__()
    (folder := tmp_path / "folder").mkdir()
    async with server.pool(1, cwd=folder, max_calls=1) as pool:
        await pool.call(os.rmdir, folder)
        async with meanwhile(pool.call(int), pool.call(int)) as outcomes:
            pass
        assert [type(each) for each in outcomes] == [FileNotFoundError] * 2
        assert children_of(children()[0]) == []
        folder.mkdir()
        assert await pool.call(os.getcwd) == str(folder)


async def test_a_server_that_dies_fails_the_running_call_and_is_replaced(server, tmp_path):
    async with server.pool(2) as pool:
        async with meanwhile(pool.call(functions.hang, tmp_path)) as outcomes:
            pids = await hanging_in(tmp_path)
            signal_server(old := children()[0], signal.SIGKILL)
        assert type(outcomes[0]) is aiochild.ExitStatusLost
        await eventually(lambda: not any(map(is_alive, pids)))
        async with meanwhile(pool.call(os.getppid), pool.call(os.getppid)) as parents:
            pass
        assert parents == children() * 2 != [old, old]


def lose_the_server_of(server, pid):
    """A server that dies closes its children's channels one by one. This is the first."""
    (process,) = (each._process for each in server._dispatcher._children if each.pid == pid)
    with socket.socket(fileno=os.dup(process.containment.channel.number)) as channel:
        channel.shutdown(socket.SHUT_RDWR)


@pytest.mark.parametrize("is_heard_by_the_pool", [True, False])
async def test_no_call_goes_to_a_worker_of_a_server_that_is_known_to_be_dying(
    server, tmp_path, is_heard_by_the_pool
):
    async with server.pool(3) as pool:
        doomed = children_of(children()[0])
        caller = pool if is_heard_by_the_pool else server
        async with meanwhile(caller.call(functions.wait_for, tmp_path / "go")) as busy:
            async with meanwhile(caller.call(functions.hang, tmp_path)) as lost:
                lose_the_server_of(server, (await hanging_in(tmp_path))[0])
            async with meanwhile(pool.call(os.getpid), pool.call(os.getpid)) as pids:
                pass
            (tmp_path / "go").touch()
        assert type(lost[0]) is aiochild.ExitStatusLost
        assert [type(pid) for pid in pids + busy] == [int] * 3
        assert len(doomed) == 3 and not set(pids) & set(doomed)
        assert await pool.call(os.getpid) == await pool.call(os.getpid) not in doomed


async def test_leaving_the_block_ends_the_calls_that_run_and_those_that_wait(server, tmp_path):
    before = descriptors()
    for is_by_error in (False, True):
        pool = await server.pool(1).__aenter__()
        async with meanwhile(pool.call(functions.hang, tmp_path), pool.call(int)) as outcomes:
            pids = await hanging_in(tmp_path)
            await pool.__aexit__(*([KeyError, KeyError(), None] if is_by_error else [None] * 3))
            assert not any(map(is_alive, pids)) and descriptors() == before
        running, waiting = outcomes
        assert (running.returncode, running.result.stopped_by) == (-signal.SIGTERM, "request")
        assert type(waiting) is RuntimeError and "closed" in str(waiting)


# ---- Cancelled at every await


async def use_a_pool(server):
    async with server.pool(2, max_calls=2, stdout=len) as pool:
        await pool.call(len, bytes(300_000), timeout=60)
        await pool.call(int)
        await attempt(pool.call(os._exit, 1))
        async with pool.map(time.sleep, [0, 600]) as calls:
            await anext(calls)


async def use_calls(pool):
    assert await pool.call(len, bytes(300_000), timeout=60) == 300_000
    assert type(await attempt(pool.call(time.sleep, 600, timeout=0))) is ChildTimeout
    assert await pool.call(abs, -7) == 7


async def by_scope(coroutine, point):
    """Returns whether it got to its end first."""
    count = itertools.count()
    with anyio.CancelScope() as scope:
        await at_each_await(coroutine, lambda: next(count) == point and scope.cancel())
    return next(count) <= point


async def by_task_cancel(coroutine, point):
    async def body():
        await at_each_await(coroutine, lambda: 0 <= next(count) - point <= 2 and task.cancel())

    count = itertools.count()
    await asyncio.wait([task := asyncio.create_task(body())])
    has_ended = next(count) <= point
    assert task.result() is None if has_ended else task.cancelled()
    return has_ended


async def test_a_cancellation_at_every_await(loop_name):
    async with ForkServer() as server:
        before, (parent,) = descriptors(), children()
        for cancel in [by_scope] if loop_name == "trio" else [by_scope, by_task_cancel]:
            for point in itertools.count():
                has_ended = await cancel(use_a_pool(server), point)
                assert (children_of(parent), descriptors()) == ([], before), f"at await {point}"
                if has_ended:
                    break
            assert point > 5
            async with server.pool(1) as pool:
                for point in itertools.count():
                    has_ended = await cancel(use_calls(pool), point)
                    assert await pool.call(str, point) == str(point)
                    assert len(children_of(parent)) == 1, f"at await {point}"
                    if has_ended:
                        break
            assert point > 3
