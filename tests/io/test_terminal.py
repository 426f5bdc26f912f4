"""Pseudo-terminals, and a host that has a terminal of its own."""

import shutil
import signal

import anyio
import pytest

from aiochild import run, shell, spawn
from tests.support import host_argv, on_each_loop, on_time

pytestmark = on_each_loop


@pytest.mark.parametrize("contain", ["auto", "process", "tree"])
async def test_it_is_the_controlling_terminal_and_all_three_streams(contain):
    script = "test -t 0 -a -t 1 -a -t 2 && stty size >/dev/tty; echo e >&2"
    result = await run(shell(script), pty=(30, 100), contain=contain)
    assert (result.stdout, result.stderr, result.truncated) == (b"30 100\r\ne\r\n", None, False)


async def test_all_output_is_read_after_the_exit():
    result = await run(["seq", "20000"], pty=True)
    assert list(map(int, result.stdout.split())) == list(range(1, 20001))


@pytest.mark.parametrize("given", [None, b"ab\n", b"ab", [b"a", "b"]])
async def test_input_ends_in_an_end_of_file(given):
    result = await run(shell('echo "<$(cat)>"'), pty=True, input=given, timeout=60)
    assert result.stdout.endswith(b"<ab>\r\n" if given else b"<>\r\n")


async def test_input_that_is_not_read_is_no_error():
    assert (await run(["true"], pty=True, input=b"line\n" * 100_000, timeout=60)).ok


async def test_resize_signals_the_child():
    script = "trap 'stty size; exit' WINCH; stty size; while :; do sleep 0.01; done"
    async with spawn(shell(script), pty=True) as child:
        assert await child.stdout.receive_until(b"\r\n") == b"24 80"
        child.resize(50, 132)
        assert await child.stdout.read() == b"50 132\r\n"
        with pytest.raises(anyio.EndOfStream):
            await child.stdout.receive()


async def test_control_characters_act():
    async with spawn(["sleep", "60"], pty=True) as child:
        await child.stdin.send(b"\x03")
        assert await child.wait(30) == -signal.SIGINT


async def test_leaving_gives_an_end_of_file_and_waits():
    async with spawn(shell("cat; cat; sleep 0.1; seq 50000"), pty=True, grace=0) as child:
        await child.stdin.send(b"half a line")
    assert child.returncode == 0


async def test_leaving_hangs_up_on_a_program_that_waits_for_keys():
    with on_time():
        async with spawn(shell("stty raw; echo; exec sleep 60"), pty=True, grace=0.05) as child:
            await child.stdout.receive()
    assert child.returncode == -signal.SIGHUP


async def test_a_host_with_a_terminal_shares_it_only_when_asked():
    code = """
        async def main():
            prompt = shell("exec 3</dev/tty")
            assert not (await run(prompt, check=False, timeout=60)).ok
            assert not (await run(prompt, check=False, contain="tree")).ok
            assert (await run(prompt, contain="process")).ok
            for contain, became in (("auto", "process"), ("tree", "tree")):
                async with spawn(["sleep", "60"], stdin=None, contain=contain) as child:
                    assert (child.contain, os.getpgid(child.pid)) == (became, os.getpgrp())
                    await child.stop()
            print("fine")
        go(main)
    """
    assert (await run(host_argv(code), pty=True, check=False)).stdout == b"fine\r\n"


@pytest.mark.parametrize("loop_name", ["asyncio"], indirect=True)
@pytest.mark.skipif(not shutil.which("bash"), reason="needs bash")
async def test_the_hosts_terminal_is_put_back_after_a_child_that_we_killed_and_no_other():
    code = """
        import termios
        def state(): return termios.tcgetattr(0)[3], os.tcgetpgrp(0)
        async def kill_once_it_has_changed(command, **options):
            async with spawn(command, grace=0, **options) as child:
                while state()[0] == before[0]: await anyio.sleep(0.005)
                await child.stop()
            assert state() == before
        async def main():
            bash = ["bash", "--norc", "-i"]
            await kill_once_it_has_changed(bash, stdin=None, env={"TERM": "xterm"})
            prompt = shell("exec </dev/tty; stty -echo; exec sleep 60", contain="process")
            await kill_once_it_has_changed(prompt)
            async with spawn(["sleep", "60"], contain="process") as bystander:
                await run(["stty", "-echo"], stdin=None)
                await bystander.stop()
            assert state() != before
            print("fine")
        before = state()
        go(main)
    """
    async with spawn(host_argv(code), pty=True) as host:
        assert (await host.stdout.read()).endswith(b"fine\r\n")
