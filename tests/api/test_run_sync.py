"""`run_sync`."""

import io
from concurrent.futures import ThreadPoolExecutor

import pytest

import aiochild
from aiochild import PIPE, run_sync, shell
from tests.support import in_host, on_time

pytestmark = [pytest.mark.usefixtures("backend"), pytest.mark.uncrossed]


def test_it_has_the_options_and_results_of_run(tmp_path):
    lines, copy = [], io.StringIO()
    result = run_sync(
        shell("cat; echo e >&2; exit 3"),
        input=iter(["a\n", "b"]),
        stdout=[PIPE, copy, tmp_path / "log"],
        on_stdout=lines.append,
        text=True,
        ok_codes=[3],
        contain="tree",
    )
    assert (result.stdout, result.stderr, lines) == ("a\nb", "e\n", ["a", "b"])
    assert copy.getvalue() == (tmp_path / "log").read_text() == "a\nb"
    assert run_sync(shell("read a; read a; echo done"), pty=True).stdout == b"done\r\n"


def test_it_raises_as_run_does():
    with on_time(0.05), pytest.raises(aiochild.ChildTimeout):
        run_sync(shell("trap '' TERM; sleep 60 | cat"), timeout=0.05, grace=0.05)
    with pytest.raises(FileNotFoundError):
        run_sync(["/no/such"])
    with on_time(), pytest.raises(ZeroDivisionError):
        run_sync(["yes"], on_stdout=lambda line: 1 / 0, grace=60)


@pytest.mark.anyio
async def test_it_works_under_a_running_loop_in_threads_and_within_its_own_callbacks():
    inner = []
    run_sync(["echo", "a"], on_stdout=lambda line: inner.append(run_sync(["echo", line]).stdout))
    with ThreadPoolExecutor(4) as pool:
        inner += pool.map(lambda word: run_sync(["echo", word]).stdout, "bcde")
    assert b"".join(inner) == b"a\nb\nc\nd\ne\n"


async def nothing(*_):
    pass


async def source():
    yield b""


@pytest.mark.parametrize(
    "options",
    [
        {"on_stdout": nothing},
        {"on_stderr": nothing},
        {"stdout": [PIPE, nothing]},
        {"input": source()},
    ],
)
def test_what_is_async_is_refused_by_name(options, tmp_path):
    with pytest.raises(TypeError, match=f"async.*{next(iter(options))}"):
        run_sync(["touch", tmp_path / "ran"], **options)
    assert not (tmp_path / "ran").exists()


def test_an_awaitable_that_a_callback_returns_is_not_dropped_in_silence():
    with pytest.raises(TypeError, match="cannot await"):
        run_sync(["echo"], on_stdout=lambda line: nothing())


@pytest.mark.parametrize(
    ("on_term", "expected"), [("echo polite; exit", "polite\n"), ("kill -INT $PPID", "")]
)
def test_ctrl_c_stops_the_child_and_a_second_one_kills_it(on_term, expected):
    script = f"trap '{on_term}' TERM; sleep 0.05; kill -INT $PPID; while :; do sleep 0.01; done"
    code = f"""
        signal.signal(signal.SIGINT, signal.default_int_handler)
        try: aiochild.run_sync(shell({script!r}), stdout=None, grace=60)
        except KeyboardInterrupt: print(children())
    """
    with on_time():
        assert in_host(code) == expected + "[]\n"


def test_a_handler_that_had_to_wait_gets_a_frame():
    in_host("""
        frames = []
        signal.signal(signal.SIGUSR1, lambda number, frame: frames.append(frame.f_lineno))
        sys.addaudithook(lambda name, _: name == "aiochild.spawn" and signal.raise_signal(10))
        aiochild.run_sync(["true"])
        assert len(frames) == 1
    """)
