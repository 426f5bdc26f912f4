"""The sandbox, tried on files and sockets that each test makes."""

import asyncio
import os
import pickle
import platform
import shutil
import signal
import socket
import subprocess
import sys
import textwrap
from pathlib import Path

import anyio
import pytest

import aiochild
from aiochild import Command, Limits, Sandbox, run, run_sync, shell
from aiochild._kernel import sandbox as kernel
from tests.support import in_host, needs_root, python

pytestmark = pytest.mark.skipif(not aiochild.features().sandbox, reason="no sandbox here")

ABI = kernel.landlock_abi() if aiochild.features().sandbox else 0
needs_scopes = pytest.mark.skipif(ABI < 6, reason="needs Landlock 6")

_TRY_EACH = """
import ctypes, errno, fcntl, os, resource, socket, struct, sys, termios
libc = ctypes.CDLL(None, use_errno=True)
def call(number, *arguments):
    if libc.syscall(number, *arguments) < 0: raise OSError(ctypes.get_errno(), "")
for statement in sys.argv[1:]:
    try: exec(statement)
    except OSError as error: print(errno.errorcode[error.errno])
    else: print("done")
"""


def attempt(statements, sandbox, **options):
    """Maps each statement to "done", or to the name of its error."""
    shown = run_sync(python(_TRY_EACH, *statements), sandbox=sandbox, text=True, **options).stdout
    return dict(zip(statements, shown.split(), strict=True))


def assert_outcomes(expected, sandbox, **options):
    assert attempt(expected, sandbox, **options) == expected


def needs(program):
    return pytest.mark.skipif(not shutil.which(program), reason=f"needs {program}")


@pytest.fixture
def work(tmp_path):
    """The folder to write in. Beside it lies `outside`, which must end as it began."""
    (work := tmp_path / "work").mkdir()
    (tmp_path / "outside" / "empty").mkdir(parents=True)
    (tmp_path / "outside" / "file").write_text("precious")
    yield work
    assert sorted(os.listdir(tmp_path / "outside")) == ["empty", "file"]
    assert (tmp_path / "outside" / "file").read_text() == "precious"


@pytest.fixture(params=sorted({min(1, ABI), min(2, ABI), ABI}), ids="Landlock {}".format)
def abi(request, monkeypatch):
    """Also asks the real kernel for no more than Linux 5.15 and 6.1 have."""
    monkeypatch.setattr(kernel, "landlock_abi", lambda: request.param)
    return request.param


# ---- Files


@pytest.mark.anyio
async def test_it_writes_only_where_it_may(backend, work):
    script = "echo in >inside; echo out >../outside/file; cat ../outside/file"
    result = await run(shell(script), cwd=work, sandbox=Sandbox(write=[work]))
    assert (result.stdout, (work / "inside").read_text()) == (b"precious", "in\n")
    assert b"Permission denied" in result.stderr


def test_every_way_to_change_a_file_outside_is_closed(work, abi):
    (work / "own").write_text("own")
    openat2 = f"call(437, -100, b'../outside/file', struct.pack('3Q', {os.O_TRUNC}, 0, 0), 24)"
    denied = [
        "open('../outside/file', 'a')",
        "open('../outside/new', 'x')",
        "os.symlink('../outside/file', 'link'); open('link', 'w')",
        "os.symlink('../outside', 'door'); open('door/new', 'x')",
        "open(f'/proc/self/fd/{os.open(\"../outside/file\", os.O_RDONLY)}', 'w')",
        "open(f'/proc/self/root{os.getcwd()}/../outside/file', 'w')",
        "os.link('own', '../outside/new')",
        "os.symlink('own', '../outside/new')",
        "os.rename('../outside/file', 'taken')",
        "os.rename('own', '../outside/file')",
        "os.rename('../outside/file', '../outside/new')",
        "os.truncate('../outside/file', 0)",
        "os.open('../outside/file', os.O_RDONLY | os.O_TRUNC)",
        "os.open('../outside/file', 3 | os.O_TRUNC)",
        "os.open('../outside', os.O_TMPFILE | os.O_WRONLY)",
        "os.unlink('../outside/file')",
        "os.rmdir('../outside/empty')",
        "os.mkdir('../outside/new')",
        "os.mkfifo('../outside/new')",
        "socket.socket(socket.AF_UNIX).bind('../outside/new')",
        "os.mknod('device', 0o20600, os.makedev(1, 3))",
    ]
    if platform.machine() == "x86_64":
        denied.append("call(2, b'../outside/file', os.O_TRUNC)")
    expected = dict.fromkeys(denied, "EACCES")
    expected["os.link('../outside/file', 'hard')"] = "EXDEV"
    expected[openat2] = "EACCES" if abi >= 3 else "ENOSYS"
    assert_outcomes(expected, Sandbox(write=[work]), cwd=work)


def test_an_overlay_cannot_clear_a_folder_outside(work):
    """Overlayfs empties `work` in its workdir as it is set up, and Landlock is not asked."""
    (kept := work.parent / "work" / "file").touch()
    (upper := work.parent / "upper").mkdir()
    folders = {"lowerdir": work.parent / "outside", "upperdir": upper, "workdir": work.parent}
    statements = ["libc.unshare(0x10020000); fs = libc.syscall(430, b'overlay', 0)"]
    statements += [f"call(431, fs, 1, b'{key}', {bytes(at)}, 0)" for key, at in folders.items()]
    statements.append("call(431, fs, 6, None, None, 0)")
    outcomes = attempt(statements, Sandbox())
    assert kept.exists()
    assert outcomes[statements[-1]] == "ENOSYS"


def test_everything_works_beneath_write(work, abi):
    statements = [
        "os.makedirs('a/b'); open('a/file', 'w').write('text')",
        "open('a/file', 'w').truncate(2)",
        "os.link('a/file', 'a/hard'); os.symlink('file', 'a/soft'); os.mkfifo('a/fifo')",
        "import shutil; shutil.move('a/file', 'a/b/file'); shutil.rmtree('a')",
        "open('/dev/null', 'w').write('x'); open('/dev/zero', 'r+b'); open('/dev/urandom', 'rb')",
    ]
    assert_outcomes(dict.fromkeys(statements, "done"), Sandbox(write=[work]), cwd=work)


def test_one_file_can_be_writable(work):
    (work / "log").touch()
    expected = {"open('log', 'w')": "done", "open('other', 'w')": "EACCES"}
    assert_outcomes(expected, Sandbox(write=[work / "log"]), cwd=work)


def test_a_list_to_read_allows_only_that_and_the_system(work):
    (data := work.parent / "data").mkdir()
    (data / "given").write_text("given\n")
    script = """
        cat ../data/given; echo own >own; cat own; ls ../data
        cat ../outside/file || ls ../outside || cat /etc/passwd || echo x >../data/given || echo no
    """
    result = run_sync(shell(script), cwd=work, sandbox=Sandbox([work], read=[data]))
    assert result.stdout.split() == [b"given", b"own", b"given", b"no"]


def test_a_program_that_may_not_be_read_does_not_start(work):
    program = shutil.copy("/bin/true", work)
    with pytest.raises(PermissionError, match=r"sandbox\.read"):
        run_sync([program], sandbox=Sandbox(read=[]))
    assert run_sync([program], sandbox=Sandbox(read=[program])).ok


def test_the_streams_can_be_opened_again_for_what_they_were_given_for(work):
    script = shell("cat /dev/stdin >/dev/stdout; echo x >/dev/stdin; echo err >/dev/stderr")
    given, log = work.parent / "outside" / "file", work / "log"
    result = run_sync(script, stdin=given, stdout=log, sandbox=Sandbox(read=[]))
    assert (log.read_text(), result.stderr.endswith(b"err\n")) == ("precious", True)
    script = shell("echo one >/dev/stdout; echo two >/dev/tty; stty size </dev/tty")
    shown = run_sync(script, pty=(7, 9), sandbox=Sandbox(read=[])).stdout
    assert shown.split() == [b"one", b"two", b"7", b"9"]


def test_a_passed_folder_opens_nothing_beneath_it(work):
    folder = os.open(work.parent / "outside", os.O_RDONLY)
    try:
        script = shell("cat /dev/fd/9/file || echo x >/dev/fd/9/file || echo no")
        assert run_sync(script, pass_fds={9: folder}, sandbox=Sandbox(read=[])).stdout == b"no\n"
    finally:
        os.close(folder)


def test_paths_are_found_at_each_start_from_the_hosts_directory(work, monkeypatch):
    monkeypatch.chdir(work.parent)
    command = shell('echo x >"$1"/file', work, cwd="/", sandbox=Sandbox(write=["work"]))
    run_sync(command)
    work.rename("old")
    work.mkdir()
    run_sync(command)
    assert not run_sync(shell("echo x >old/file", sandbox=command.sandbox), check=False).ok


def test_a_child_cannot_widen_the_next_ones_sandbox_with_a_symlink(work):
    (work / "cache").mkdir()
    options = {"cwd": work, "sandbox": Sandbox(write=[work, work / "cache"]), "check": False}
    assert run_sync(shell("rmdir cache && ln -s ../outside cache"), **options).ok
    assert not run_sync(shell("echo x >cache/file"), **options).ok


# ---- The network, and other processes


def test_no_socket_but_a_unix_one_can_be_made():
    with (
        socket.create_server(("127.0.0.1", 0)) as tcp,
        socket.socket(type=socket.SOCK_DGRAM) as udp,
    ):
        udp.bind(("127.0.0.1", 0))
        reach = [
            f"socket.socket().connect({tcp.getsockname()})",
            f"socket.socket(type=socket.SOCK_DGRAM).sendto(b'x', {udp.getsockname()})",
        ]
        others = [
            "socket.socket(socket.AF_INET, socket.SOCK_STREAM, 262)",  # MPTCP
            "socket.socket(socket.AF_INET6)",
            "socket.socket(socket.AF_INET, socket.SOCK_RAW, 1)",
            "socket.socket(socket.AF_PACKET, socket.SOCK_RAW)",
            "socket.socketpair(socket.AF_TIPC)",
        ]
        expected = dict.fromkeys(reach + others, "EACCES")
        expected["call(425, 1, ctypes.create_string_buffer(120))"] = "ENOSYS"  # io_uring
        expected["socket.socket(socket.AF_UNIX); socket.socketpair()[0].send"] = "done"
        assert_outcomes(expected, Sandbox())
        assert_outcomes(dict.fromkeys(reach, "done"), Sandbox(network=True))
        assert udp.recv(9) == b"x"


@needs("cc")
@pytest.mark.skipif(platform.machine() != "x86_64", reason="needs x86-64")
def test_a_foreign_system_call_abi_is_closed(work):
    source = """
        int main(void) {
            int fd = 359; /* socket, on i386 */
            __asm__ volatile("int $0x80" : "+a"(fd) : "b"(2), "c"(1), "d"(0));
            return fd < 0;
        }
    """
    subprocess.run(["cc", "-xc", "-", "-o", work / "i386"], input=source, text=True, check=True)
    command = Command([work / "i386"], rlimits={4: 0})  # no core dump
    if not run_sync(command, check=False).ok:
        pytest.skip("this kernel has no i386 calls")
    assert run_sync(command, sandbox=Sandbox(), check=False).returncode == -signal.SIGSYS
    assert_outcomes({"call(0x40000000 + 41, 2, 1, 0)": "ENOSYS"}, Sandbox())  # x32


def test_the_keeper_cannot_be_traced_or_given_limits(abi):
    ptrace, seize = 117 if platform.machine() == "aarch64" else 101, 0x4206
    expected = {
        "open(f'/proc/{os.getppid()}/mem', 'rb')": "EACCES",
        f"call({ptrace}, {seize}, os.getppid(), 0, 0)": "EPERM",
        "resource.prlimit(os.getppid(), resource.RLIMIT_NOFILE, (0, 0))": "EACCES",
        "resource.prlimit(os.getpid(), resource.RLIMIT_NOFILE)": "done",
        "resource.setrlimit(resource.RLIMIT_CORE, (0, 0))": "done",
    }
    assert_outcomes(expected, Sandbox(), limits=Limits())


@needs_scopes
def test_the_keeper_cannot_be_signalled_but_its_own_children_can():
    expected = {
        "os.kill(os.getppid(), 9)": "EPERM",
        "import subprocess; p = subprocess.Popen(['sleep', '60']); p.kill(); p.wait()": "done",
    }
    assert_outcomes(expected, Sandbox(), limits=Limits())


@needs_scopes
def test_abstract_sockets_count_as_network():
    with socket.socket(socket.AF_UNIX) as server:
        server.bind("")
        server.listen()
        connect = f"socket.socket(socket.AF_UNIX).connect({server.getsockname()})"
        assert_outcomes({connect: "EPERM"}, Sandbox())
        assert_outcomes({connect: "done"}, Sandbox(network=True))


def test_clone3_is_missing_since_it_can_choose_a_cgroup(abi):
    expected = {
        "call(435, None, 0)": "ENOSYS",
        "call(434, os.getpid(), 0)": "done",
        "import threading; threading.Thread().start()": "done",
        "os.waitpid(os.posix_spawn('/bin/true', ['true'], {}), 0)": "done",
    }
    assert_outcomes(expected, Sandbox())


def test_it_cannot_replace_its_parents_keyring(abi):
    keyctl = 219 if platform.machine() == "aarch64" else 250
    assert_outcomes({f"call({keyctl}, 18)": "EACCES"}, Sandbox(), contain="tree")


def test_it_cannot_type_into_its_terminal():
    expected = {"fcntl.ioctl(0, termios.TIOCSTI, b' ')": "EACCES"}
    assert_outcomes(expected, Sandbox(network=True), pty=True)


@pytest.mark.parametrize("contain", ["group", "tree"])
def test_no_program_regains_privileges(contain):
    result = run_sync(["cat", "/proc/self/status"], sandbox=Sandbox(), contain=contain, text=True)
    status = dict(line.split(":", 1) for line in result.stdout.splitlines())
    assert int(status["NoNewPrivs"]) == 1
    assert int(status["CapPrm"], 16) & ~0x24FB == 0


# ---- Real programs


@pytest.mark.parametrize(
    "script",
    [
        "seq 30 | sort -rn | head -n 1 | tee out >/dev/null; echo $(($(cat out) + 12))",
        pytest.param(
            "export HOME=$PWD; git init -q . && echo 42 >f && git add f && "
            "git -c user.name=a -c user.email=a@b commit -qm m && git gc -q && git show HEAD:f",
            marks=needs("git"),
        ),
        pytest.param(
            "echo 'int main(void) { return 42; }' >a.c && TMPDIR=$PWD cc a.c; ./a.out; echo $?",
            marks=needs("cc"),
        ),
    ],
    ids=["shell", "git", "cc"],
)
def test_real_programs_work(work, abi, script):
    result = run_sync(shell(script), cwd=work, sandbox=Sandbox(write=[work]))
    assert (result.stdout, result.stderr) == (b"42\n", b"")


def test_python_works_with_asyncio_and_multiprocessing(work):
    code = """
        import asyncio, multiprocessing
        async def main():
            child = await asyncio.create_subprocess_exec("echo", "-42", stdout=-1)
            return await asyncio.to_thread(int, (await child.communicate())[0])
        if __name__ == "__main__":
            number = asyncio.run(main())
            with multiprocessing.get_context("spawn").Pool(1) as pool:
                print(pool.apply(abs, [number]))
    """
    (work / "main.py").write_text(textwrap.dedent(code))
    for read in (None, [sys.prefix, sys.base_prefix]):
        result = run_sync(
            [sys.executable, "-S", "main.py"], cwd=work, sandbox=Sandbox([work], read)
        )
        assert (result.stdout, result.stderr) == (b"42\n", b"")


# ---- With other options, and wherever a command goes

CHANGE = "echo x >outside/file || echo refused"


@needs_root
@pytest.mark.parametrize("contain", ["group", "tree"])
def test_it_holds_for_another_user(work, contain):
    work.chmod(0o777)
    (work / "open").mkdir()
    (work / "open").chmod(0o777)
    script = shell("id -u; touch open/new && ! touch new; ls /proc/self/fd/", cwd=work)
    sandbox = Sandbox([work / "open"], read=["/proc"])
    result = run_sync(script, user=65534, group=65534, sandbox=sandbox, contain=contain)
    assert result.stdout.split() == [b"65534", b"0", b"1", b"2", b"3"]
    assert (os.listdir(work), os.listdir(work / "open")) == (["open"], ["new"])


def test_it_holds_under_tight_rlimits(work):
    script = shell(CHANGE, cwd=work.parent, rlimits={7: 12}, sandbox=Sandbox())
    assert run_sync(script).stdout == b"refused\n"


def test_it_holds_in_pipelines_and_batches(work):
    options = {"cwd": work.parent, "sandbox": Sandbox()}

    async def main():
        piped = await aiochild.pipeline(shell(CHANGE), shell(f"cat; {CHANGE}"), **options)
        assert piped.stdout == b"refused\n" * 2
        async with aiochild.run_many([shell(CHANGE)] * 3, **options) as jobs:
            assert [job.result.stdout async for job in jobs] == [b"refused\n"] * 3

    anyio.run(main)


def test_it_holds_for_one_call_to_a_fork_server(work):
    async def main():
        async with aiochild.ForkServer() as server:
            confined = {"sandbox": Sandbox(write=[work])}
            assert await server.call(Path.write_text, work / "own", "own", **confined) == 3
            with pytest.raises(PermissionError):
                await server.call(Path.write_text, work.parent / "outside/file", "", **confined)
            with pytest.raises(PermissionError):
                await server.call(socket.socket, **confined)
            await server.call(Path.touch, work.parent / "free")

    asyncio.run(main())


def test_a_fork_servers_child_with_threads_is_refused(work, monkeypatch):
    (work / "threaded.py").write_text(
        "import os, threading, time\n"
        "def start(): threading.Thread(target=time.sleep, args=[60], daemon=True).start()\n"
        "os.register_at_fork(after_in_child=start)\n"
    )
    monkeypatch.syspath_prepend(work)

    async def main():
        async with aiochild.ForkServer(["threaded"]) as server:
            with pytest.raises(OSError, match=r"sandbox.*thread"):
                await server.call(int, sandbox=Sandbox())

    asyncio.run(main())


# ---- Failing closed


@pytest.mark.parametrize(
    ("refusal", "missing", "is_foreseen"),
    [
        ("'landlock_create_ruleset'", "Landlock", True),
        ("'landlock_create_ruleset', errno.EOPNOTSUPP", "lsm=", True),
        ("'prctl', errno.EINVAL, where=(0, 22)", "seccomp", True),
        ("'landlock_add_rule', errno.EPERM", "cannot allow", False),
        ("'landlock_restrict_self', errno.EPERM", "Landlock", False),
        ("'prctl', errno.EPERM, where=(0, 38)", "privileges", False),
    ],
)
def test_it_fails_closed(tmp_path, refusal, missing, is_foreseen):
    code = f"""
        import errno
        from tests.support.seccomp import refuse
        refuse({refusal})
        print(aiochild.features().sandbox)
        try:
            aiochild.run_sync(["touch", "ran"], sandbox=aiochild.Sandbox(["."]))
        except OSError as error:
            print(error)
    """
    promised, message = in_host(code, cwd=tmp_path).splitlines()
    assert "sandbox" in message and missing in message
    assert promised == "False" or not is_foreseen
    assert os.listdir(tmp_path) == []


@pytest.mark.parametrize("option", ["write", "read"])
def test_a_missing_path_is_named_before_anything_starts(tmp_path, option):
    last = Command(["true"], sandbox=Sandbox(**{option: [tmp_path / "missing"]}))
    code = f"""
        import pickle
        sys.addaudithook(lambda event, _: event == "aiochild.spawn" and print("started"))
        async def main():
            try:
                await aiochild.pipeline(["true"], pickle.loads({pickle.dumps(last)}))
            except FileNotFoundError as error:
                print(error)
        go(main)
    """
    (message,) = in_host(code).splitlines()
    assert f"sandbox.{option}" in message and str(tmp_path / "missing") in message
