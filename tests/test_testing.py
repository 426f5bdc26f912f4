"""`aiochild.testing`, and its pytest fixture."""

import asyncio
import math
import os
import signal
import subprocess
import sys
import textwrap
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import anyio
import pytest

import aiochild
from aiochild import PIPE, run, run_sync, shell, spawn
from aiochild.testing import fake
from tests.support import in_host, on_time


@pytest.fixture
def commands():
    with fake() as commands:
        yield commands


def output(*argv):
    return run_sync(argv, text=True).stdout


@pytest.mark.anyio
async def test_the_caller_sees_its_own_command_and_the_answer(commands, tmp_path):
    commands.add(["git", "rev-parse", ...], stdout="abc é\n", stderr=b"\xff\0")
    result = await run(["git", "rev-parse", "HEAD"], cwd=tmp_path, env={"A": "1"})
    assert (result.stdout, result.stderr) == ("abc é\n".encode(), b"\xff\0")
    assert commands.calls == [result.command]
    call = commands.calls[0]
    assert (call.argv, call.cwd, call.env) == (
        ("git", "rev-parse", "HEAD"),
        tmp_path,
        {"A": "1"},
    )


def test_it_works_on_every_backend(commands, backend):
    commands.add(["tool"], stdout="a")
    assert [output("tool"), run_sync(["tool"], contain="tree").stdout] == ["a", b"a"]


def test_the_real_program_never_runs_until_the_block_ends(tmp_path):
    with fake() as commands:
        commands.add(["touch", tmp_path / "faked"])
        run_sync(["touch", tmp_path / "faked"])
        with pytest.raises(AssertionError):
            run_sync(["touch", tmp_path / "unexpected"])
    run_sync(["touch", tmp_path / "real"])
    assert os.listdir(tmp_path) == ["real"] and len(commands.calls) == 2
    with pytest.raises(RuntimeError, match="not being faked"):
        commands.add(["late"])


def test_a_miss_shows_the_nearest_patterns_first(commands):
    for pattern in (["make"], ["git", "push", ...], ["git", "stats"], ["ls"], ["pwd"]):
        commands.add(pattern)
    with pytest.raises(AssertionError) as info:
        run_sync(["git", "status"])
    first, _, *near, advice = str(info.value).splitlines()
    assert first.endswith(": git status") and "add(['git', 'status'])" in advice
    assert len(near) == 3 and near[:2] == ["  git stats", "  git push ..."]


def test_the_pattern_that_names_the_most_wins(commands):
    commands.add(["echo", "a", ...], stdout="prefix")
    commands.allow([...])
    commands.add([Path("echo"), b"a"], stdout="exact")
    commands.add(shell("a | b"), stdout="line")
    found = [output("echo", "a"), output("echo", "a", "b"), output("echo", "b")]
    assert [*found, run_sync(shell("a | b")).stdout] == ["exact", "prefix", "b\n", b"line"]


def test_answers_to_one_pattern_come_in_order_and_the_last_repeats(commands):
    for answer in "ab":
        commands.add(["tool"], stdout=answer)
    assert [output("tool") for _ in range(3)] == ["a", "b", "b"]
    commands.add(["tool"], stdout="c")
    assert output("tool") == "c"


def test_the_innermost_block_alone_answers(commands):
    commands.add(["tool"], stdout="outer")
    with fake() as inner:
        inner.add(["tool"], stdout="inner")
        assert output("tool") == "inner"
    assert output("tool") == "outer" and len(commands.calls) == 1


@pytest.mark.parametrize("returncode", [3, -signal.SIGSEGV, -signal.SIGINT, -signal.SIGKILL])
def test_a_failure_raises_as_in_production(commands, returncode):
    commands.add(["deploy"], stderr="no route\n", returncode=returncode)
    with pytest.raises(aiochild.ChildFailed, match=r"(?s)deploy.*no route") as info:
        run_sync(["deploy"])
    assert info.value.returncode == returncode


def test_the_options_that_bound_a_call_hold(commands, tmp_path):
    commands.add(["slow"], duration=math.inf)
    commands.add(["loud"], stdout=b"x" * (3 << 20))
    commands.add(["brief"], duration=0.2)
    with on_time(), pytest.raises(aiochild.ChildTimeout):
        run_sync(["slow"], timeout=0.05)
    with pytest.raises(aiochild.OutputLimitExceeded):
        run_sync(["loud"], max_output=1 << 20)
    with pytest.raises(FileNotFoundError, match="cwd"):
        run_sync(["loud"], cwd=tmp_path / "missing")
    assert len(run_sync(["loud"]).stdout) == 3 << 20
    assert run_sync(["brief"]).duration >= 0.2


def test_a_command_for_another_user_and_a_sandbox_needs_neither(commands):
    commands.add(["tool"], stdout="a")
    box = aiochild.Sandbox(read=[])
    result = run_sync(["tool"], user="no-such-user", sandbox=box, executable="/no/such")
    assert result.stdout == b"a" and commands.calls[0].sandbox == box


def test_every_thread_is_covered(commands):
    commands.add(["tool", ...], stdout="a")
    with ThreadPoolExecutor(4) as threads:
        assert list(threads.map(output, ["tool"] * 8, "12345678")) == ["a"] * 8
    assert sorted(call.argv[1] for call in commands.calls) == list("12345678")


@pytest.mark.anyio
@pytest.mark.one_loop
class TestEveryCall:
    async def test_spawn(self, commands):
        commands.add(["filter"], stdout="done\n", read_stdin=True)
        async with spawn(["filter"], stdin=PIPE, stdout=PIPE) as child:
            await child.stdin.send(b"x" * (1 << 20))
            assert (await child.collect()).stdout == b"done\n"

    async def test_pipeline(self, commands):
        commands.add(["source"], stdout="b\na\n")
        commands.allow(["sort"])
        assert (await aiochild.pipeline(["source"], ["sort"])).stdout == b"a\nb\n"
        with pytest.raises(AssertionError):
            await aiochild.pipeline(["sort"], ["unexpected"])

    async def test_run_many(self, commands):
        commands.add(["flaky"], returncode=1)
        commands.add(["flaky"])
        async with aiochild.run_many([["flaky"]], retries=1) as jobs:
            assert [(job.error, job.attempts) async for job in jobs] == [(None, 2)]
        async with aiochild.run_many([["unexpected"]]) as jobs:
            assert [type(job.error) async for job in jobs] == [AssertionError]

    async def test_supervise(self, commands):
        commands.add(["server"], stdout="listening\n", duration=math.inf)
        ready = aiochild.when_output("listening")
        async with aiochild.supervise(["server"], ready=ready, stdout=PIPE) as service:
            await service.restart()
        assert len(commands.calls) == 2
        with pytest.raises(AssertionError):
            async with aiochild.supervise(["unexpected"]):
                pass

    async def test_a_fork_servers_programs_are_faked_but_not_its_functions(self, commands):
        commands.add([sys.executable, "missing.py"], stdout="faked")
        commands.allow([sys.executable, "-c", ...])
        async with aiochild.ForkServer() as server, server.pool(1) as pool:
            assert [await server.call(abs, -1), await pool.call(abs, -2)] == [1, 2]
            assert commands.calls == []
            assert (await server.run(["missing.py"])).stdout == b"faked"
            assert (await server.run(["-c", "print(1)"])).stdout == b"1\n"
            with pytest.raises(AssertionError):
                await server.run(["unexpected.py"])


@pytest.mark.parametrize("options", [{}, {"preexec_fn": os.getpid}], ids=["plain", "preexec_fn"])
def test_after_install_asyncios_own_calls_are_covered(commands, options, tmp_path):
    commands.add(["git", ...], stdout="faked", returncode=3)
    commands.add(shell("make all"), stdout="line")
    commands.allow(["echo", ...])

    async def outcome(starting):
        process = await starting
        return (await process.communicate())[0], process.returncode

    async def main():
        exec_, shell_ = asyncio.create_subprocess_exec, asyncio.create_subprocess_shell
        assert await outcome(exec_("git", "log", stdout=PIPE, **options)) == (b"faked", 3)
        assert await outcome(shell_("make all", stdout=PIPE, **options)) == (b"line", 0)
        assert await outcome(exec_("echo", "real", stdout=PIPE, **options)) == (b"real\n", 0)
        with pytest.raises(AssertionError):
            await exec_("touch", tmp_path / "ran", **options)
        assert (await anyio.run_process(["git"], check=False)).stdout == b"faked"

    aiochild.install()
    try:
        asyncio.run(main())
    finally:
        aiochild.uninstall()
    assert len(commands.calls) == 5 and not (tmp_path / "ran").exists()


@pytest.mark.parametrize(
    ("pattern", "options", "error", "message"),
    [
        ("git status", {}, TypeError, "a pattern is a list"),
        ([], {}, ValueError, "is empty"),
        (["git", ..., "x"], {}, ValueError, "must come last"),
        (["sleep", 1], {}, TypeError, r"pattern\[1\]"),
        (["a"], {"stdout": None}, TypeError, "stdout must be str or bytes"),
        (["a"], {"returncode": 256}, ValueError, "returncode"),
        (["a"], {"returncode": -signal.SIGSTOP}, ValueError, "no process dies"),
        (["a"], {"duration": -1}, ValueError, "duration"),
        (["a"], {"duration": "1s"}, TypeError, "duration"),
    ],
)
def test_a_bad_argument_is_named(commands, pattern, options, error, message):
    with pytest.raises(error, match=message):
        commands.add(pattern, **options)


def test_the_module_needs_no_import_of_its_own():
    assert in_host("print(aiochild.testing.fake.__name__)") == "fake\n"


USERS_TESTS = """
    import sys, pytest

    def test_the_plugin_alone_imports_nothing():
        assert "pytest_aiochild" in sys.modules and "aiochild" not in sys.modules

    async def check(commands):
        import aiochild
        commands.add(["git", ...], stdout="abc")
        assert (await aiochild.run(["git", "log"])).stdout == b"abc"
        assert len(commands.calls) == 1

    @pytest.mark.asyncio
    async def test_under_pytest_asyncio(fake_commands):
        await check(fake_commands)

    @pytest.mark.anyio
    @pytest.mark.parametrize("anyio_backend", ["trio"])
    async def test_under_anyio(fake_commands, anyio_backend):
        await check(fake_commands)

    def test_plainly(fake_commands):
        import asyncio
        asyncio.run(check(fake_commands))
"""


def test_pytest_finds_the_fixture(tmp_path):
    (tmp_path / "test_users.py").write_text(textwrap.dedent(USERS_TESTS))
    argv = [sys.executable, "-m", "pytest", "-q", "-p", "no:cacheprovider", "-k", ""]
    done = subprocess.run(argv, cwd=tmp_path, capture_output=True, text=True)
    assert done.returncode == 0 and "4 passed" in done.stdout, done.stdout
