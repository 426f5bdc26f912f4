"""A fork server's child is like a fresh interpreter."""

import errno
import os
import subprocess
import sys
import time
import urllib.error
from dataclasses import dataclass

import pytest

import aiochild
from aiochild import PIPE, ForkServer
from tests.forkserver import functions
from tests.support import host_argv, in_host, on_one_loop

pytestmark = on_one_loop

BUFFERED = {"PYTHONUNBUFFERED": ""}


async def test_its_streams_fit_its_own_descriptors(module, tmp_path):
    name = module("from sys import stdout")
    code = f"""
        sys.path.append({str(tmp_path)!r})
        def use_pipes():
            for stream in (sys.stdin, sys.stdout, sys.stderr):
                stream.reconfigure(encoding="utf-8")
                assert not stream.seekable()
            print(input(), sys.stdout.name, file=sys.modules[{name!r}].stdout)
        def use_a_file():
            sys.stdin.seek(1)
            return sys.stdin.read(2), sys.stdout.isatty()
        async def main():
            from pathlib import Path
            print("host", flush=True)
            async with aiochild.ForkServer([{name!r}]) as server:
                await server.call(use_pipes, input="in", stdout=PIPE, stderr=PIPE, text=True,
                                  on_stdout=print)
                print(await server.call(use_a_file, stdin=Path({str(tmp_path / "out")!r})))
                print(await server.call(lambda: sys.stdout.isatty(), pty=True))
        go(main)
    """
    await aiochild.run(host_argv(code), stdout=tmp_path / "out", stderr=aiochild.STDOUT)
    assert (tmp_path / "out").read_text() == "host\nin <stdout>\n('os', False)\nTrue\n"


async def test_the_hosts_flags_are_passed_on():
    code = """
        def look():
            return sys._xoptions, sys.stdout.write_through, sys.flags.optimize, sys.warnoptions
        async def main():
            async with aiochild.ForkServer() as server:
                print(look(), await server.call(look), sep="\\n")
        go(main)
    """
    flags = ["-u", "-X", "utf8", "-X", "int_max_str_digits=777", "-X", "mine=a=b", "-X", "bare"]
    argv = [sys.executable, *flags, *host_argv(code)[1:]]
    host, child = map(
        eval, (await aiochild.run(argv, text=True, extra_env=BUFFERED)).stdout.splitlines()
    )
    assert child == host and len(host[0]) == 4


async def test_an_exception_travels_as_itself_whatever_its_constructor_takes(server):
    class Keywords(OSError):
        def __init__(self, *, path):
            super().__init__(errno.ENOENT, "gone", path)

    class Prefixed(ValueError):
        __slots__ = ("kept",)

        def __init__(self, text):
            super().__init__(f"bad: {text}")
            self.kept = text

    @dataclass(frozen=True)
    class Frozen(Exception):
        code: int

    def view(error):
        names = ("second", "errno", "filename", "kept", "code", "returncode", "stderr", "reason")
        return type(error), str(error), [getattr(error, name, None) for name in names]

    with pytest.raises(functions.TwoPart, match="1 and 2"):  # before the server has cloudpickle
        await server.call(functions.fail, functions.TwoPart(1, 2))
    for error in [
        functions.TwoPart(1, 2),
        Keywords(path="a"),
        Prefixed("a"),
        Frozen(code=3),
        subprocess.CalledProcessError(returncode=2, cmd="a", stderr="why"),
        urllib.error.ContentTooShortError("short", b""),
    ]:
        try:
            await server.call(functions.fail, error)
        except Exception as raised:
            assert view(raised) == view(error)
        else:
            pytest.fail("nothing was raised")
    (inner,) = (await server.call(ExceptionGroup, "all", [functions.TwoPart(3, 4)])).exceptions
    assert view(inner) == view(functions.TwoPart(3, 4))


async def test_a_child_that_is_a_caller_too_can_send_such_an_exception(server):
    async def nested():
        async with ForkServer() as inner:
            await inner.call(lambda: functions.fail(functions.TwoPart(1, 2)))

    with pytest.raises(functions.TwoPart, match="1 and 2"):
        await server.call(nested)


async def test_plain_pickle_and_multiprocessing_find_what_main_defines():
    code = """
        import multiprocessing, pickle
        from concurrent.futures import ProcessPoolExecutor
        class Box:
            def __init__(self, value): self.value = value
        def double(box): return Box(2 * box.value)
        def with_a_pool():
            with multiprocessing.Pool(1) as pool:
                return pool.map(double, [Box(1)])[0]
        def with_an_executor():
            with ProcessPoolExecutor(1) as pool:
                return pool.submit(double, Box(2)).result()
        async def main():
            async with aiochild.ForkServer() as server, server.pool(1) as pool:
                for call in (server.call, pool.call, pool.call):
                    boxes = await call(with_a_pool), await call(with_an_executor)
                    print(*[type(box) is Box and box.value for box in boxes], end=" ")
        go(main)
    """
    assert in_host(code) == "2 4 " * 3


async def test_what_it_printed_is_not_lost_when_it_is_killed(monkeypatch, tmp_path):
    def print_and(then):
        print("a line\nand a half", end="")
        print("why", end="", file=sys.stderr)
        then()

    def hang():
        time.sleep(600)

    def die():
        os._exit(1)

    monkeypatch.setenv("PYTHONUNBUFFERED", "")
    monkeypatch.setattr(sys, "__stdout__", None)  # so that the server gets no -u
    async with ForkServer() as server:
        with pytest.raises(aiochild.ChildFailed) as info:
            await server.call(print_and, die, stdout=PIPE, stderr=PIPE)
        assert (info.value.stdout, info.value.stderr) == (b"a line\nand a half", b"why")
        with pytest.raises(aiochild.ChildFailed):
            await server.call(print_and, die, stdout=tmp_path / "out", stderr=PIPE)
        assert (tmp_path / "out").read_text().startswith("a line\n")
        async with server.spawn(print_and, hang, stdout=PIPE, stderr=PIPE) as child:
            await child.stdout.expect("a line", timeout=30)
            await child.stop()
        with pytest.raises(aiochild.ChildTimeout) as info:
            await server.call(print_and, hang, stdout=PIPE, stderr=PIPE, timeout=1)
        assert info.value.result.stdout == b"a line\nand a half"


async def test_it_runs_where_setsockopt_is_refused(address):
    code = f"""
        import errno
        from tests.support import seccomp
        async def main():
            seccomp.refuse("setsockopt", errno.EPERM)
            options = {{"authkey": os.urandom(32)}}
            async with aiochild.ForkServer(address={str(address)!r}, **options) as server:
                async with aiochild.ForkServer.connect({str(address)!r}, **options) as client:
                    print(await server.call(abs, -1), await client.call(abs, -2))
        go(main)
    """
    assert in_host(code) == "1 2\n"
