"""Functions, arguments, results and exceptions on their way."""

import functools
import importlib.util
import os
import pickle
import random
import sys
import threading
import time
import traceback

import anyio
import cloudpickle
import pytest

import aiochild
from aiochild import PIPE, ForkServer
from tests.forkserver import functions
from tests.support import in_host, on_one_loop

pytestmark = on_one_loop


async def test_lambdas_closures_partials_and_async_functions(server):
    async def later(value):
        import asyncio

        await asyncio.sleep(0)
        return value

    offset = 2
    assert await server.call(lambda number: number + offset, 40) == 42
    assert await server.call(functools.partial(int, base=2), "101") == 5
    assert await server.call(later, "done") == "done"


async def test_a_result_can_go_by_value_though_the_call_did_not(server):
    assert (await server.call(functions.make_adder, 2))(40) == 42


async def test_a_local_class_comes_back_as_itself(server):
    class Local(Exception):
        def method(self):
            return seen

    seen, method = [], Local.method
    assert type(await server.call(Local)) is Local
    with pytest.raises(Local):
        await server.call(functions.fail, Local())
    assert Local.method is method and Local().method() is seen


async def test_a_script_needs_no_main_guard(tmp_path):
    script = tmp_path / "script.py"
    script.write_text(
        "import asyncio, aiochild\n"
        "print('once')\n"
        "def double(number): return 2 * number\n"
        "async def main():\n"
        "    async with aiochild.ForkServer() as server:\n"
        "        print(await server.call(double, 21))\n"
        "asyncio.run(main())\n"
    )
    result = await aiochild.run([sys.executable, "-W", "error", script])
    assert (result.stdout, result.stderr) == (b"once\n42\n", b"")


async def test_an_exception_brings_the_childs_traceback(server):
    with pytest.raises(KeyError, match="lost") as info:
        await server.call(functions.fail, KeyError("lost"))
    assert "in fail\n    raise error" in "".join(traceback.format_exception(info.value))


async def test_an_exception_arrives_though_no_descriptor_is_left(server):
    with pytest.raises(OSError, match="Too many open files"):
        await server.call(functions.fail_with_no_descriptor_free)


@pytest.mark.parametrize(
    ("function", "args", "kind", "message"),
    [
        (id, [threading.Lock()], pickle.PicklingError, "the function or an argument.*lock"),
        (lambda: threading.Lock(), [], pickle.PicklingError, "the function's result.*lock"),
        (
            lambda: functions.fail(ValueError(threading.Lock())),
            [],
            pickle.PicklingError,
            "the function's exception, ValueError",
        ),
        (id, [functions.Fussy(1, 2)], pickle.UnpicklingError, "child cannot unpickle.*second"),
        (functions.Fussy, [1, 2], pickle.UnpicklingError, "the function's result.*second"),
        (
            lambda: functions.fail(functions.Fussy(1, 2)),
            [],
            pickle.UnpicklingError,
            "the function's exception, Fussy: 1 and 2",
        ),
    ],
)
async def test_what_cannot_travel_gets_a_clear_error(server, function, args, kind, message):
    with pytest.raises(kind, match=message):
        await server.call(function, *args)
    assert await server.call(int) == 0


@pytest.mark.parametrize(
    ("stored", "kind", "args"),
    [
        (b"request\nServerLost\np0\n(I104\nVgone", ConnectionError, (104, "gone")),
        (b"reply\nUnpicklable\np0\n(Vno", pickle.PicklingError, ("no",)),
        (b"pickling\nChildTraceback\np0\n(Vtext", Exception, ("text",)),
    ],
)
async def test_errors_that_the_first_release_pickled_still_load(stored, kind, args):
    error = pickle.loads(b"caiochild._forkserver." + stored + b"\np1\ntp2\nRp3\n.")
    assert isinstance(error, kind) and error.args == args
    assert type(error).__name__.encode() == stored.split()[1]


async def test_an_exit_is_a_failure_even_with_code_0(server):
    for function, code, message in [
        (sys.exit, 3, "exited with code 3"),
        (sys.exit, 0, "code 0 before the function returned"),
        (os._exit, 0, "code 0 before the function returned"),
        (sys.exit, "why", r"code 1.*\n  why"),
    ]:
        with pytest.raises(aiochild.ChildFailed, match=message):
            await server.call(function, code, stderr=PIPE)


async def test_a_spawned_function_reports_as_a_program_would(server):
    async with server.spawn(functions.fail, KeyError("lost"), stderr=PIPE) as child:
        result = await child.collect(check=False, text=True)
    assert result.returncode == 1 and result.stderr.endswith("KeyError: 'lost'\n")
    async with server.spawn(lambda: threading.Lock()) as child:  # The value is not pickled.
        assert await child.wait() == 0


async def test_hundreds_of_megabytes_do_not_deadlock(server):
    result = await server.call(bytes.__mul__, b"0123456789", 20_000_000)
    assert len(result) == 200_000_000 and result.endswith(b"890123456789")
    assert await server.call(len, result[:50_000_000]) == 50_000_000


async def test_a_function_that_forks_replies_once(server):
    def fork():
        if pid := os.fork():
            os.waitpid(pid, 0)
        return pid

    assert await server.call(fork) != 0


async def test_more_calls_at_once_than_the_socket_holds(server):
    results = {}

    async def one(number):
        results[number] = await server.call(abs, -number)

    async with anyio.create_task_group() as group:
        for number in range(100):
            group.start_soon(one, number)
    assert results == {number: number for number in range(100)}


async def test_children_see_the_callers_path_as_it_is_now(server, module):
    name = module("VALUE = 7")
    assert await server.call(lambda: (__import__(name).VALUE, sys.path)) == (7, sys.path)


@pytest.mark.parametrize("name", ["random", "numpy.random"])
async def test_children_do_not_share_random_state(name):
    if importlib.util.find_spec(name.partition(".")[0]) is None:
        pytest.skip("numpy is not installed")
    code = f"__import__('sys').modules[{name!r}].random()"
    async with ForkServer([name]) as server:
        assert await server.call(eval, code) != await server.call(eval, code)
        assert await server.call(random.random) != await server.call(random.random)


async def test_output_is_inherited_and_flushed_after_threads_and_exit_functions(module, tmp_path):
    name = module("import atexit; print('preloaded'); atexit.register(print, 'server ends')")
    code = f"""
        import atexit
        sys.path.append({str(tmp_path)!r})
        def function():
            atexit.register(print, "child ends", end="|")
            threading.Timer(0.02, lambda: print("thread", end="|")).start()
        async def main():
            async with aiochild.ForkServer([{name!r}]) as server:
                await server.call(function)
        go(main)
    """
    buffered = {**os.environ, "PYTHONUNBUFFERED": ""}
    assert in_host(code, env=buffered) == "preloaded\nthread|child ends|server ends\n"


async def test_the_callers_current_streams_are_inherited(server, capfd):
    await server.call(lambda: print("out", end="") or print("err", end="", file=sys.stderr))
    assert capfd.readouterr() == ("out", "err")


async def test_a_host_with_closed_streams_can_call():
    code = """
        async def main():
            async with aiochild.ForkServer() as server:
                value = await server.call(lambda: print("lost") or 42)
            os.write(report, b"%d" % value)
        async def closed():
            for number in (0, 1, 2):
                os.close(number)
            await main()
        report = os.dup(1)
        go(closed)
    """
    assert in_host(code) == "42"


async def test_a_silent_function_meets_idle_timeout(server):
    with pytest.raises(aiochild.ChildTimeout, match="silent"):
        await server.call(time.sleep, 600, stdout=PIPE, idle_timeout=0.05)


async def test_a_class_goes_by_name_unless_its_module_is_to_be_copied(server, module):
    name = module("class Thing:\n    size = 1", "copied_on_request")
    made = importlib.import_module(name)
    try:
        made.Thing.size = 2
        assert await server.call(getattr, made.Thing, "size") == 1
        cloudpickle.register_pickle_by_value(made)
        try:
            assert await server.call(getattr, made.Thing, "size") == 2
        finally:
            cloudpickle.unregister_pickle_by_value(made)
    finally:
        del sys.modules[name]


async def test_output_that_does_not_decode_hides_no_outcome():
    def scribble(then):
        os.write(1, b"\xff")
        return then()

    options = {"stdout": PIPE, "text": True, "errors": "strict"}
    async with ForkServer() as server:
        assert await server.call(scribble, int, **options) == 0
        with pytest.raises(KeyError):
            await server.call(scribble, {}.popitem, **options)
        with pytest.raises(aiochild.ChildFailed):
            await server.call(scribble, functools.partial(os._exit, 0), **options)
