"""How the server starts and ends, and what ends with it."""

import asyncio
import os
import pickle
import resource
import signal
import sys
import time
import warnings

import anyio
import pytest

import aiochild
from aiochild import PIPE, ForkServer
from aiochild._forkserver.caller.data_socket import DataSocket
from tests.forkserver import functions
from tests.forkserver.support import KEY, pids_from, signal_server
from tests.support import eventually, host_argv, in_host, on_one_loop, on_time
from tests.support.processes import children, children_of, is_alive, stat

pytestmark = on_one_loop


async def test_it_runs_only_inside_its_block_and_can_be_entered_again():
    server = ForkServer()
    for _ in range(2):
        assert children() == [] and "not running" in repr(server)
        with pytest.raises(RuntimeError, match="not running"):
            await server.call(int)
        async with server:
            assert children() == [await server.call(os.getppid)]
            with pytest.raises(RuntimeError, match="already in use"):
                await server.__aenter__()
    with pytest.raises(TypeError, match="cannot be pickled"):
        pickle.dumps(server)


async def test_it_can_be_entered_in_one_task_and_left_in_another():
    server = await asyncio.create_task(ForkServer().__aenter__())
    pid = await server.call(os.getppid)
    await asyncio.create_task(server.__aexit__(None, None, None))
    assert stat(pid) is None


async def test_another_loop_and_a_forked_copy_are_turned_away():
    code = """
        async def refusal(server):
            try:
                await server.call(int)
            except RuntimeError as error:
                print(error, flush=True)
        def in_another_loop(server):
            (thread := threading.Thread(target=asyncio.run, args=[refusal(server)])).start()
            thread.join()
        async def main():
            async with aiochild.ForkServer() as server:
                if (pid := os.fork()) == 0:
                    in_another_loop(server)
                    os._exit(0)
                os.waitpid(pid, 0)
                in_another_loop(server)
                print(await server.call(int))
        go(main)
    """
    first, second, third = in_host(code).splitlines()
    assert "process that forked" in first and "another event loop" in second and third == "0"


async def test_preload_happens_once_in_the_server(module):
    name = module("import os; PID = os.getpid(); calls = []")

    def use():
        __import__(name).calls.append(1)
        return os.getppid() == __import__(name).PID, __import__(name).calls

    async with ForkServer([name]) as server:
        assert await server.call(use) == await server.call(use) == (True, [1])


@pytest.mark.parametrize(
    ("source", "kind", "message"),
    [
        ("import no_such_module", ModuleNotFoundError, "cannot preload 'made.*no_such_module"),
        ("1 / 0", ImportError, "cannot preload 'made.*ZeroDivisionError"),
        ("raise SystemExit(2)", ImportError, "cannot preload 'made.*SystemExit"),
        ("import os; os._exit(3)", aiochild.ChildFailed, "before it was ready.*code 3"),
    ],
)
async def test_a_failing_preload_is_a_clear_error(module, source, kind, message):
    with pytest.raises(kind, match=message):
        await ForkServer([module(source)]).__aenter__()


async def test_a_preload_that_starts_a_thread_is_warned_of(module):
    name = module("import threading, time; threading.Thread(target=time.sleep, args=[600]).start()")
    with on_time(), pytest.warns(RuntimeWarning, match="preload left 1 more thread"):
        async with ForkServer([name]) as server:
            assert await server.call(int) == 0
    with warnings.catch_warnings(action="error"), pytest.raises(RuntimeWarning):
        await ForkServer([name]).__aenter__()


async def test_a_start_that_hangs_can_be_cancelled(module, tmp_path):
    name = module(f"import os, time; os.mkdir({str(tmp_path / 'began')!r}); time.sleep(600)")
    with on_time():
        async with anyio.create_task_group() as group:
            group.start_soon(ForkServer([name]).__aenter__)
            await eventually((tmp_path / "began").exists)
            group.cancel_scope.cancel()
    assert children() == []


@pytest.mark.parametrize("pause", ["select.select([3], [], [])", "time.sleep(600)"])
async def test_a_server_stopped_while_it_starts_leaves_no_socket(module, address, pause):
    """It goes on once its owner has hung up, or it has to be killed."""
    source = f"""if True:
        import select, sys, time
        def look(frame, event, function):
            if event == "c_return" and function.__name__ == "bind":
                {pause}
        sys.setprofile(look)
    """
    with on_time():
        async with anyio.create_task_group() as group:
            group.start_soon(ForkServer([module(source)], address=address, authkey=KEY).__aenter__)
            await eventually(address.exists)
            group.cancel_scope.cancel()
    assert children() == [] and not address.exists()


async def test_a_preloads_signal_handlers_and_files_outlast_the_fork(module, tmp_path):
    name = module(
        "import os, signal; file = open(__file__)\n"
        f"signal.signal(signal.SIGUSR1, lambda *_: os.mkdir(f'{tmp_path}/{{os.getpid()}}'))"
    )

    def use():
        signal.raise_signal(signal.SIGUSR1)
        return os.getpid(), __import__(name).file.read(6)

    async with ForkServer([name]) as server:
        pid, text = await server.call(use)
        assert text == "import" and (tmp_path / str(pid)).exists()
        signal_server(pid := await server.call(os.getppid), signal.SIGUSR1)
        await eventually((tmp_path / str(pid)).exists)


async def test_a_child_can_import_aiochild_and_have_a_server_of_its_own(server):
    async def nested():
        import aiochild

        async with aiochild.ForkServer() as inner:
            return await inner.call(pow, 2, 5), (await aiochild.run(["echo"])).stdout

    assert await server.call(nested) == (32, b"\n")


async def test_a_cancellation_at_any_moment_leaves_no_child(server):
    pid = await server.call(os.getppid)
    for turns in range(12):
        call = asyncio.create_task(server.call(time.sleep, 600))
        for _ in range(turns):
            await asyncio.sleep(0.0003 * (turns > 3))
        call.cancel()
        with on_time(), pytest.raises(asyncio.CancelledError):
            await call
        assert children_of(pid) == []


async def test_a_deadline_holds_while_the_server_is_stopped(server):
    signal_server(await server.call(os.getppid), signal.SIGSTOP)
    calls = [server.call(time.sleep, 600, timeout=0.1, grace=0) for _ in range(40)]
    with on_time(0.1):
        outcomes = await asyncio.gather(*calls, return_exceptions=True)
    assert {type(outcome) for outcome in outcomes} == {aiochild.ChildTimeout}
    assert await server.call(int) == 0


async def test_calls_that_a_killed_server_had_not_begun_run_once_on_the_next(server, tmp_path):
    signal_server(pid := await server.call(os.getppid), signal.SIGSTOP)
    calls = asyncio.gather(*(server.call(os.mkdir, f"{tmp_path}/{n}") for n in range(40)))
    await asyncio.sleep(0)
    signal_server(pid, signal.SIGKILL)
    assert await calls == [None] * 40 and len(os.listdir(tmp_path)) == 40


async def test_leaving_the_block_ends_a_call_in_flight():
    ready = asyncio.Event()
    async with ForkServer() as server:
        options = {"stdout": PIPE, "on_stdout": lambda _: ready.set(), "grace": 0.05}
        call = asyncio.create_task(server.call(functions.deaf_nap, **options))
        await ready.wait()
    with pytest.raises(aiochild.ChildFailed, match="SIGKILL"):
        await call


async def test_a_server_out_of_descriptors_refuses_and_recovers(server):
    pid = await server.call(os.getppid)
    await eventually(lambda: stat(pid)[0] == "S")  # It has closed what that call needed.
    held = len(os.listdir(f"/proc/{pid}/fd"))
    limit = resource.prlimit(pid, resource.RLIMIT_NOFILE)
    resource.prlimit(pid, resource.RLIMIT_NOFILE, (held + 2, limit[1]))
    with pytest.raises(OSError, match="Too many open files"):
        await server.call(int)
    resource.prlimit(pid, resource.RLIMIT_NOFILE, limit)
    assert await server.call(os.getppid) == pid


@pytest.mark.parametrize("has_a_copy", [False, True])
async def test_all_ends_when_the_owner_is_killed(address, has_a_copy):
    if has_a_copy and aiochild.features().backend == "vfork":
        pytest.skip("needs pidfds")
    code = f"""
        import ctypes
        from tests.forkserver import functions
        async def main():
            async with aiochild.ForkServer(address={str(address)!r}, authkey={KEY!r}) as server:
                if {has_a_copy} and ctypes.PyDLL(None).fork() == 0:  # It keeps the socket open.
                    os.read(0, 1)
                    os._exit(0)
                print(await server.call(os.getppid), end=" ", flush=True)
                await server.call(functions.nap_with_a_grandchild)
        go(main)
    """
    async with aiochild.spawn(host_argv(code), stdin=PIPE, stdout=PIPE) as owner:
        pids = await pids_from(owner)
        assert len(pids) == 3 and all(map(is_alive, pids))
        os.kill(owner.pid, signal.SIGKILL)
        await eventually(lambda: not any(map(is_alive, pids)))
    assert not address.exists()


async def test_the_server_loads_nothing_costly_until_a_call_needs_it(server):
    costly = {"aiochild", "cloudpickle", "logging", "threading", "typing", "enum", "re", "hmac"}
    listing = "set(__import__('sys').modules)"
    bare = await aiochild.run([sys.executable, "-c", f"print(*{listing})"], text=True)
    assert costly & await server.call(eval, listing) <= set(bare.stdout.split())
    await server.call(lambda: None)
    assert "cloudpickle" in await server.call(eval, listing)


@pytest.mark.parametrize("step", ["__init__", "send"])
async def test_a_call_that_fails_after_the_server_was_asked_runs_nothing(server, tmp_path, step):
    def fail(*_):
        time.sleep(0.1)  # for the child to get as far as it can
        raise MemoryError

    servers_pid = await server.call(os.getppid)
    with pytest.MonkeyPatch.context() as patch, pytest.raises(MemoryError):
        patch.setattr(DataSocket, step, fail)
        await server.call(os.mkdir, str(tmp_path / "ran"))
    assert await server.call(os.getppid) == servers_pid
    await eventually(lambda: not children_of(servers_pid))
    assert not (tmp_path / "ran").exists()
