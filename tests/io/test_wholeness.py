"""Output and errors arrive whole."""

import errno
import io
import pickle
import re
from pathlib import Path

import anyio
import pytest

import aiochild
from aiochild import PIPE, Job, Pty, run, run_many, shell, spawn, supervise
from aiochild._io import output
from tests.support import eventually, on_each_loop, on_time

pytestmark = on_each_loop

GAP = re.compile(rb"\[\.\.\. (\d+) bytes omitted \.\.\.]")


@pytest.fixture
def small_buffer(monkeypatch):
    monkeypatch.setattr(output, "SERVICE_BUFFER", 2**17)
    monkeypatch.setattr(output, "READER_TIME", 0.005)


async def test_a_slow_reader_of_a_service_gets_lines_and_a_marker_at_each_gap(small_buffer):
    lines = []
    async with supervise(["seq", "1000000000"], stdout=PIPE) as service:
        buffer = service.child.stdout._buffer
        async for line in service.child.stdout.lines():
            lines.append(line)
            if len(lines) == 8:
                break
            await eventually(lambda: buffer.omitted)
    assert [bool(GAP.fullmatch(line)) for line in lines] == [False, True] * 4
    numbers = [int(line) for line in lines[::2]]
    assert numbers == sorted(set(numbers))


async def test_every_byte_of_a_service_is_either_read_or_counted(small_buffer):
    pieces = []
    async with supervise(["head", "-c", "3000000", "/dev/zero"], stdout=PIPE) as service:
        async for piece in service.child.stdout:
            pieces.append(piece)
            await anyio.sleep(0.02 if len(pieces) % 3 else 0)
    data = b"".join(pieces)
    assert data.count(0) + sum(map(int, GAP.findall(data))) == 3_000_000 > data.count(0)


@pytest.mark.parametrize("options", [{}, {"on_stdout": len}, {"max_output": 9, "keep": "ends"}])
async def test_a_service_runs_on_after_a_cancelled_collect(small_buffer, tmp_path, options):
    script = "echo; until test -e go; do sleep 0.01; done; seq 300000; touch done; exec sleep 60"
    async with supervise(shell(script, cwd=tmp_path), stdout=PIPE) as service:
        with anyio.move_on_after(0.02):
            await service.child.collect(**options)
        (tmp_path / "go").touch()
        await eventually((tmp_path / "done").exists)
        assert (await service.child.stdout.expect(b"\n300000\n")) and service.restarts == 0


@pytest.mark.parametrize("reader", ["collect", "callback", "read"])
async def test_the_lf_of_a_line_that_was_read_reaches_no_later_reader(reader):
    lines = []
    async with spawn(
        shell(r"printf 'a\r'; read x; printf '\nb'"), stdin=PIPE, stdout=PIPE
    ) as child:
        assert await anext(child.stdout.lines(line_ends="\r\n")) == b"a"
        await child.stdin.send(b"\n")
        if reader == "read":
            assert await child.stdout.read() == b"b"
        else:
            options = {"on_stdout": lines.append} if reader == "callback" else {}
            assert (await child.collect(**options)).stdout == b"b"
    assert lines == [b"b"] * (reader == "callback")


@pytest.mark.parametrize("option", ["on_stdout", "stdout"])
@pytest.mark.parametrize("waits", [True, False])
async def test_a_service_that_ends_in_half_a_character_is_heard_once(option, waits):
    options, exits = {option: len, "text": True, "errors": "strict"}, []
    with pytest.raises(UnicodeDecodeError) if not waits else io.StringIO():
        async with supervise(shell(r"printf 'a\342'"), on_exit=exits.append, **options) as service:
            if waits:
                with pytest.raises(UnicodeDecodeError):
                    await service.wait()
            await eventually(lambda: exits)


async def test_a_services_text_is_printable_by_default():
    lines = []
    async with supervise(
        shell(r"printf 'caf\351\n'"), text=True, on_stdout=lines.append
    ) as service:
        assert await service.wait() == 0
    assert lines == ["caf\ufffd"]


@pytest.mark.parametrize("kind", ["path", "file", "object"])
async def test_a_target_that_cannot_be_written_is_named_and_the_result_kept(kind):
    with open("/dev/full", "wb", buffering=0) as file:
        target, name = {
            "path": (Path("/dev/full"), "/dev/full"),
            "file": (file, f"descriptor {file.fileno()}"),
            "object": (type("Own", (), {"write": lambda _, data: file.write(data)})(), "Own"),
        }[kind]
        with on_time(), pytest.raises(OSError, match=name) as info:
            await run(shell("echo hi; exec sleep 60"), stdout=[PIPE, target])
    error = pickle.loads(pickle.dumps(info.value))
    assert (error.errno, error.result.stdout) == (errno.ENOSPC, b"hi\n") and error.result.truncated


async def test_an_error_that_is_falsy_is_still_raised():
    class Falsy(Exception):
        def __bool__(self):
            return False

    def commands():
        yield ["true"]
        raise Falsy

    def fail(_):
        raise Falsy

    with pytest.raises(Falsy):
        async with run_many(commands()) as jobs:
            assert [job async for job in jobs]
    for options in ({"on_stdout": fail}, {"stdout": fail}, {"on_start": fail}):
        with pytest.raises(Falsy):
            await run(["echo"], **options)
    for options in ({"on_stdout": fail}, {"on_exit": fail}, {"ready": fail}):
        with pytest.raises(Falsy):
            script = "echo; exec sleep 60" if "ready" in options else "echo"
            async with supervise(shell(script), stdout=aiochild.DEVNULL, **options) as service:
                await service.wait()


async def test_a_jobs_none_overrides_a_shared_option():
    jobs = [Job(["echo"], encoding=None), Job(["echo"]), Job(["echo"], text=False)]
    async with run_many(jobs, encoding="ascii", ordered=True) as finished:
        assert [job.result.stdout async for job in finished] == [b"\n", "\n", b"\n"]


@pytest.mark.parametrize("sizes", [[6000], [3999, 4000, 4001, 8000, 0, 50_000]])
async def test_a_long_line_reaches_a_terminal_whole(sizes, tmp_path):
    data = b"".join(b"x" * size + b"\n" for size in sizes) + b"y" * 4000
    await run(shell("cat >got", cwd=tmp_path), input=data, pty=Pty(echo=False))
    assert (tmp_path / "got").read_bytes() == data
