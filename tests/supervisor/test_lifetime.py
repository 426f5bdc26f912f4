"""The supervisor cannot be replaced or misled, serves the whole tree, and fails closed."""

import os
import signal

import pytest

from aiochild import PIPE, Sandbox, run_sync, spawn
from aiochild._kernel.native import KEEPER_PATH
from aiochild._kernel.sandbox import calls, supervision
from tests.sandbox.hosts import on_hosts
from tests.supervisor.support import assert_outcomes, inside, script
from tests.support import in_host, needs_root, on_one_loop

NUMBERS = calls.CPUS[os.uname().machine].numbers
_ALLOW_ALL = (
    "code = ctypes.create_string_buffer(struct.pack('HBBI', 6, 0, 0, 0x7FFF0000)); "
    "program = struct.pack('HP', 1, ctypes.addressof(code))"
)
_INSTALL = f"checked(libc.syscall({NUMBERS['seccomp']}, 1, {{}}, program))"

pytestmark = on_one_loop


def test_the_child_can_add_a_filter_but_no_listener_and_no_user_namespace():
    expected = {
        f"{_ALLOW_ALL}; {_INSTALL.format(0)}": 0,
        _INSTALL.format(8): "EBUSY",
        "checked(libc.unshare(0x10000000))": "EPERM",
        "[fd for fd in range(3, 1024) if libc.fcntl(fd, fcntl.F_GETFD) >= 0]": [],
    }
    assert_outcomes(expected, Sandbox())


def test_a_host_that_has_a_listener_already_can_have_no_supervisor():
    code = f"""
        import ctypes, struct
        from aiochild._kernel.sandbox import isolation
        libc, checked = ctypes.CDLL(None), abs
        libc.prctl(38, 1, 0, 0, 0)
        {_ALLOW_ALL}; {_INSTALL.format(8)}
        print(isolation.obstacle("supervisor"))
    """
    assert "has a seccomp supervisor already" in in_host(code)


def test_no_inner_ruleset_can_be_made_where_the_supervisor_would_pass_it_by(work):
    (work / "kept").touch()
    ask_version = "checked(libc.syscall(444, None, 0, 1)) > 0"
    assert_outcomes({ask_version: True}, Sandbox([work]))
    assert_outcomes({ask_version: "EPERM"}, Sandbox([work], read_only=[work / "kept"]))


@on_hosts("supervisor")
def test_orphans_and_threads_are_served(work):
    code = """
        keeper, (done, _) = os.getppid(), os.pipe()
        def change():
            print(outcome("os.chmod('.', 0o750)"), outcome("os.chmod('..', 0o750)"), flush=True)
        if os.fork() == 0:
            if os.fork() == 0:
                while os.getppid() != keeper: pass
                (thread := threading.Thread(target=change)).start(); thread.join()
            os._exit(0)
        os.close(_); os.read(done, 1)
    """
    assert inside(code, Sandbox([work]), cwd=work, timeout=30) == "None EACCES\n"


@needs_root
@on_hosts("supervisor", roots=[True])
def test_another_user_is_served_in_docker_beneath_a_folder_that_it_cannot_search(work):
    work.chmod(0o777)
    work.parent.chmod(0o700)
    (work / "secret").touch()
    lines = "cd /dev/fd/5; touch own && chmod 640 own && ! chmod 700 . && ! cat secret"
    sandbox = Sandbox([work], hide=[work / "secret"])
    folder = os.open(work, os.O_RDONLY)
    try:
        options = {"user": 65534, "pass_fds": {5: folder}, "sandbox": sandbox}
        run_sync(["sh", "-c", lines], **options)
    finally:
        os.close(folder)
    assert (work / "own").stat().st_mode & 0o777 == 0o640


@on_hosts("supervisor")
def test_a_process_that_cannot_be_read_gets_no_change_outside(work, outside):
    expected = {
        "libc.prctl(4, 0, 0, 0, 0); libc.chmod(b'../outside', 0o777)": -1,
        "open('own', 'w+').close(); os.unlink('own')": None,
    }
    assert_outcomes(expected, Sandbox([work]), cwd=work)


async def test_nothing_outside_changes_once_the_supervisor_is_killed(work, outside):
    code = """
        os.write(1, b"%d" % os.getppid())
        while outcome("os.chmod('../outside/file', 0o777)") == "EACCES": pass
    """
    options = {"cwd": work, "stdout": PIPE, "die_with_parent": False}
    with pytest.raises(Exception, match="keeper"):
        async with spawn(script(code), sandbox=Sandbox([work]), **options) as child:
            os.kill(int(await child.stdout.receive()), signal.SIGKILL)
            await child.wait()


def test_a_failure_of_the_supervisor_keeps_the_program_from_starting(work, monkeypatch):
    monkeypatch.setattr(supervision, "PROGRAM", KEEPER_PATH)
    with pytest.raises(OSError, match="cannot start the sandbox's supervisor"):
        run_sync(["touch", work / "ran"], sandbox=Sandbox([work]))
    assert not (work / "ran").exists()
