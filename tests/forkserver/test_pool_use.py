"""A pool's options, its `map`, and what its workers keep."""

import atexit
import itertools
import os
import pickle
import resource
import signal
import threading
import time

import anyio
import pytest

import aiochild
from aiochild import PIPE, ChildFailed, ChildTimeout, ForkServer
from aiochild._forkserver.caller import worker
from tests.forkserver import functions
from tests.forkserver.support import KEY, meanwhile
from tests.support import eventually, on_one_loop, on_time
from tests.support.processes import children, children_of, is_alive

pytestmark = on_one_loop


async def test_it_runs_only_inside_its_block_with_a_worker_for_each_cpu(server):
    pool = server.pool()
    assert type(pool) is aiochild.Pool and "not running" in repr(pool)
    with pytest.raises(RuntimeError, match="not running"):
        await pool.call(int)
    async with pool:
        assert len(children_of(children()[0])) == len(os.sched_getaffinity(0))
        with pytest.raises(TypeError, match="must be callable"):
            await pool.call(3)
        with pytest.raises(TypeError, match="timeout"):
            await pool.call(int, timeout="1")
        with pytest.raises(pickle.PicklingError, match="a Pool cannot be pickled"):
            await pool.call(id, pool)
    with pytest.raises(RuntimeError, match="not running"):
        await pool.call(int)
    with pytest.raises(RuntimeError, match="only once"):
        await pool.__aenter__()


@pytest.mark.parametrize(
    ("name", "value"),
    [
        ("size", 0),
        ("size", "2"),
        ("size", 10**9),
        ("max_calls", 0),
        ("timeout", 1),
        ("idle_timeout", 1),
        ("input", b""),
        ("on_stdout", print),
        ("text", True),
        ("check", False),
        ("ok_codes", [1]),
        ("user", "nobody"),
        ("die_with_parent", False),
        ("pty", True),
        ("stdin", PIPE),
        ("stdout", PIPE),
        ("stderr", [PIPE, print]),
        ("no_such_option", 1),
    ],
)
async def test_what_cannot_work_is_refused_by_name(name, value):
    with pytest.raises((TypeError, ValueError), match=name):
        ForkServer().pool(**{name: value})


async def test_options_set_up_each_worker_and_max_calls_replaces_it(server, tmp_path):
    def look():
        print(os.getpid())
        limit = resource.getrlimit(resource.RLIMIT_NOFILE)[0]
        return os.getpid(), (os.getcwd(), os.environ["A"], limit)

    (log := tmp_path / "log").write_text("old")
    options = {"cwd": tmp_path, "extra_env": {"A": "1"}, "rlimits": {resource.RLIMIT_NOFILE: 99}}
    async with server.pool(1, max_calls=2, stdout=log, **options) as pool:
        pids, views = zip(*[await pool.call(look) for _ in range(5)], strict=True)
    assert set(views) == {(str(tmp_path), "1", 99)}
    assert [len(list(run)) for _, run in itertools.groupby(pids)] == [2, 2, 1]
    assert log.read_text().split() == list(map(str, pids))


async def test_a_sandbox_holds_each_worker(server, tmp_path):
    if not aiochild.features().sandbox:
        pytest.skip("no sandbox here")
    async with server.pool(1, max_calls=1, sandbox=aiochild.Sandbox()) as pool:
        for _ in range(2):
            with pytest.raises(OSError, match=r"Read-only|Permission"):
                await pool.call(os.mkdir, tmp_path / "made")


async def test_an_idle_worker_ends_as_an_interpreter_does_or_after_its_grace(server):
    chunks = []
    async with server.pool(1, stdout=chunks.append, grace=60) as pool:
        await pool.call(lambda: atexit.register(print, "the end") and print("a call", end=", "))
        await eventually(lambda: chunks)
    assert b"".join(chunks) == b"a call, the end\n"
    with on_time():
        async with server.pool(1, grace=0) as pool:
            await pool.call(lambda: threading.Timer(600, int).start())


async def test_what_an_output_function_raises_reaches_one_call(server):
    async with server.pool(1, stdout=lambda chunk: 1 / 0) as pool:
        with pytest.raises(ZeroDivisionError):
            await pool.call(functions.nap)
        assert await pool.call(int) == 0


async def test_a_timeout_starts_when_the_function_does(server):
    async with server.pool(1) as pool:
        slow_to_load = functions.OnLoad(time.sleep, 0.6)
        calls = pool.call(str, slow_to_load, timeout=0.5), pool.call(int, timeout=0.5)
        async with meanwhile(*calls) as outcomes:
            pass
    assert outcomes == ["None", 0]


async def test_a_worker_that_never_gets_to_the_function_meets_the_timeout(server, monkeypatch):
    monkeypatch.setattr(worker, "TIME_TO_BEGIN", 0.01)
    async with server.pool(1) as pool:
        os.kill(pid := await pool.call(os.getpid), signal.SIGSTOP)
        with on_time(), pytest.raises(ChildTimeout):
            await pool.call(int, timeout=0.01)
        assert not is_alive(pid)


async def test_a_call_that_kills_whoever_loads_it_fails(server):
    async with server.pool(1) as pool:
        with pytest.raises(ChildFailed, match="code 5"):
            await pool.call(id, functions.OnLoad(os._exit, 5))


async def test_a_function_that_forks_answers_once(server):
    async with server.pool(1) as pool:
        assert await pool.call(lambda: (pid := os.fork()) and os.waitpid(pid, 0)[1] == 0) is True
        assert await pool.call(str, "next") == "next"


async def test_large_values_go_both_ways_while_the_loop_turns(server):
    async def count_turns():
        while True:
            await anyio.sleep(0)
            next(turns)

    turns, size = itertools.count(), 64 * 2**20
    async with server.pool(1) as pool, anyio.create_task_group() as group:
        group.start_soon(count_turns)
        assert await pool.call(len, bytes(size)) == size
        sent = next(turns)
        assert len(await pool.call(bytes, size)) == size
        group.cancel_scope.cancel()
    assert sent > 100 and next(turns) - sent > 100


async def test_a_clients_pool_fails_once_the_server_is_gone(address):
    owner = await ForkServer(address=address, authkey=KEY).__aenter__()
    async with ForkServer.connect(address, authkey=KEY) as client, client.pool(1) as pool:
        assert await pool.call(os.getppid) == children()[0]
        await owner.__aexit__(None, None, None)
        with pytest.raises(OSError, match="cannot reach a fork server"):
            await pool.call(int)


async def test_a_copied_function_has_its_variables_as_they_are_now(server):
    def even(number, *, step=1):
        return number == 0 or odd(number - step)

    def odd(number):
        return number != 0 and even(number - 1)

    async with server.pool(1) as pool:
        for offset in range(2):
            assert await pool.call(lambda: offset) == offset  # noqa: B023
        assert [await pool.call(even, number) for number in (4, 5)] == [True, False]
        assert await pool.call(lambda: even.__qualname__) == even.__qualname__
        assert (await pool.call(lambda: odd))(3)


# ---- map


async def test_map_reports_each_item_in_order(server):
    def work(item):
        return {"crash": lambda: os._exit(3), "hang": signal.pause}.get(item, lambda: 1 / item)()

    items = [1, 0, "crash", threading.Lock(), 4]
    async with server.pool(2) as pool:
        async with pool.map(work, items) as calls:
            found = [(each.index, each.value, type(each.error)) async for each in calls]
        async with pool.map(work, ["hang"], timeout=0.01) as calls:
            assert [type(each.error) async for each in calls] == [ChildTimeout]
        async with pool.map(ord, "ab") as calls:
            assert [each.value async for each in calls] == [97, 98]
        with pytest.raises(TypeError, match="items must be an iterable"):
            pool.map(work, 3)
    assert found[:3] == [(0, 1, type(None)), (1, None, ZeroDivisionError), (2, None, ChildFailed)]
    assert issubclass(found[3][2], pickle.PicklingError) and found[4][:2] == (4, 0.25)


async def test_map_can_report_each_as_it_ends(server, tmp_path):
    async def items():
        yield tmp_path / "go"
        yield tmp_path

    async with server.pool(2) as pool, pool.map(functions.wait_for, items(), ordered=False) as each:
        assert (await anext(each)).index == 1
        (tmp_path / "go").touch()
        assert [call.index async for call in each] == [0]


async def test_map_is_lazy_and_leaving_it_ends_what_runs(server):
    taken = itertools.count()
    async with server.pool(2) as pool:
        with on_time():
            async with pool.map(time.sleep, (600 * (n == 50) for n in taken)) as calls:
                async for each in calls:
                    if each.index == 49:
                        break
        assert next(taken) < 60 and await pool.call(int) == 0


async def test_a_timeout_covers_what_a_crashed_worker_left(server):
    async with server.pool(1, linger=None) as pool:
        left = await pool.call(functions.leave_a_grandchild)
        with on_time(), pytest.raises((ChildFailed, ChildTimeout)):
            await pool.call(os._exit, 3, timeout=0.2)
        assert not is_alive(left)
