"""A service's output, its `on_exit`, and the ready-made checks."""

import errno
import io
import re
import socket
from contextlib import nullcontext

import anyio
import pytest

import aiochild
from aiochild import DEVNULL, PIPE, shell, supervise, when_listening, when_output
from aiochild._engine import service as services
from aiochild._engine.lifecycle import Lifecycle
from tests.support import SLOWDOWN, eventually, in_host, on_time, python
from tests.support.processes import is_alive, wait_until

pytestmark = pytest.mark.anyio

POLITE = shell("trap 'echo bye; exit' TERM; echo up; while :; do sleep 0.01; done")
LISTENER = """
    import ast, socket, sys, time
    address = ast.literal_eval(sys.argv[1]); time.sleep(0.05)
    server = socket.socket(socket.AF_UNIX if isinstance(address, str) else socket.AF_INET)
    server.bind(address); server.listen(); time.sleep(60)
"""


@pytest.mark.parametrize("leave_by", ["the end", "an error", "a cancellation"])
async def test_lines_come_from_every_start_and_through_the_shutdown(leave_by):
    events, copy = [], io.StringIO()

    async def on_exit(result):
        await anyio.sleep(0.001)
        events.append(result.stopped_by)

    options = {"on_stdout": events.append, "on_exit": on_exit, "stdout": copy, "stderr": DEVNULL}
    with (
        anyio.CancelScope() as scope,
        pytest.raises(KeyError) if leave_by == "an error" else io.StringIO(),
    ):
        async with supervise(POLITE, ready=when_output("up"), text=True, **options) as service:
            await service.restart()
            if leave_by == "an error":
                raise KeyError
            if leave_by == "a cancellation":
                scope.cancel()
                await service.wait()
    assert events == ["up", "bye", "request"] * 2 and copy.getvalue() == "up\nbye\n" * 2


def test_inherited_output_is_searched_and_still_shown_but_a_callback_replaces_it():
    code = """
        async def main():
            command, ready = shell("echo up; echo after"), aiochild.when_output(b"up")
            async with aiochild.supervise(command, ready=ready) as service: await service.wait()
            async with aiochild.supervise(command, on_stdout=print) as service: await service.wait()
        go(main)
    """
    assert in_host(code) == "up\nafter\nb'up'\nb'after'\n"


async def test_when_output_looks_at_either_stream_and_takes_nothing_from_it():
    command = shell("printf 'port 8' >&2; sleep 0.02; printf 0. >&2; exec sleep 60")
    async with supervise(
        command, ready=when_output(re.compile(r"port \d+\.")), stderr=PIPE
    ) as service:
        assert await service.child.stderr.receive() == b"port 80."
    with pytest.raises(aiochild.ChildFailed, match=r"before it was ready.*\n  no"):
        async with supervise(shell("echo no >&2"), ready=when_output("up"), stderr=PIPE):
            pass


async def test_a_chatty_service_never_freezes_and_a_reader_misses_nothing():
    results, flood = [], shell("seq 500000; seq 5000000 >&2; echo last >&2")
    with on_time():
        async with supervise(flood, stdout=PIPE, stderr=PIPE, on_exit=results.append) as service:
            numbers = [int(line) async for line in service.child.stdout.lines()]
            assert await service.wait() == 0
    assert numbers == list(range(1, 500001))
    assert results[0].truncated and results[0].stderr.endswith(b"5000000\nlast\n")
    assert len(results[0].stderr) < 17 * 2**20 < results[0].stderr_size


async def test_a_reader_that_comes_late_gets_everything_or_sees_the_gap(tmp_path):
    script = 'head -c "$1" /dev/zero; touch "$2"; echo; exec sleep 60'
    for size in (3_000_000, 40_000_000):
        done = tmp_path / str(size)
        async with supervise(shell(script, str(size), done), stdout=PIPE) as service:
            await eventually(done.exists)
            match = await service.child.stdout.expect(b"\0\n")
        gap = re.match(rb"\n\[\.\.\. (\d+) bytes omitted \.\.\.]\n", match.string)
        assert bool(gap) == (size > 2**24)
        assert match.string.count(0) + (int(gap[1]) if gap else 0) == size


async def test_a_callbacks_os_error_during_a_restart_is_not_taken_for_a_death():
    def on_line(line):
        lines.append(line)
        if lines.count(b"hi") == 2:
            raise OSError(errno.ENOSPC, "mine")

    lines, command = [], shell("echo hi; sleep 0.1; echo up; exit 1")
    async with supervise(command, ready=when_output("up"), on_stdout=on_line) as service:
        with pytest.raises(OSError, match="mine"):
            await service.wait()


async def test_a_child_that_is_cancelled_before_it_is_ready_is_seen_out_too():
    def on_line(line):
        events.append(line)
        scope.cancel()

    events = []
    options = {"on_stdout": on_line, "on_exit": lambda result: events.append(result.stopped_by)}
    with anyio.CancelScope() as scope:
        async with supervise(POLITE, ready=when_output("never"), stderr=DEVNULL, **options):
            pass
    assert events == [b"up", b"bye", "request"]


async def test_a_ready_check_that_reads_lines_is_not_paced():
    async def ready(child):
        return await child.stdout.receive_until(b"\n") == b"600"  # a minute, at ten a second

    with on_time():
        async with supervise(shell("seq 600; exec sleep 60"), ready=ready, stdout=PIPE):
            pass


async def test_never_means_never_and_ok_codes_are_no_failure():
    results = []
    async with supervise(["false"], restart="never", on_exit=results.append) as service:
        assert (await service.wait(), service.restarts) == (1, 0)
    async with supervise(["false"], ok_codes=[1], on_exit=results.append) as service:
        assert (await service.wait(), service.restarts) == (1, 0)
    assert [(each.ok, each.stopped_by) for each in results] == [(False, None), (True, None)]


@pytest.mark.parametrize("option", ["on_stdout", "stdout", "on_exit"])
@pytest.mark.parametrize("waits", [True, False])
async def test_a_callback_that_raises_ends_the_supervision_and_is_heard_once(
    tmp_path, option, waits
):
    script = "until test -e go; do sleep 0.01; done; echo up"
    command = shell(script + "; exec sleep 60" * (option != "on_exit"), cwd=tmp_path)
    with on_time(), pytest.raises(ZeroDivisionError) if not waits else io.StringIO():
        async with supervise(command, restart="always", **{option: lambda _: 1 / 0}) as service:
            (tmp_path / "go").touch()
            if waits:
                with pytest.raises(ZeroDivisionError):
                    await service.wait()
            await eventually(lambda: service.child.returncode is not None)
    assert service.restarts == 0


@pytest.mark.parametrize("option", ["on_stdout", "stdout"])
async def test_an_error_is_heard_if_the_block_is_left_while_the_child_is_stopped(option, tmp_path):
    script = "trap 'touch stopping' TERM; echo up; while :; do sleep 0.01; done 2>/dev/null"
    command = shell(script, cwd=tmp_path, grace=0.3 * SLOWDOWN)
    with on_time(), pytest.raises(ZeroDivisionError):
        async with supervise(command, **{option: lambda _: 1 / 0}):
            await eventually((tmp_path / "stopping").exists)


async def test_an_error_is_heard_if_the_block_is_left_while_a_check_is_cancelled(tmp_path):
    checked, cancelled = [], anyio.Event()

    async def ready(child):
        checked.append(child)
        if len(checked) > 1:
            try:
                (tmp_path / "checking").touch()
                await anyio.sleep(60)
            finally:
                cancelled.set()
                with anyio.CancelScope(shield=True):
                    await anyio.sleep(0.1)
        return True

    command = shell("until test -e checking; do sleep 0.01; done; echo up; sleep 60", cwd=tmp_path)
    with on_time(), pytest.raises(ZeroDivisionError):
        async with supervise(command, ready=ready, on_stdout=lambda _: 1 / 0) as service:
            service.child.kill()
            await cancelled.wait()


@pytest.mark.parametrize("has_died", [False, True])
async def test_a_failed_check_is_heard_if_the_block_is_left_at_once(has_died):
    """Unless the child has died, which explains it."""
    checked, failed = [], anyio.Event()

    async def ready(child):
        checked.append(child)
        if len(checked) > 1:
            if has_died:
                child.kill()
                wait_until(lambda: not is_alive(child.pid))  # The loop has yet to hear of it.
            failed.set()
            raise ZeroDivisionError
        return True

    with on_time(), nullcontext() if has_died else pytest.raises(ZeroDivisionError):
        async with supervise(["sleep", "60"], ready=ready) as service:
            service.child.kill()
            await failed.wait()


@pytest.mark.parametrize("dies_at_once", [False, True])
@pytest.mark.parametrize("method", ["wait", "restart"])
async def test_a_failed_check_is_heard_once_if_a_task_waits_as_the_block_is_left(
    monkeypatch, method, dies_at_once, loop_name
):
    def stop_at_once(lifecycle, *arguments, stop=Lifecycle.stop, **options):
        stop(lifecycle, *arguments, **options)
        wait_until(lambda: not is_alive(lifecycle.pid))
        lifecycle.advance()

    async def ready(child):
        checked.append(child)
        if len(checked) > 1:
            failed.set()
            raise ZeroDivisionError
        return True

    async def wait(service):
        with pytest.raises(ZeroDivisionError):
            await getattr(service, method)()

    if dies_at_once:
        monkeypatch.setattr(Lifecycle, "stop", stop_at_once)
    for _ in range(10 if loop_name == "trio" else 1):  # trio runs tasks in a random order.
        checked, failed = [], anyio.Event()
        async with (
            anyio.create_task_group() as group,
            supervise(["sleep", "60"], ready=ready, backoff=(0, 0)) as service,
        ):
            group.start_soon(wait, service)
            if method == "wait":
                service.child.kill()
            await failed.wait()


async def test_a_stalled_callback_does_not_keep_the_block_from_being_left():
    with on_time():
        options = {"on_stdout": lambda line: anyio.sleep(60), "stderr": DEVNULL, "grace": 0}
        async with supervise(POLITE, ready=when_output("up"), **options):
            pass


@pytest.mark.parametrize("kind", ["port", "name", "path"])
async def test_when_listening(kind, address_folder):
    with socket.create_server(("127.0.0.1", 0)) as probe:
        address = str(address_folder / "socket") if kind == "path" else probe.getsockname()
    if kind == "path":
        ready = when_listening(address)
    else:
        ready = when_listening(address[1], *["localhost"] * (kind == "name"))
    async with supervise(python(LISTENER, repr(address)), ready=ready):
        with socket.socket(socket.AF_UNIX if kind == "path" else socket.AF_INET) as client:
            client.connect(address)
        with pytest.raises(OSError) as info:
            async with supervise(["touch", address_folder / "ran"], ready=ready):
                pass
    assert info.value.errno == errno.EADDRINUSE and not (address_folder / "ran").exists()


@pytest.fixture
def address_folder(tmp_path_factory):
    """With a path short enough for a socket."""
    return tmp_path_factory.mktemp("s")


def test_bad_arguments_are_refused_at_once():
    for attempt, words in [
        (lambda: when_output(""), "pattern"),
        (lambda: when_listening(0), "port_or_path"),
        (lambda: when_listening("/a", host="::1"), "host"),
        (lambda: supervise(["a"], on_exit=5), "on_exit"),
        (lambda: supervise(["a"], keep="tail"), "keep"),
        (lambda: supervise(["a"], on_stderr=print, stderr=aiochild.STDOUT), "on_stderr"),
    ]:
        with pytest.raises((TypeError, ValueError), match=words):
            attempt()


async def test_text_that_does_not_decode_does_not_hide_the_ready_line():
    script = shell(r"printf '\0\330x\0u\0p\0\n\0'; exec sleep 60")
    options = {"encoding": "utf-16-le", "errors": "replace", "on_stdout": len}
    async with supervise(script, ready=when_output("up"), **options) as service:
        assert service.child.returncode is None


async def test_a_stray_byte_in_the_ready_line_matches_however_utf_8_is_spelled():
    options = {"ready": when_output("\udcffup"), "encoding": "UTF8", "on_stdout": len}
    async with supervise(shell(r"printf '\377up'; exec sleep 60"), ready_timeout=5, **options) as s:
        assert s.child.returncode is None


async def test_a_second_collect_has_its_own_limit_if_only_the_service_dropped_output(monkeypatch):
    monkeypatch.setattr("aiochild._io.output.SERVICE_BUFFER", 2**20)
    monkeypatch.setattr("aiochild._io.output.READER_TIME", 0.01)
    async with supervise(["head", "-c", "3000000", "/dev/zero"], stdout=PIPE) as service:
        await service.wait()
        assert (await service.child.collect()).truncated
        result = await service.child.collect(max_output=10, keep="tail")
    assert (result.stdout, result.truncated) == (bytes(10), True)


async def test_a_restart_waits_for_the_slow_target_of_a_child_that_ended_by_itself(monkeypatch):
    async def slowly(line):
        await anyio.sleep(0.05)
        lines.append(line)

    monkeypatch.setattr(services, "LAST_WORDS", 0)
    lines, options = [], {"on_stdout": slowly, "grace": 0, "restart": "never"}
    async with supervise(shell("sleep 0.1; seq 5"), **options) as service:
        await eventually(lambda: service.child._lifecycle.is_over)
        await service.restart()
        assert lines[:5] == [b"1", b"2", b"3", b"4", b"5"]
