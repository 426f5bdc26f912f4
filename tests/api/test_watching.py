"""`stream`, `on_start`, `to_dict` and the log records."""

import contextvars
import json
import logging
import os
import queue
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress

import anyio
import pytest

import aiochild
from aiochild import DEVNULL, PIPE, STDOUT, run, run_sync, shell, spawn, stream
from tests.support import eventually, in_host, on_each_loop, on_time

pytestmark = on_each_loop


async def test_both_streams_come_in_the_order_that_they_arrive():
    script = "for n in 1 2 1 1 2; do echo $n >&$n; read go; done; printf last"
    pieces, (reader, writer) = [], os.pipe()
    with open(reader, "rb") as stdin, open(writer, "wb", buffering=0) as gate:
        async with stream(shell(script), stdin=stdin, lines=True, text=True) as output:
            async for piece in output:
                pieces.append((piece.stream, piece.data))
                gate.write(b"\n")
    out, err = ("stdout", "1"), ("stderr", "2")
    assert pieces == [out, err, out, out, err, ("stdout", "last")]
    assert (output.result.stdout, output.result.ok) == ("1\n1\n1\nlast", True)


async def test_the_reader_gets_everything_and_the_result_only_the_tail():
    async with stream(["seq", "200000"]) as output:
        data = b"".join([piece.data async for piece in output])
    assert data.split() == [b"%d" % n for n in range(1, 200001)]
    assert output.result.stdout == data[-65536:] and output.result.stdout_size == len(data)


@pytest.mark.parametrize(
    ("script", "options", "error"),
    [
        ("exit 3", {}, aiochild.ChildFailed),
        ("exec sleep 60", {"idle_timeout": 1}, aiochild.ChildTimeout),
        (r"printf '\342'", {"errors": "strict"}, UnicodeDecodeError),
        ("exec sleep 60", {"on_stdout": lambda line: 1 / 0}, ZeroDivisionError),
    ],
)
async def test_the_iteration_ends_by_raising_what_run_would(script, options, error):
    pieces = []
    async with stream(shell(f"echo hi; {script}"), text=True, **options) as output:
        with on_time(), pytest.raises(error):
            async for piece in output:
                pieces.append(piece.data)
    assert output.result.stdout.startswith("hi\n")
    assert "on_stdout" in options or "".join(pieces).startswith("hi\n")


async def test_a_slow_reader_slows_the_child_but_not_its_deadline():
    children = []
    async with stream(["yes"], timeout=0.3, on_start=children.append) as output:
        await eventually(lambda: children[0].returncode is not None)
        with pytest.raises(aiochild.ChildTimeout):
            async for _ in output:
                pass
    assert output.result.stdout_size < 2 * 2**20


@pytest.mark.parametrize("by", ["break", "an error", "a cancellation"])
async def test_leaving_early_stops_the_child(by):
    with on_time(), anyio.CancelScope() as scope, suppress(KeyError):
        async with stream(["yes"], grace=60) as output:
            async for _ in output:
                if by == "break":
                    break
                scope.cancel() if by == "a cancellation" else {}[0]
    assert (output.result.stopped_by, output.result.returncode) == ("request", -15)


@pytest.mark.parametrize("call", [stream, lambda command: aiochild.run_many([command])])
async def test_leaving_the_block_ends_the_iteration_of_another_task(call):
    async def read():
        assert [each async for each in output] == []

    with anyio.fail_after(20):
        async with anyio.create_task_group() as group, call(["sleep", "60"]) as output:
            group.start_soon(read)
            await anyio.wait_all_tasks_blocked()


async def test_half_a_character_is_an_error_though_the_result_keeps_only_the_tail():
    command = shell(r"printf 'abc\342'")
    async with stream(command, text=True, errors="strict", max_output=2) as output:
        with pytest.raises(UnicodeDecodeError):
            async for _ in output:
                pass


def test_a_start_that_is_tried_again_for_want_of_descriptors_loses_no_output():
    in_host("""
        import resource
        async def main():
            others = [await spawn(["sleep", "60"]) for _ in range(12)]
            resource.setrlimit(resource.RLIMIT_NOFILE, (200, 200))
            held = []
            try:
                while True: held.append(os.dup(0))
            except OSError: pass
            try:
                async with aiochild.stream(["echo", "hi"]) as output:
                    pieces = [piece.data async for piece in output]
            finally:
                for fd in held: os.close(fd)
                for child in others: await child.stop()
            assert pieces == [b"hi\\n"], pieces
        go(main)
    """)


async def test_stream_takes_the_other_options_of_run():
    options = {"input": b"a\0b", "lines": True, "line_ends": "\0", "check": False}
    async with stream(shell("cat >&2; exit 1"), stderr=STDOUT, **options) as output:
        assert [tuple(piece) async for piece in output] == [("stdout", b"a"), ("stdout", b"b")]
    with pytest.raises(FileNotFoundError):
        async with stream(["/no/such/program"]):
            pytest.fail("entered")
    with pytest.raises(ValueError, match="needs output"):
        stream(["true"], stdout=DEVNULL, stderr=DEVNULL)


@pytest.mark.one_loop
@pytest.mark.parametrize(("method", "status"), [("terminate", -15), ("kill", -9)])
@pytest.mark.parametrize("contain", ["group", "tree"])
async def test_another_thread_can_end_a_run_sync(backend, contain, method, status):
    children = queue.Queue()
    with on_time(), ThreadPoolExecutor() as pool:
        call = pool.submit(run_sync, ["sleep", "60"], on_start=children.put, contain=contain)
        getattr(children.get(timeout=60), method)()
    assert (call.result().stopped_by, call.result().returncode) == ("request", status)


async def test_on_start_is_called_wherever_a_run_option_is_taken():
    async def slowly(child):
        events.append(await child.wait())

    events = []
    await run(["echo"], on_start=lambda child: events.append(child.stdout), on_stdout=events.append)
    await aiochild.pipeline(["true"], ["true"], on_start=slowly)
    async with aiochild.run_many([["true"]], on_start=slowly) as jobs:
        assert (await anext(jobs)).error is None
    assert events == [None, b"", 0, 0, 0]
    with pytest.raises(FileNotFoundError):
        await run(["/no/such/program"], on_start=pytest.fail)
    with pytest.raises(TypeError, match="on_start"):
        run_sync(["true"], on_start=slowly)


async def test_a_kill_without_on_start_is_a_request_but_still_a_failure():
    async with spawn(["sleep", "60"], stdout=PIPE) as child:
        child.kill()
        with pytest.raises(aiochild.ChildFailed) as info:
            await child.collect()
    assert info.value.result.stopped_by == "request"


async def test_to_dict_is_plain_json_with_no_environment():
    stages = shell(r"printf '\377'; echo e >&2", b"\xff", extra_env={"KEY": "secret"}), ["cat"]
    for text in (False, True):
        facts = (await aiochild.pipeline(*stages, text=text)).to_dict()
        assert json.loads(json.dumps(facts, ensure_ascii=False).encode()) == facts
        assert (facts["stdout"], facts["stderr"], facts["returncode"]) == ("\ufffd", "e\n", 0)
        assert "secret" not in repr(facts) and facts["stages"][1]["command"] == ["cat"]
        assert facts["usage"]["user_time"] >= 0 and facts["leftovers"] == facts["denials"] == []


def test_to_dict_has_no_lone_surrogate_whatever_made_it():
    result = aiochild.Result(["a"], 1, 0, "\ud800é", None, 1, None)
    assert result.to_dict()["stdout"] == "\ufffdé"


async def test_each_call_is_logged_in_its_callers_context_and_says_why_it_ended(caplog):
    async def call(name, command):
        caller.set(name)
        try:
            results[name] = await run(command, timeout=0.2 if name == "late" else 60)
        except aiochild.ChildTimeout as error:
            results[name] = error.result

    caller, results = contextvars.ContextVar("caller"), {}
    caplog.handler.addFilter(lambda record: setattr(record, "caller", caller.get(None)) or True)
    with caplog.at_level(logging.DEBUG, "aiochild"):
        async with anyio.create_task_group() as group:
            group.start_soon(call, "late", ["sleep", "60"])
            group.start_soon(call, "quick", ["echo", "hi"])
    caplog.handler.filters.clear()
    for name, result in results.items():
        started, ended = (each for each in caplog.records if getattr(each, "caller", 0) == name)
        assert f"process {result.pid} started" in started.message
        facts = result.to_dict()
        del facts["stdout"], facts["stderr"]
        assert ended.aiochild == facts and ("timed out" in ended.message) == (name == "late")
