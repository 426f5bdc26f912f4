"""The options of `Command`, and the streams, in a forked child."""

import io
import os
import resource
import signal
import sys
import time
from pathlib import Path

import pytest

import aiochild
from aiochild import PIPE, STDOUT
from tests.forkserver import functions
from tests.forkserver.support import pids_from
from tests.support import in_host, on_one_loop, on_time
from tests.support.processes import is_alive

pytestmark = on_one_loop


async def test_the_directory_is_the_callers_current_one_or_cwd(server, tmp_path, monkeypatch):
    (tmp_path / "below").mkdir()
    monkeypatch.chdir(tmp_path)
    assert await server.call(os.getcwd) == str(tmp_path)
    assert await server.call(os.getcwd, cwd="below") == str(tmp_path / "below")


async def test_calls_work_from_a_directory_that_the_caller_cannot_open(tmp_path):
    code = f"""
        async def main():
            async with aiochild.ForkServer() as server:
                home = await server.call(os.getcwd)
                os.chdir({str(tmp_path)!r})
                os.chmod(".", 0)
                os.seteuid(os.geteuid() or 65534)  # Root can open anything.
                try:
                    os.open(".", os.O_PATH)
                except PermissionError:
                    print(await server.call(os.getcwd) == home)
                    print(await server.call(os.getcwd, cwd="/"))
                os.seteuid(os.getuid())
        go(main)
    """
    try:
        assert in_host(code) == "True\n/\n"
    finally:
        tmp_path.chmod(0o700)


async def test_the_environment_is_the_callers_current_one_or_env(server, monkeypatch):
    def environment():
        return dict(os.environ)

    monkeypatch.setenv("LATE", "1")
    assert await server.call(environment) == dict(os.environ)
    assert await server.call(environment, env={"A": "b=c"}) == {"A": "b=c"}
    found = await server.call(environment, extra_env={"LATE": None, "NEW": "2"})
    assert "LATE" not in found and found["NEW"] == "2" and found["PATH"] == os.environ["PATH"]
    assert await server.call(os.system, 'test "$NEW" = 2', extra_env={"NEW": "2"}) == 0
    assert await server.call(time.strftime, "%Z", extra_env={"TZ": "ABC3"}) == "ABC"


async def test_limits_nice_and_umask(server):
    limits = {resource.RLIMIT_CPU: (50, 60), resource.RLIMIT_NOFILE: 64}
    assert await server.call(resource.getrlimit, resource.RLIMIT_CPU, rlimits=limits) == (50, 60)
    assert await server.call(resource.getrlimit, resource.RLIMIT_NOFILE, rlimits=limits) == (64, 64)
    assert await server.call(os.nice, 0, nice=3) == min(os.nice(0) + 3, 19)
    assert await server.call(os.umask, 0, umask=0o27) == 0o27
    with pytest.raises(MemoryError):
        await server.call(bytearray, 2**33, rlimits={resource.RLIMIT_AS: 2**32})


async def test_children_keep_the_callers_limit_on_descriptors():
    code = """
        from resource import RLIMIT_NOFILE, getrlimit, setrlimit
        setrlimit(RLIMIT_NOFILE, (100, 200))
        async def main():
            async with aiochild.ForkServer() as server:
                print(await server.call(getrlimit, RLIMIT_NOFILE))
        go(main)
    """
    assert in_host(code) == "(100, 200)\n"


async def test_passed_descriptors_land_on_any_numbers(server, tmp_path):
    with open(tmp_path / "a", "w") as first, open(tmp_path / "b", "w") as second:
        files = {number: (first, second)[number % 2] for number in range(3, 40)}
        passed = {number: file.fileno() for number, file in files.items()}
        found = await server.call(functions.descriptors, pass_fds=passed)
        assert {number: found[number] for number in files} == {n: f.name for n, f in files.items()}
        assert len(found) == 3 + len(files) + 1  # the streams, and the socket for the reply
        found = await server.call(functions.descriptors, pass_fds=[first.fileno()])
        assert found[first.fileno()] == first.name


async def test_the_most_descriptors_can_be_passed_and_no_others_are_left(server, tmp_path):
    with open(tmp_path / "file", "w") as file:
        path = Path(f"/dev/fd/{file.fileno()}")
        passed = dict.fromkeys(range(3, 243), file.fileno())
        streams = {"stdin": path, "stdout": path, "stderr": path}
        found = await server.call(functions.descriptors, pass_fds=passed, **streams)
    assert [found.pop(number) for number in range(243)] == [file.name] * 243 and len(found) == 1


async def test_streams_can_be_pipes_files_and_terminals(server, tmp_path):
    assert await server.call(lambda: sys.stdin.read()) == ""
    assert await server.call(input, input="typed\n") == "typed"
    await server.call(os.write, 2, b"logged", stdout=tmp_path / "log", stderr=STDOUT)
    with open(tmp_path / "log") as file:
        assert await server.call(input, stdin=Path(f"/dev/fd/{file.fileno()}")) == "logged"

    def on_a_terminal():
        print(*os.get_terminal_size(os.open("/dev/tty", os.O_RDWR)))
        input()

    async with server.spawn(on_a_terminal, pty=(10, 50)) as child:
        assert await child.stdout.receive_until(b"\r\n") == b"50 10"
        await child.stdin.send(b"\n")
        assert await child.wait() == 0


async def test_a_child_starts_with_ordinary_signals(server):
    def signals():
        handlers = [signal.getsignal(number) for number in (signal.SIGTERM, signal.SIGCHLD)]
        return handlers, signal.set_wakeup_fd(-1), signal.pthread_sigmask(signal.SIG_BLOCK, [])

    assert await server.call(signals) == ([signal.SIG_DFL] * 2, -1, set())


async def test_grace_and_the_stop_signal(server):
    async with server.spawn(functions.deaf_nap, stdout=PIPE, grace=0.1) as child:
        await pids_from(child)
        with on_time(0.1):
            assert (await child.stop()).signal == signal.SIGKILL
    options = {"stdout": PIPE, "stderr": PIPE, "stop_signal": signal.SIGUSR1}
    async with server.spawn(functions.deaf_nap, **options) as child:
        await pids_from(child)
        assert (await child.stop()).signal == signal.SIGUSR1


async def test_a_group_is_emptied_and_a_lone_process_leaves_its_own(server):
    with on_time():
        assert not is_alive(await server.call(functions.leave_a_grandchild, linger=0.02))
    assert await server.call(os.getpgrp) != os.getpgrp()
    assert await server.call(os.getpgrp, contain="process") == os.getpgrp()
    left = await server.call(functions.leave_a_grandchild, contain="process")
    assert is_alive(left)
    os.kill(left, signal.SIGKILL)


async def test_a_call_keeps_splits_and_shares_its_output(server, tmp_path):
    def write_and_exit():
        os.write(1, b"one\rtwo\r" + b"x" * 100 + b"end")
        os.write(2, b"said")
        os._exit(3)

    lines, chunks, text = [], [], io.StringIO()
    with pytest.raises(aiochild.ChildFailed) as info:
        await server.call(
            write_and_exit,
            stdout=[PIPE, chunks.append, tmp_path / "log"],
            stderr=text,
            on_stdout=lines.append,
            line_ends="\r",
            max_output=8,
            keep="head",
        )
    result = info.value.result
    assert (result.stdout, result.stdout_size, result.stopped_by) == (b"one\rtwo\r", 111, None)
    assert b"".join(chunks) == (tmp_path / "log").read_bytes() and text.getvalue() == "said"
    assert [line.rstrip(b"\r") for line in lines] == [b"one", b"two", b"x" * 100 + b"end"]
    with pytest.raises(aiochild.OutputLimitExceeded) as info:
        await server.call(functions.nap, stdout=PIPE, max_output=1)
    assert info.value.result.stopped_by == "max_output"


async def test_spawn_takes_targets_and_ok_codes_and_reports_what_was_stopped(server):
    chunks, text = [], io.StringIO()
    options = {"stdout": [chunks.append, text], "ok_codes": [3]}
    async with server.spawn(lambda: print("hi") or sys.exit(3), **options) as child:
        assert (await child.collect()).ok
    assert (b"".join(chunks), text.getvalue()) == (b"hi\n", "hi\n")
    async with server.spawn(
        lambda: print(functions.leave_a_grandchild()), stdout=PIPE, linger=0
    ) as child:
        result = await child.collect()
    assert [pid for pid, _ in result.leftovers] == [int(result.stdout)]
    async with server.spawn(time.sleep, 600) as child:
        await child.stop()
        assert (await child.collect(check=False)).stopped_by == "request"


async def test_a_pty_has_its_size_and_modes(server):
    pty = aiochild.Pty(rows=5, columns=7, raw=True)
    assert await server.call(os.get_terminal_size, 0, pty=pty) == (7, 5)
    async with server.spawn(os.write, 1, b"a\n", pty=pty) as child:
        assert (await child.collect()).stdout == b"a\n"


async def test_what_belongs_to_another_method_is_refused_by_name(server):
    with pytest.raises(TypeError, match="no option 'ok_codes'"):
        await server.call(int, ok_codes=[1])
    for name in ("keep", "line_ends", "timeout", "check"):
        with pytest.raises(TypeError, match=f"no option '{name}'.*collect"):
            server.spawn(int, **{name: None})


async def test_a_failure_to_start_names_the_step(server, tmp_path):
    missing = tmp_path / "missing"
    for options, message, filename in [
        ({"cwd": missing}, "working directory", str(missing)),
        ({"stdout": missing / "log"}, "file for stdout", str(missing / "log")),
        ({"rlimits": {resource.RLIMIT_NOFILE: 2**40}}, "limit", "RLIMIT_NOFILE"),
        ({"pass_fds": [900]}, "900 is not open", "pass_fds"),
    ]:
        with pytest.raises(OSError, match=message) as info:
            await server.call(os.mkdir, tmp_path / "ran", **options)
        assert info.value.filename == filename
        with pytest.raises(OSError, match=message):
            await server.spawn(os.mkdir, tmp_path / "ran", **options)
    assert not (tmp_path / "ran").exists()


async def test_bad_arguments_are_refused_before_anything_starts():
    for arguments, kind, message in [
        ({"preload": "json"}, TypeError, "list of module names"),
        ({"preload": [os]}, TypeError, "names of modules"),
        ({"address": "socket"}, ValueError, "needs an authkey"),
        ({"authkey": bytes(15)}, ValueError, "at least 16 bytes"),
        ({"authkey": "x" * 32}, TypeError, "must be bytes"),
        ({"address": "\0name", "authkey": bytes(16)}, ValueError, "abstract"),
        ({"address": "", "authkey": bytes(16)}, ValueError, "abstract"),
        ({"address": "/" + "x" * 107, "authkey": bytes(16)}, ValueError, "too long"),
    ]:
        with pytest.raises(kind, match=message):
            aiochild.ForkServer(**arguments)
    with pytest.raises(ValueError, match="abstract"):
        aiochild.ForkServer.connect(b"\0name", authkey=bytes(16))
    with pytest.raises(TypeError, match="must be bytes"):
        aiochild.ForkServer.connect("socket", authkey=None)


async def test_options_that_make_no_sense_are_refused(server):
    for options, kind, message in [
        ({"base": 2}, TypeError, "functools.partial"),
        ({"user": "nobody"}, TypeError, "no option 'user'"),
        ({"executable": "sh"}, TypeError, "no option 'executable'"),
        ({"check": False}, TypeError, "no option 'check'"),
        ({"die_with_parent": False}, ValueError, "die_with_parent"),
        ({"pass_fds": range(3, 300)}, ValueError, "at most 240"),
        ({"timeout": float("nan")}, ValueError, "timeout"),
    ]:
        with pytest.raises(kind, match=message):
            await server.call(int, **options)
    with pytest.raises(TypeError, match="callable"):
        await server.call(42)


async def test_a_spawned_function_tells_its_usage_while_it_runs(server):
    code = "import os, time\nwhile time.process_time() < 0.05: pass\nprint(); os.read(0, 1)"
    for contain in ("process", "group"):
        async with server.spawn(exec, code, {}, stdin=PIPE, stdout=PIPE, contain=contain) as child:
            await child.stdout.receive()
            assert child.usage().user_time + child.usage().system_time > 0.02
