"""Each option means what it means to `subprocess`, which these tests ask for the answer."""

import asyncio
import fcntl
import os
import signal
import subprocess
from pathlib import Path
from subprocess import DEVNULL, PIPE, STDOUT

import pytest

from tests.support import needs_root

pytestmark = [pytest.mark.anyio, pytest.mark.usefixtures("installed")]

SIGNALS = ["grep", "-E", "^Sig(Blk|Ign)", "/proc/self/status"]
IDS = ["grep", "-E", "^(Uid|Gid|Groups)", "/proc/self/status"]


async def output(argv, **options):
    process = await asyncio.create_subprocess_exec(*argv, stdout=PIPE, **options)
    return (await process.communicate())[0]


async def assert_as_in_subprocess(argv, **options):
    assert await output(argv, **options) == subprocess.check_output(argv, **options)


@pytest.fixture
def pipe():
    yield (ends := os.pipe())
    for end in ends:
        os.close(end)


@pytest.mark.parametrize(
    ("argv", "options"),
    [
        (["pwd"], {"cwd": Path("/usr")}),
        (["./pwd"], {"cwd": b"/bin"}),
        ([Path("/bin/echo"), b"\xff", "é", ""], {}),
        (["env"], {"env": {"A": "b=c", b"D": b"\xff", "": "nameless", "P": Path("/")}}),
        (["env"], {"env": {}}),
        (["name", "-c", "echo $0"], {"executable": "sh"}),
        (["sh", "-c", "umask"], {"umask": 0o27}),
        (["sh", "-c", "umask"], {"umask": 0o7777}),
        (["sh", "-c", "umask"], {"umask": -1, "pipesize": None, "process_group": None}),
        (["sh", "-c", "echo a; echo b >&2"], {"stderr": STDOUT}),
        (["sh", "-c", "cat; echo b >&2"], {"stdin": DEVNULL, "stderr": DEVNULL}),
        (["true"], {"bufsize": 0, "shell": False, "text": False, "creationflags": 0}),
    ],
)
async def test_plain_options(argv, options):
    await assert_as_in_subprocess(argv, **options)


async def test_the_environment_is_inherited(monkeypatch):
    monkeypatch.setenv("ADDED", "just now")
    assert await output(["printenv", "ADDED"]) == b"just now\n"


@pytest.mark.parametrize(("executable", "name"), [(None, b"/bin/sh\n"), ("sh", b"sh\n")])
async def test_the_shell_can_be_chosen(executable, name):
    process = await asyncio.create_subprocess_shell(b"echo $0", stdout=PIPE, executable=executable)
    assert await process.communicate() == (name, None)


async def test_streams_may_be_files_or_descriptors(tmp_path):
    (tmp_path / "in").write_text("data")
    with open(tmp_path / "in") as source, open(tmp_path / "out", "w") as sink:
        process = await asyncio.create_subprocess_exec("cat", stdin=source, stdout=sink.fileno())
        await process.wait()
    assert (tmp_path / "out").read_text() == "data"


@pytest.mark.uncrossed
async def test_close_fds_and_pass_fds(backend, pipe):
    async def kept(**options):
        script = "for n; do [ -e /proc/$$/fd/$n ] && echo $n; done"
        found = await output(["sh", "-c", script, "sh", *map(str, pipe)], **options)
        return list(map(int, found.split()))

    inheritable, private = pipe
    os.set_inheritable(inheritable, True)
    assert await kept() == []
    assert await kept(close_fds=False) == [inheritable]
    assert await kept(pass_fds={private, 1}) == [private]
    with pytest.warns(RuntimeWarning, match="pass_fds overriding close_fds"):
        assert await kept(pass_fds=[private], close_fds=False) == [private]
    assert not os.get_inheritable(private)


@pytest.mark.uncrossed
async def test_sessions_and_groups(backend):
    started = []

    async def place(**options):
        started.append(process := await asyncio.create_subprocess_exec("sleep", "60", **options))
        return os.getsid(process.pid), os.getpgid(process.pid)

    try:
        assert await place() == (os.getsid(0), os.getpgid(0))
        assert await place(start_new_session=True) == (started[-1].pid, started[-1].pid)
        assert await place(process_group=0) == (os.getsid(0), leader := started[-1].pid)
        assert await place(process_group=leader) == (os.getsid(0), leader)
        started[2].kill()
        await started.pop(2).wait()
    finally:
        for process in started:
            process.terminate()
        statuses = [await process.wait() for process in started]
    assert statuses == [-signal.SIGTERM] * 3  # The leader's SIGKILL did not reach its group.


@pytest.mark.parametrize("restore_signals", [True, False])
@pytest.mark.uncrossed
async def test_signal_state_is_inherited(backend, restore_signals):
    handler = signal.signal(signal.SIGUSR1, signal.SIG_IGN)
    mask = signal.pthread_sigmask(signal.SIG_BLOCK, [signal.SIGUSR2])
    try:
        # With a cwd, subprocess avoids posix_spawn, which ignores two signals of glibc's own.
        await assert_as_in_subprocess(SIGNALS, restore_signals=restore_signals, cwd="/")
    finally:
        signal.pthread_sigmask(signal.SIG_SETMASK, mask)
        signal.signal(signal.SIGUSR1, handler)


@needs_root
@pytest.mark.parametrize(
    "options",
    [
        {"user": 54321},
        {"user": "nobody"},
        {"group": "daemon"},
        {"extra_groups": [7, "daemon"]},
        {"user": "nobody", "group": 5, "extra_groups": []},
    ],
    ids=str,
)
async def test_each_id_changes_alone(options):
    await assert_as_in_subprocess(IDS, **options)


async def test_pipesize():
    process = await asyncio.create_subprocess_exec(
        "cat", stdin=PIPE, stdout=PIPE, stderr=PIPE, pipesize=2**17
    )
    popen = process._transport.get_extra_info("subprocess")
    files = (popen.stdin, popen.stdout, popen.stderr)
    sizes = [fcntl.fcntl(file, fcntl.F_GETPIPE_SZ) for file in files]
    await process.communicate(b"")
    assert sizes == [2**17] * 3


async def both_errors(argv, options):
    with pytest.raises(Exception) as theirs:
        subprocess.run(argv, **options)
    with pytest.raises(Exception) as ours:
        await asyncio.create_subprocess_exec(*argv, **options)
    assert ours.type is theirs.type
    return ours.value, theirs.value


@pytest.mark.parametrize(
    ("argv", "options"),
    [
        (["no-such-program"], {"stdin": PIPE, "stdout": PIPE}),
        ([b"/no/such/program"], {}),
        ([Path("no-such-program")], {}),
        (["true"], {"env": {"PATH": "/nowhere"}}),
        (["true"], {"executable": "/etc/passwd"}),
        (["true"], {"cwd": Path("/no/such/folder")}),
        (["true"], {"cwd": "/etc/passwd"}),
        (["true"], {"start_new_session": True, "process_group": 0}),
        (["true"], {"stdin": 999, "stdout": PIPE}),
        (["true"], {"pass_fds": [999]}),
        (["true", "x" * 2**21], {}),
        (["true"], {"env": {"A=B": "c"}}),
        (["true"], {"env": {"A": "\0"}}),
        (["true"], {"pass_fds": [-1]}),
        (["true"], {"user": -1}),
        (["true"], {"group": -1}),
        (["true"], {"user": "no-such-user"}),
        (["true"], {"extra_groups": ["no-such-group"]}),
        (["true"], {"extra_groups": "wheel"}),
        (["true"], {"pipesize": "1"}),
        (["true"], {"creationflags": 1}),
        (["true"], {"startupinfo": 1}),
    ],
    ids=lambda value: str(value)[:40],
)
async def test_errors_read_the_same(argv, options):
    ours, theirs = await both_errors(argv, options)
    assert str(ours) == str(theirs)
    assert getattr(ours, "filename", None) == getattr(theirs, "filename", None)


@pytest.mark.parametrize(
    ("argv", "options"),
    [
        (["true", "\0"], {}),
        (["true", 1], {}),
        (["true"], {"cwd": 1}),
        (["true"], {"env": {"A": None}}),
        (["true"], {"stdout": "name"}),
        (["true"], {"user": 1.5}),
        (["true"], {"umask": "022"}),
        (["true"], {"no_such_option": 1}),
    ],
    ids=str,
)
async def test_errors_have_the_same_type(argv, options):
    await both_errors(argv, options)


async def test_stdout_cannot_be_stdout():
    with pytest.raises(ValueError, match="STDOUT can only be used for stderr"):
        await asyncio.create_subprocess_exec("true", stdout=STDOUT)


@pytest.mark.uncrossed
async def test_a_note_names_a_missing_interpreter(backend, tmp_path):
    script = tmp_path / "script"
    script.write_text("#!/no/such/interpreter\n")
    script.chmod(0o755)
    ours, theirs = await both_errors([str(script)], {})
    assert str(ours) == str(theirs)
    assert "/no/such/interpreter" in ours.__notes__[0]


async def test_the_id_that_means_no_change_is_refused():
    with pytest.raises(OverflowError):
        await asyncio.create_subprocess_exec("true", user=2**32 - 1)
