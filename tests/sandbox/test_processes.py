"""The tree cannot reach other processes, nor what they share: memory, terminals, IPC and keys."""

import ctypes
import os
import platform
import signal
import subprocess
import uuid
from pathlib import Path

import pytest

from aiochild import Command, Limits, Sandbox, run_sync, shell
from tests.sandbox.hosts import (
    AS_WE_ARE,
    ISOLATIONS,
    MECHANISMS,
    on_both_mechanisms,
    on_each_isolation,
    on_each_isolation_once,
    on_each_kernel,
    on_hosts,
)
from tests.sandbox.support import (
    REFUSALS,
    assert_closed,
    assert_outcomes,
    assert_refused,
    assert_works,
    attempt,
    needs,
)
from tests.support import python

IS_ARM = platform.machine() == "aarch64"
LIBC = ctypes.CDLL(None, use_errno=True)
ABSENT = {*REFUSALS, "ENOENT", "EINVAL"}


@pytest.fixture
def stranger():
    """Makes a process outside the sandbox, which notes each SIGUSR1 by leaving it pending."""

    class Stranger(subprocess.Popen):
        def __init__(self):
            blocked = signal.pthread_sigmask(signal.SIG_BLOCK, [signal.SIGUSR1])
            super().__init__(["cat"], stdin=subprocess.PIPE, process_group=0)
            signal.pthread_sigmask(signal.SIG_SETMASK, blocked)

        def was_signalled(self):
            lines = Path(f"/proc/{self.pid}/status").read_text().splitlines()
            return any(int(line.split()[1], 16) for line in lines if "Pnd:" in line)

    return Stranger


@on_each_kernel
def test_an_outside_process_cannot_be_signalled(stranger):
    with stranger() as other:
        pid, number = other.pid, int(signal.SIGUSR1)
        statements = [
            f"os.kill({pid}, {number})",
            f"os.killpg({pid}, {number})",
            f"call({131 if IS_ARM else 234}, {pid}, {pid}, {number})",  # tgkill
            f"check(libc.sigqueue({pid}, {number}, None))",
            f"call(424, call(434, {pid}, 0), {number}, None, 0)",  # by its pidfd
        ]
        as_owner = (
            f"r, w = os.pipe(); fcntl.fcntl(r, fcntl.F_SETOWN, {pid}); "
            f"fcntl.fcntl(r, 10, {number}); "  # F_SETSIG
            "fcntl.fcntl(r, fcntl.F_SETFL, os.O_ASYNC); os.write(w, b'x')"
        )
        assert_refused(statements, Sandbox(), {"EPERM"})
        attempt([as_owner], Sandbox())
        assert not other.was_signalled()
        assert_works([as_owner], None)
        assert other.was_signalled()
        assert_works(statements, None)


@on_hosts(*MECHANISMS, abis=(2,))
def test_its_own_processes_can_be_signalled():
    child = "pid = os.posix_spawn('/bin/sleep', ['sleep', '60'], {}, setpgroup=0)"
    statements = [f"{child}; os.{kill}(pid, 9); os.waitpid(pid, 0)" for kill in ("kill", "killpg")]
    statements.append("import signal; signal.raise_signal(signal.SIGWINCH)")
    assert_works(statements, Sandbox())


@on_each_kernel
def test_the_keeper_cannot_be_signalled_traced_or_given_limits():
    ptrace, seize = 117 if IS_ARM else 101, 0x4206
    expected = {
        "os.kill(os.getppid(), 9)": "EPERM",
        "open(f'/proc/{os.getppid()}/mem', 'rb')": "EACCES",
        "os.listdir(f'/proc/{os.getppid()}/root')": "EACCES",
        f"call({ptrace}, {seize}, os.getppid(), 0, 0)": "EPERM",
        "resource.prlimit(os.getppid(), resource.RLIMIT_NOFILE, (0, 0))": "EACCES",
        "resource.prlimit(os.getpid(), resource.RLIMIT_NOFILE)": "done",
        "resource.setrlimit(resource.RLIMIT_CORE, (0, 0))": "done",
    }
    assert_outcomes(expected, Sandbox(), limits=Limits())


@on_both_mechanisms
def test_an_outside_process_stays_closed_when_all_but_an_exception_is_writable(stranger, work):
    with stranger() as other:
        statements = [f"os.open('/proc/{other.pid}/mem', {mode})" for mode in (0, 1, 2)]
        statements.append("os.open(f'/proc/{os.getppid()}/mem', os.O_RDWR)")
        for field in ("read_only", "hide"):
            sandbox = Sandbox(["/"], **{field: [work]})
            assert_refused(statements, sandbox)
            assert_works(["os.open('/proc/self/mem', os.O_RDWR)"], sandbox)


@on_hosts(*MECHANISMS, roots=AS_WE_ARE)
def test_dev_tty_is_its_own_terminal_when_all_but_an_exception_is_writable(work):
    script = shell("echo hi >/dev/tty")
    assert run_sync(script, sandbox=Sandbox(["/"], read_only=[work]), pty=True).stdout == b"hi\r\n"


@on_each_isolation
def test_other_programs_shared_memory_cannot_be_read_or_changed():
    (theirs := Path("/dev/shm", f"test-{uuid.uuid4().hex}")).write_text("theirs")
    statements = [
        f"read('{theirs}')",
        f"os.open('{theirs}', os.O_RDWR | os.O_NOFOLLOW)",
        f"os.chmod('{theirs}', 0o666)",
        f"os.unlink('{theirs}')",
    ]
    try:
        assert_closed(statements, Sandbox(), ABSENT)
    finally:
        theirs.unlink(missing_ok=True)


@on_both_mechanisms
def test_it_has_shared_memory_of_its_own_which_is_gone_afterwards():
    path = f"/dev/shm/test-{uuid.uuid4().hex}"
    make = (
        f"os.write(os.open('{path}', os.O_RDWR | os.O_CREAT | os.O_EXCL | os.O_NOFOLLOW), b'own')"
    )
    find = f"assert os.read(os.open('{path}', os.O_RDWR | os.O_NOFOLLOW), 9) == b'own'"
    assert_works([make, find], Sandbox())
    # Other tests' folders come and go there, and `os.walk` passes over those that have gone.
    assert not any(os.path.basename(path) in files for _, _, files in os.walk("/dev/shm"))
    assert_outcomes({find: "ENOENT"}, Sandbox())


@on_hosts(*MECHANISMS, roots=AS_WE_ARE)
def test_its_shared_memory_counts_as_memory():
    fill = """
        import os, time
        fd = os.open("/dev/shm/big", os.O_RDWR | os.O_CREAT | os.O_EXCL | os.O_NOFOLLOW)
        for _ in range(48):
            os.write(fd, bytes(1 << 20))
        time.sleep(60)
    """
    result = run_sync(
        python(fill), sandbox=Sandbox(), limits=Limits(32 << 20), check=False, timeout=30
    )
    assert result.stopped_by == "memory"


@on_hosts("namespaces")
def test_its_shared_memory_counts_after_a_change_of_root(work):
    fill = """
        import ctypes, os, time
        folder = os.open("/dev/shm", 0)
        if ctypes.CDLL(None).unshare(0x10000000):  # a user namespace, in which it may chroot
            os._exit(77)
        os.chroot(".")
        for name in range(48):
            fd = os.open(str(name), os.O_WRONLY | os.O_CREAT, dir_fd=folder)
            os.write(fd, bytes(1 << 20))
            os.close(fd)
        time.sleep(5)
    """
    options = {"sandbox": Sandbox(), "limits": Limits(32 << 20), "cwd": work, "check": False}
    result = run_sync(python(fill), **options)
    if result.returncode == 77:
        pytest.skip("on this kernel a supervisor helps the namespaces, and refuses nested ones")
    assert result.stopped_by == "memory"


@on_each_isolation_once
def test_the_real_shared_memory_can_be_listed_in_write():
    path = Path(f"/dev/shm/test-{uuid.uuid4().hex}")
    run_sync(["mkdir", path], sandbox=Sandbox(["/dev/shm"]))
    try:
        run_sync(["mkdir", path / "inner"], sandbox=Sandbox([path]))
        (path / "inner").rmdir()
    finally:
        path.rmdir()


@on_each_isolation
def test_other_programs_ipc_and_keys_cannot_be_reached():
    segment, queue = LIBC.shmget(0, 4096, 0o600), f"/test-{uuid.uuid4().hex}".encode()
    os.close(LIBC.mq_open(queue, os.O_CREAT | os.O_RDWR, 0o600, None))
    statements = [
        f"check(libc.shmat({segment}, None, 0))",
        f"check(libc.shmctl({segment}, 0, None))",  # IPC_RMID
        f"check(libc.mq_open({queue}, os.O_RDWR))",
        f"check(libc.mq_unlink({queue}))",
    ]
    keyctl, add_key = (219, 217) if IS_ARM else (250, 248)
    keys = [f"call({keyctl}, 18)", f"call({add_key}, b'user', b'test', b'x', 1, -2)"]
    try:
        assert_refused(keys, Sandbox(), {"EACCES", "EPERM"})
        assert_closed(statements, Sandbox(), ABSENT)
    finally:
        LIBC.shmctl(segment, 0, None)
        LIBC.mq_unlink(queue)


@on_hosts("namespaces")
def test_under_namespaces_it_has_ipc_of_its_own():
    assert_works(["check(libc.shmat(check(libc.shmget(1, 4096, 0o1600)), None, 0))"], Sandbox())


@on_each_isolation
def test_the_users_other_terminals_cannot_be_opened():
    ends = os.openpty()
    try:
        name = os.ttyname(ends[1])
        statements = [f"os.open('{name}', os.O_NOCTTY | {mode})" for mode in (0, 1, 2)]
        assert_closed(statements, Sandbox(), ABSENT)
    finally:
        os.close(ends[0])
        os.close(ends[1])


@on_hosts(*ISOLATIONS, roots=AS_WE_ARE, abis=(4,))
def test_the_users_other_terminals_take_no_ioctl():
    ends = os.openpty()
    try:
        name = os.ttyname(ends[1]).encode()
        openings = (  # The access mode 3 neither reads nor writes.
            f"os.open({name}, 3)",
            f"call(437, -100, {name}, struct.pack('3Q', 3, 0, 0), ctypes.c_long(24))",  # openat2
        )
        statements = [f"fcntl.ioctl({each}, termios.TIOCSWINSZ, bytes(8))" for each in openings]
        assert_closed(statements, Sandbox(), {*ABSENT, "ENOSYS"})
    finally:
        os.close(ends[0])
        os.close(ends[1])


@on_both_mechanisms
def test_it_can_make_terminals_of_its_own():
    statements = [
        "a, b = os.openpty(); os.write(b, b'hi'); assert os.read(a, 9) == b'hi'",
        "os.write(os.open(os.ttyname(b), os.O_RDWR), b'yo'); assert os.read(a, 9) == b'yo'",
    ]
    assert_works(statements, Sandbox())


@on_each_isolation_once
def test_it_cannot_type_into_its_terminal():
    expected = {"fcntl.ioctl(0, termios.TIOCSTI, b' ')": "EACCES"}
    assert_outcomes(expected, Sandbox(network=True), pty=True)


@on_each_isolation_once
def test_calls_that_it_cannot_be_judged_by_are_missing():
    io_uring, clone3, mount_setattr, open_tree_attr, from_the_future = 425, 435, 442, 467, 470
    missing = (io_uring, clone3, mount_setattr, open_tree_attr, from_the_future)
    expected = {f"call({number}, 0, 0, 0, 0, 0)": "ENOSYS" for number in missing}
    expected["call(434, os.getpid(), 0)"] = "done"
    expected["import threading; threading.Thread().start()"] = "done"
    expected["os.waitpid(os.posix_spawn('/bin/true', ['true'], {}), 0)"] = "done"
    assert_outcomes(expected, Sandbox())


@needs("cc")
@pytest.mark.skipif(platform.machine() != "x86_64", reason="needs x86-64")
@on_hosts("strict", roots=AS_WE_ARE)
def test_a_foreign_system_call_abi_is_closed(work):
    source = """
        int main(void) {
            int fd = 359; /* socket, on i386 */
            __asm__ volatile("int $0x80" : "+a"(fd) : "b"(2), "c"(1), "d"(0));
            return fd < 0;
        }
    """
    subprocess.run(["cc", "-xc", "-", "-o", work / "i386"], input=source, text=True, check=True)
    assert_outcomes({"call(0x40000000 + 41, 2, 1, 0)": "ENOSYS"}, Sandbox())  # x32
    command = Command([work / "i386"], rlimits={4: 0})  # no core dump
    if run_sync(command, check=False).ok:  # This kernel has i386 calls.
        assert run_sync(command, sandbox=Sandbox(), check=False).returncode == -signal.SIGSYS


@on_each_isolation
def test_no_program_regains_privileges(host):
    result = run_sync(["cat", "/proc/self/status"], sandbox=Sandbox(), text=True)
    status = dict(line.split(":", 1) for line in result.stdout.splitlines())
    assert int(status["NoNewPrivs"]) == 1
    assert int(status["CapPrm"], 16) == (0x4FB if host.is_root else 0)
