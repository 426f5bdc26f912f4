"""`server.run` for programs that are not trusted: what they can reach, and their verdicts."""

import contextlib
import os
import sys
import textwrap

import anyio
import pytest

import aiochild
from aiochild import ForkServer, Limits, Sandbox
from tests.forkserver import functions
from tests.sandbox.conftest import host, outside, work  # noqa: F401
from tests.sandbox.hosts import on_each_isolation, on_each_isolation_once
from tests.support import needs_root, on_one_loop
from tests.support.processes import is_alive

MIB = 2**20


def mark_async(test):
    for mark in on_one_loop:
        test = mark(test)
    return test


def memory_of(pid):
    """All that the process can read of its own memory and may have written to."""
    found = []
    with open(f"/proc/{pid}/maps") as maps, open(f"/proc/{pid}/mem", "rb", buffering=0) as memory:
        for line in maps:
            addresses, rights = line.split()[:2]
            start, end = (int(each, 16) for each in addresses.split("-"))
            # A free-threaded Python reserves a gigabyte, and uses only the start of it.
            with contextlib.suppress(OSError):
                if rights.startswith("rw"):
                    found.append(os.pread(memory.fileno(), min(end - start, 128 * MIB), start))
    return b"".join(found)


async def memory_of_a_program(server, **options):
    seen = []

    def look(line):
        seen.append(memory_of(children[0].pid))
        children[0].kill()

    children, code = [], "import time; print(flush=True); time.sleep(600)"
    await server.run(["-c", code], on_start=children.append, on_stdout=look, **options)
    return seen[0]


@mark_async
@pytest.mark.parametrize("is_shared", [False, True])
async def test_its_memory_has_no_key_no_withheld_variable_and_nothing_of_another_call(
    address, monkeypatch, is_shared
):
    key, argument, *values = (os.urandom(16).hex() for _ in range(6))
    for name, value in zip(("KEPT", "REMOVED", "REPLACED", "DELETED"), values, strict=True):
        monkeypatch.setenv(name, value)
    options = {"address": address} if is_shared else {}
    async with ForkServer(authkey=key.encode(), **options) as server:
        if is_shared:
            async with ForkServer.connect(address, authkey=key.encode()) as client:
                await client.call(int)
        await server.call(lambda text: text, argument, extra_env={"OTHERS": argument})
        await server.run(["-c", "", argument], input=argument)
        monkeypatch.delenv("DELETED")
        memory = await memory_of_a_program(server, extra_env={"REMOVED": None, "REPLACED": "x"})
        found = [text.encode() in memory for text in (key, argument, *values)]
        assert found == [False, False, True, False, False, False]
        memory = await memory_of_a_program(server, env={})
        assert not any(value.encode() in memory for value in values)


@mark_async
async def test_it_reaches_no_file_or_shared_memory_of_a_preloaded_module(module, tmp_path):
    (path := tmp_path / "file").write_text("precious")
    source = f"""
        import mmap, tempfile
        file = open({str(path)!r}, "r+b", buffering=0)
        mapped, anonymous = mmap.mmap(file.fileno(), 0), mmap.mmap(-1, 4)
        scratch = tempfile.NamedTemporaryFile(dir={str(tmp_path)!r})
        folder = tempfile.TemporaryDirectory(dir={str(tmp_path)!r})
    """
    program = """
        import os, made_for_this_test as it
        print(it.mapped[:], it.anonymous[:], os.path.exists(it.scratch.name))
        print(os.path.exists(it.folder.name))
        it.mapped[:4] = it.anonymous[:] = b"gone"
        own = open("/dev/null", "w")
        try:
            it.file.write(b"gone")
        except OSError:
            print("refused")
    """
    async with ForkServer([module(textwrap.dedent(source))]) as server:
        for _ in range(2):
            result = await server.run(["-c", textwrap.dedent(program)], text=True)
            assert result.stdout == "b'precious' b'\\x00\\x00\\x00\\x00' True\nTrue\nrefused\n"
    assert path.read_text() == "precious"


MISBEHAVING = {
    None: "print('fine')",
    "cpu_time": "while True: pass",
    "memory": "held = [b'x' * 2**20 for _ in range(400)]; import time; time.sleep(600)",
    "processes": "import os, time\nfor _ in range(4): os.fork()\ntime.sleep(600)",
    "disk": "import os\nfor _ in range(400):\n  with open('f', 'wb') as f: f.write(bytes(2**20))\n"
    "  os.remove('f')",
}
DAEMON = "import os, time\nif not os.fork():\n  os.setsid(); os.fork() or time.sleep(600)"


@mark_async
async def test_its_verdicts_are_those_of_a_new_interpreter(server, tmp_path):
    async def cold(arguments, **options):
        return await aiochild.run([sys.executable, *arguments], **options)

    roomy = {"memory": 1024 * MIB, "processes": 99, "cpu_time": 60, "disk": 1024 * MIB}
    tight = {"memory": 32 * MIB, "processes": 6, "cpu_time": 0.2, "disk": 4 * MIB}
    for passed, code in MISBEHAVING.items():
        limits = Limits(**{**roomy, passed or "memory": tight[passed or "memory"]})
        options = {"limits": limits, "cwd": tmp_path, "check": False}
        warm, new = [await run(["-c", code], **options) for run in (server.run, cold)]
        assert warm.stopped_by == new.stopped_by
        assert warm.stopped_by == passed or passed == "disk"  # A tmpfs is no disk.
    result = await server.run(["-c", DAEMON], limits=Limits(**roomy), linger=0.05)
    assert result.leftovers and not any(is_alive(pid) for pid, _ in result.leftovers)


CONFINED = """
    import os, signal, sys, tempfile
    outside, server = sys.argv[1], int(sys.argv[2])
    print(os.listdir(tempfile.gettempdir()))
    open(os.path.join(tempfile.gettempdir(), "left"), "w").close()
    open("inside", "w").close()
    for act in (
        lambda: open(outside, "w"),
        lambda: os.chmod(outside, 0o777),
        lambda: os.chmod("/proc/self/exe", os.stat("/proc/self/exe").st_mode),
        lambda: os.kill(server, signal.SIGURG),
        lambda: os.kill(os.getppid(), signal.SIGURG),
        lambda: open(f"/proc/{server}/mem", "rb"),
    ):
        try:
            act()
            print("got out")
        except OSError:
            print("refused")
    print(sorted(os.listdir("/proc/self/fd")))
"""


@on_each_isolation_once
def test_each_isolation_confines_programs_functions_and_pools(work, outside):  # noqa: F811
    async def main():
        options = {
            "sandbox": Sandbox(write=[work]),
            "limits": Limits(memory=256 * MIB),
            "cwd": work,
        }
        async with ForkServer(["tempfile"]) as server:
            pid = await server.call(os.getppid)
            await server.call(functions.append, outside / "file", "!")
            arguments = ["-c", textwrap.dedent(CONFINED), outside / "file", str(pid)]
            for _ in range(2):
                result = await server.run(arguments, text=True, **options)
                assert result.stdout == "[]\n" + "refused\n" * 6 + "['0', '1', '2', '3']\n"
            async with server.pool(1, **options) as pool:
                for call in (pool.call, lambda *args: server.call(*args, **options)):
                    assert await call(functions.append, "inside", "a") == "a"
                    with pytest.raises(OSError, match=r"Read-only|Permission"):
                        await call(functions.append, outside / "file", "changed")
            async with server.spawn(os.remove, outside / "file", stderr=-3, **options) as child:
                assert await child.wait() == 1

    anyio.run(main)
    assert ((work / "inside").read_text(), (outside / "file").read_text()) == ("aa", "precious!")


RIGHTS = """
for line in open("/proc/self/status"):
    if line.startswith(("Uid", "Gid", "Groups", "CapInh", "CapPrm", "CapEff", "CapAmb", "NoNew")):
        print(line.strip())
print(len(__import__("os").listdir("/proc/self/fd")))
"""


@on_each_isolation
def test_it_has_the_rights_of_a_new_interpreter_and_no_more():
    async def main():
        async with ForkServer() as server:
            warm = await server.run(["-c", RIGHTS], sandbox=Sandbox())
        new = await aiochild.run([sys.executable, "-c", RIGHTS], sandbox=Sandbox())
        assert warm.stdout == new.stdout

    anyio.run(main)


@needs_root
@on_each_isolation_once
def test_it_can_run_as_another_user():
    async def main():
        async with ForkServer() as server:
            for options in ({}, {"sandbox": Sandbox(), "limits": Limits(memory=64 * MIB)}):
                result = await server.run(["-c", RIGHTS], user=65534, group=1, text=True, **options)
                seen = [line.split()[1:] for line in result.stdout.splitlines()]
                assert seen[:2] == [["65534"] * 4, ["1"] * 4] and "0" not in seen[2]
                assert seen[3:7] == [["0" * 16]] * 4
                with pytest.raises(aiochild.ChildTimeout):
                    await server.run(["-c", "while 1: 0"], user=65534, timeout=0.05, **options)

    anyio.run(main)
