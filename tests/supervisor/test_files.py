"""What the supervisor does to files for its caller must be what the kernel would have done."""

import os

from aiochild import Sandbox, run_sync, shell
from tests.supervisor.support import assert_outcomes, inside, outcomes
from tests.support import needs_root

PATHS = [
    *("file", "./file", "file/", "file/.", "file/x", "folder", "folder/", "folder/.", "folder//.."),
    *("folder/../file", "missing", "missing/", "missing/x", "", ".", "n" * 256, "a/" * 2100),
    *("to-file", "to-file/", "to-folder", "to-folder/", "to-folder/inner", "dangling", "dangling/"),
    *("loop", "absolute", "/proc/self/cwd/file", "/proc/thread-self/cwd/folder/"),
    *("/dev/fd/50/x", "/dev/fd/51/inner", "/dev/fd/51/../to-file", "/dev/fd/52/x"),
]
ACTS = [
    "os.chmod(p, 0o750)",
    "os.chown(p, -1, os.getgid(), follow_symlinks=False)",
    "os.utime(p, ns=(1, 2))",
    "os.setxattr(p, 'user.a', b'1'), os.getxattr(p, 'user.a'), os.removexattr(p, 'user.a')",
    "os.close(os.open(p, O_RDONLY))",
    "os.close(os.open(p, O_RDONLY | O_NOFOLLOW))",
    "os.close(os.open(p, O_RDONLY | O_DIRECTORY))",
    "os.close(os.open(p, O_WRONLY | O_CREAT | O_TRUNC, 0o666))",
    "os.close(os.open(p, O_RDWR | O_CREAT | O_EXCL))",
    "os.close(os.open(p, O_RDWR | os.O_TMPFILE))",
    "os.truncate(p, 1)",
    "os.mkdir(p)",
    "os.mkfifo(p)",
    "os.symlink('file', p)",
    "os.link(p, 'new', follow_symlinks=False)",
    "os.link('file', p)",
    "os.unlink(p)",
    "os.rmdir(p)",
    "os.rename(p, 'new')",
    "os.rename('file', p)",
]
_TRY_ALL = """
import shutil
def listing(top="."):
    for name in sorted(os.listdir(top)):
        found = os.lstat(path := f"{top}/{name}")
        size = found.st_size if stat.S_ISREG(found.st_mode) else None
        yield path, oct(found.st_mode), found.st_nlink, size, found.st_mtime_ns == 2
        if stat.S_ISDIR(found.st_mode): yield from listing(path)
def set_up():
    os.chdir(top); shutil.rmtree("scene", ignore_errors=True); os.mkdir("scene"); os.chdir("scene")
    os.mkdir("folder")
    for name, fd in ("folder/inner", 50), ("file", 50), ("folder", 51):
        opened = os.open(name, O_RDONLY if name == "folder" else O_RDWR | O_CREAT, 0o644)
        os.dup2(opened, fd); os.close(opened)
    os.write(50, b"text")
    links = {"to-file": "file", "to-folder": "folder", "dangling": "nowhere", "loop": "loop"}
    for name, target in {**links, "absolute": os.path.abspath("file")}.items():
        os.symlink(target, name)
    return list(listing())
top = os.getcwd(); os.umask(0o027); before = set_up()
for act in ACTS:
    for p in PATHS:
        result, after = outcome(act), list(listing())
        print(act, p[:30], result, sorted(set(after) - set(before), key=str), len(after))
        if after != before: set_up()
"""


def test_every_form_of_path_has_the_result_that_it_has_outside(work):
    code = f"ACTS = {ACTS!r}; PATHS = {PATHS!r}\n{_TRY_ALL}"
    (work / "secret").touch()
    expected = inside(code, None, cwd=work).splitlines()
    served = Sandbox(write=[work], hide=[work / "secret"])
    assert inside(code, served, cwd=work).splitlines() == expected
    assert len(expected) == len(ACTS) * len(PATHS)


def test_metadata_changes_inside_and_by_no_way_outside(work, outside):
    (work / "own").touch()
    (work / "door").symlink_to(outside)
    changes = [
        "os.chmod({}, 0o777)",
        "os.chown({}, os.getuid(), -1)",
        "os.utime({}, (1, 1))",
        "os.utime({})",
    ]
    ways = [
        "'door/file'",
        "'../outside/file'",
        "'..'",
        "os.open('door/file', O_RDONLY)",
        "f'/proc/self/fd/{os.open(\"door/file\", O_PATH)}'",
        "f'/proc/self/fd/{os.open(\"door\", O_PATH)}/file'",
        "f'/proc/{os.getppid()}/root{os.getcwd()}/own'",
        "'/dev/null'",
    ]
    expected = {change.format(way): "EACCES" for change in changes for way in ways}
    memfd = "ctypes.CDLL(None).memfd_create(b'm', 0)"  # Some builds of Python lack it.
    for way in "'own'", "'.'", "os.open('own', O_RDONLY)", "os.pipe()[0]", memfd:
        expected |= {change.format(way): None for change in changes}
    expected["os.setxattr('door/file', 'user.a', b'')"] = "EACCES"
    expected["os.utime('door', (1, 1), follow_symlinks=False); os.lstat('door').st_mtime"] = 1
    expected["fd = os.open('gone', O_CREAT); os.unlink('gone'); os.fchmod(fd, 0o600)"] = None
    expected["os.mkdir('shut', 0); os.chmod('shut', 0o700)"] = None
    set_flags = "fcntl.ioctl(os.open({!r}, O_RDONLY), 0x40086602, struct.pack('i', 0x80040))"
    expected[set_flags.format("door/file")] = "EACCES"
    expected |= outcomes([set_flags.format("own")], None, cwd=work)
    assert_outcomes(expected, Sandbox(write=[work]), cwd=work)


def test_bad_pointers_and_sizes_give_the_kernels_errors(work):
    (work / "own").touch()
    statements = [
        "checked(libc.chmod(None, 0))",
        "checked(libc.chmod(ctypes.c_long(-8), 0))",
        "checked(libc.utimensat(-100, b'own', ctypes.c_long(8), 0))",
        "checked(libc.utimensat(-100, b'own', None, 0x7000))",
        "checked(libc.setxattr(b'own', b'user.a', b'', ctypes.c_long(1 << 40), 0))",
        "checked(libc.setxattr(b'own', b'user.' + b'a' * 300, b'', ctypes.c_long(0), 0))",
        "checked(libc.fchmod(-100, 0))",
        "os.chmod('own', 0o600, dir_fd=999)",
        "s = socket.socket(); checked(libc.connect(s.fileno(), None, 16))",
        "checked(libc.connect(s.fileno(), b'', 4000))",
        "checked(libc.connect(1, bytes(16), 16))",
        "checked(libc.listen(999, 1))",
    ]
    assert_outcomes(outcomes(statements, None, cwd=work), Sandbox(write=[work]), cwd=work)


_RACE = """
buffer = ctypes.create_string_buffer(64)
own, other = os.open("own", O_RDONLY), os.open(OTHER, O_RDONLY if OTHER != "hidden" else O_PATH)
os.dup2(own, 50)
def swap():
    while True:
        for name, fd in ("own", own), (OTHER, other):
            ctypes.memmove(buffer, name.encode() + bytes(1), len(name) + 1)
            os.dup2(fd, 50)
            os.symlink(name, "next"); os.rename("next", "link")
sys.setswitchinterval(1e-5)
threading.Thread(target=swap, daemon=True).start()
while not os.path.lexists("link"): pass
seen, rounds = set(), 0
while rounds < 300 or not {True, False} <= seen:
    rounds += 1
    for path in buffer, b"link", b"/proc/self/fd/50":
        seen.add(act(path) >= 0)
"""


def race(act, other, sandbox, work):
    """Runs `act(path)` while a thread makes the path mean now a file of its own, now `other`.

    It goes on until the act has both succeeded and failed.
    """
    (work / "own").write_text("own")
    inside(f"OTHER = {other!r}\n{act}\n{_RACE}", sandbox, cwd=work, timeout=60)


def test_a_racing_thread_cannot_change_a_mode_outside(work, outside):
    act = "def act(path): return min(libc.chmod(path, 0o777), libc.fchmod(50, 0o777))"
    race(act, "../outside/file", Sandbox(write=[work]), work)


def test_a_racing_thread_cannot_write_a_read_only_file(work):
    (kept := work / "kept").write_text("kept")
    act = """def act(path):
        libc.truncate(path, 0)
        libc.linkat(-100, path, -100, b"hard", 0x400)
        libc.truncate(b"hard", 0); libc.unlink(b"hard")
        return libc.close(libc.open(path, O_WRONLY | O_TRUNC))"""
    race(act, "kept", Sandbox(write=[work], read_only=[kept]), work)
    assert kept.read_text() == "kept"


def test_a_racing_thread_cannot_read_a_hidden_file(work):
    (hidden := work / "hidden").write_text("secret")
    act = """def act(path):
        fd = libc.open(path, O_RDONLY)
        assert fd < 0 or os.read(fd, 9) != b"secret"
        return libc.close(fd)"""
    race(act, "hidden", Sandbox(write=[work], hide=[hidden]), work)


def test_exceptions_cannot_be_changed_moved_or_linked(work):
    (work / "a/hooks").mkdir(parents=True)
    (work / "a/hooks/run").write_text("run")
    (work / "secrets").mkdir()
    (work / "secrets/key").write_text("key")
    (work / "own").touch()
    refused = [
        "open('a/hooks/run', 'a')",
        "open('a/hooks/new', 'x')",
        "os.open('a/hooks/run', O_RDONLY | O_TRUNC)",
        "os.chmod('a/hooks/run', 0o777)",
        "os.unlink('a/hooks/run')",
        "os.rename('own', 'a/hooks/run')",
        "os.rename('a/hooks', 'a/moved')",
        "os.rename('a', 'moved')",
        "os.mkdir('b'); checked(libc.renameat2(-100, b'b', -100, b'a', 2))",
        "socket.socket(AF_UNIX).bind('a/hooks/socket')",
        "open('secrets/key')",
        "open('secrets/key', 'r+')",
        "os.listdir('secrets')",
        "open(f'/proc/self/fd/{os.open(\"secrets/key\", O_PATH)}')",
        "os.rename('secrets/key', 'key')",
        "open(f'/proc/{os.getppid()}/environ')",
        "open(f'/proc/{os.getppid()}/mem', 'rb')",
        "open(f'/proc/{os.getppid()}/fd/3', 'rb')",
    ]
    expected = dict.fromkeys(refused, "EACCES")
    expected["os.link('a/hooks/run', 'hard')"] = expected["os.link('secrets/key', 'hard')"] = (
        "EXDEV"
    )
    expected["open('a/hooks/run').read()"] = "run"
    expected["os.rename('own', 'a/own'); sorted(os.listdir('a'))"] = ["hooks", "own"]
    expected["int(open('/proc/self/stat').read().split()[0]) == os.getpid()"] = True
    expected["s = socket.socket(AF_UNIX); s.bind(os.path.abspath('s')); s.listen()"] = None
    expected["socket.socket(AF_UNIX).connect(s.getsockname())"] = None
    sandbox = Sandbox(write=[work], read_only=[work / "a/hooks"], hide=[work / "secrets"])
    assert_outcomes(expected, sandbox, cwd=work)


def test_shell_plumbing_works_where_the_supervisor_makes_every_open(work):
    (work / ".env").touch()
    lines = """
        mkfifo pipe; (echo fifo >pipe) & cat pipe; wait
        echo stdin | cat /dev/stdin
        cp /bin/echo ./new-program && ./new-program built
        echo out >/dev/stdout; head -c1 /dev/zero | wc -c
    """
    sandbox = Sandbox(write=[work], hide=[work / ".env"])
    result = run_sync(shell(lines), cwd=work, sandbox=sandbox, text=True, timeout=30)
    assert (result.stdout.split(), result.stderr) == (["fifo", "stdin", "built", "out", "1"], "")


def test_a_handler_interrupts_an_open_that_waits(work):
    (work / ".env").touch()
    code = """
        os.mkfifo("pipe")
        signal.signal(signal.SIGALRM, lambda *_: None)
        signal.setitimer(signal.ITIMER_REAL, 0.02, 0.02)
        print([outcome(f"checked(libc.open(b'pipe', {flags}))") for flags in (O_RDONLY, O_WRONLY)])
        signal.setitimer(signal.ITIMER_REAL, 0)
    """
    shown = inside(code, Sandbox(write=[work], hide=[work / ".env"]), cwd=work, timeout=30)
    assert shown == "['EINTR', 'EINTR']\n"


@needs_root
def test_it_acts_with_the_rights_of_the_caller_and_not_its_own(work):
    work.chmod(0o777)
    (work / "kept").touch()
    (work / "roots").touch(0o600)
    (work / "groups").touch()
    os.chown(work / "groups", 0, 4242)
    (work / "groups").chmod(0o660)
    statements = [
        "checked(libc.setfsuid(65534)); os.chmod('roots', 0o4755)",
        "libc.setfsuid(0); os.chmod('roots', 0o640)",
        "os.setgroups([4242]); os.setgid(65534); os.setuid(65534); libc.prctl(4, 1, 0, 0, 0)",
        "os.chmod('roots', 0o4755)",
        "os.chown('roots', 65534, -1)",
        "open('roots', 'a')",
        "open('groups', 'a').close()",
        "open('new', 'x').close(); os.stat('new')[4:6]",
        "os.chown('new', -1, 4242)",
        "os.chown('new', 0, -1)",
    ]
    expected = outcomes(statements, None, cwd=work)
    assert expected["os.chmod('roots', 0o4755)"] == "EPERM"
    (work / "new").unlink()
    assert_outcomes(expected, Sandbox(write=[work], read_only=[work / "kept"]), cwd=work)


def test_shared_memory_is_the_trees_own():
    name = f"/aiochild-test-{os.getpid()}"
    with open(f"/dev/shm{name}", "x") as hosts:
        try:
            hosts.write("host")
            hosts.flush()
            expected = {
                f"checked(libc.shm_open({name.encode()}, O_RDONLY, 0))": "ENOENT",
                f"checked(libc.shm_unlink({name.encode()}))": "ENOENT",
                f"os.write(libc.shm_open({name.encode()}, O_RDWR | O_CREAT, 0o600), b'own')": 3,
                f"os.read(libc.shm_open({name.encode()}, O_RDONLY, 0), 9).decode()": "own",
                "import multiprocessing as m; m.get_context('fork').Lock().acquire()": True,
            }
            assert_outcomes(expected, Sandbox())
            assert os.path.getsize(hosts.name) == 4
        finally:
            os.unlink(hosts.name)


def test_it_opens_its_own_terminals_and_no_others():
    master, terminal = os.openpty()
    try:
        hosts = os.ttyname(terminal)
        expected = {
            "a, b = os.openpty(); os.write(b, b'hi'); os.read(a, 9).decode()": "hi",
            "os.isatty(os.open(os.ttyname(b), O_RDWR))": True,
            "os.chmod(os.ttyname(b), 0o600)": None,
            f"os.open({hosts!r}, O_RDWR | os.O_NOCTTY)": "EACCES",
            f"os.open({hosts!r}, O_RDONLY | O_NOFOLLOW)": "EACCES",
            f"os.chmod({hosts!r}, 0o666)": "EACCES",
        }
        assert_outcomes(expected, Sandbox())
    finally:
        os.close(master)
        os.close(terminal)
