"""A session in a sandbox, under each isolation."""

import os
import re
import subprocess
import sys

import pytest

import aiochild
from aiochild import Limits, Sandbox, ShellSession
from aiochild._kernel.native import lib
from tests.sandbox.hosts import AS_WE_ARE, ISOLATIONS, MECHANISMS, on_hosts
from tests.session.support import read_until, say
from tests.support import on_one_loop

pytestmark = on_one_loop
WITH_SIGNALS = ISOLATIONS if lib.ac_landlock_abi() >= 6 else MECHANISMS
on_both_mechanisms = on_hosts(*MECHANISMS, roots=AS_WE_ARE)

SERVER = """
import socket, sys
listener = socket.create_server(("127.0.0.1", 0))
print("port", listener.getsockname()[1], flush=True)
while True:
    listener.accept()[0].sendall(sys.prefix.encode() + b"\\n")
"""


@on_hosts(*WITH_SIGNALS)
async def test_lines_share_one_sandbox(work, outside):
    async with ShellSession(cwd=work, sandbox=Sandbox(write=[work])) as session:
        temporary = await say(session, "echo one >$TMPDIR/file; sleep 60 & p=$!; echo $TMPDIR")
        assert await say(session, "cat $TMPDIR/file; kill $p; echo two >file") == "one"
        result = await session.run(f"echo x >{outside}/file || kill -0 {os.getpid()}", check=False)
        assert not result.ok
        # A line's files are the host's business, and the line gets no hold on them.
        line = "cat; chmod 777 /dev/stdin /dev/stdout 2>&-; :"
        await session.run(line, stdin=outside / "file", stdout=outside / "copy")
    assert (outside / "copy").read_text() == "precious" and not os.path.exists(temporary)
    assert not any((outside / name).stat().st_mode & 0o111 for name in ("file", "copy"))


@on_hosts(*MECHANISMS, roots=AS_WE_ARE, abis=(2,))
async def test_real_work(work):
    subprocess.run([sys.executable, "-m", "venv", "--without-pip", work / "venv"], check=True)
    (work / "server.py").write_text(SERVER)
    options = {"sandbox": Sandbox(write=[work]), "limits": Limits(memory=1 << 30)}
    async with ShellSession(cwd=work, **options) as session:
        await session.run("source venv/bin/activate")
        server = await session.start("python server.py", text=True)
        port = re.search(r"\d+", await read_until(server, "\n"))[0]
        assert await say(session, f"head -n1 </dev/tcp/127.0.0.1/{port}") == str(work / "venv")
        await session.run(f"kill -- -{server.pid}; deactivate")
        assert await server.wait() == -15
        assert await say(session, "echo ${VIRTUAL_ENV-none}") == "none"
        assert (await (await session.start("exec sleep 60")).stop()) == -15


@on_hosts(*WITH_SIGNALS, roots=AS_WE_ARE)
async def test_a_forged_state_runs_only_in_the_sandbox(work, outside):
    attack = f"echo x >{outside}/file; : >{work}/ran"
    parts = ["state", f"; {attack}", "", "/", f"/$({attack})'; {attack}", f"'; {attack}"]
    parts += [attack, attack, ":", "end"]
    (work / "forged").write_text("\0".join(parts))
    async with ShellSession(cwd=work, sandbox=Sandbox(write=[work])) as session:
        await session.run("exec cat forged >/proc/$PPID/fd/33")
        assert not (work / "ran").exists()
        assert (await session.run("echo alive")).stdout == b"alive\n"
    assert (work / "ran").exists() and (outside / "file").read_text() == "precious"


@on_both_mechanisms
async def test_a_fresh_start_has_a_fresh_temporary_folder(work, outside, monkeypatch):
    monkeypatch.chdir(work)
    async with ShellSession(sandbox=Sandbox(write=["."]), limits=Limits(processes=3)) as session:
        os.chdir(outside)  # which must not become writable
        first = await say(session, "x=1; echo $TMPDIR")
        result = await session.run("sleep 60 | sleep 60 | sleep 60", check=False)
        assert result.stopped_by == "processes"
        second = await say(session, "echo $x >file; : >$TMPDIR/file; echo $TMPDIR")
        assert not (await session.run(f": >{outside}/new", check=False)).ok
    assert first != second and (work / "file").read_text() == "1\n"


@on_both_mechanisms
async def test_each_line_has_the_denials_of_its_time(work, outside):
    (work / "secret").write_text("secret")
    sandbox = Sandbox(write=[work], hide=[work / "secret"], audit=True)

    def refused(denials):
        return [(action, target) for action, target in denials if str(outside) in target]

    async with ShellSession(cwd=work, sandbox=sandbox) as session:
        for _ in range(2):
            result = await session.run(f"x=1; : >{outside}/file", check=False)
            assert refused(result.denials) == [("write", f"{outside}/file")]
            result = await session.run("cat secret; echo $x")
            assert (result.stdout, refused(result.denials)) == (b"1\n", [])
        job = await session.start(f": >{outside}/other")
        await job.wait()
        assert refused(job.denials) == [("write", f"{outside}/other")]


@on_hosts(*WITH_SIGNALS, roots=AS_WE_ARE)
async def test_a_list_of_what_may_be_read_holds_for_proc_too(work, outside):
    sandbox = Sandbox(write=[work], read=["/proc/version"])
    async with ShellSession(cwd=work, sandbox=sandbox, limits=Limits(processes=99)) as session:
        await session.run("x=1; sleep 60 & p=$!; mkdir a b; : >a/file; ln a/file b")
        for path in (f"{outside}/file", f"/proc/{os.getpid()}/cmdline"):
            assert await say(session, f"cat {path} 2>&- || echo $x") == "1"
        assert await say(session, "kill $p && head -c5 /proc/version") == "Linux"
        result = await session.run("sleep 60 | sleep 60", limits=Limits(processes=2), check=False)
        assert result.stopped_by == "processes"


@on_hosts("namespaces", roots=AS_WE_ARE)
async def test_a_sandbox_may_hide_this_package_and_give_a_terminal(work):
    sandbox = Sandbox(write=[work], hide=[os.path.dirname(aiochild.__file__)])
    async with ShellSession(cwd=work, sandbox=sandbox) as session:
        assert await say(session, "test -t 0 && stty size </dev/tty", pty=(5, 7)) == "5 7\r"
    with pytest.raises(ValueError, match=r"/proc: take it out of sandbox\.hide"):
        await ShellSession(sandbox=Sandbox(hide=["/proc"])).__aenter__()


@on_hosts("strict", roots=(), abis=(2,))
async def test_a_sandbox_with_no_signals_is_refused():
    with pytest.raises(OSError, match="must signal within its sandbox"):
        await ShellSession(sandbox=Sandbox()).__aenter__()
