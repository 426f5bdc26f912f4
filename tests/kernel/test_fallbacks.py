"""Fallbacks and clear errors, reached through real seccomp filters."""

import errno
import os

import pytest

import aiochild
from tests.kernel.support import in_fork
from tests.support import in_host

EXERCISE = """
        import fcntl
        async def main():
            stray = fcntl.fcntl(0, fcntl.F_DUPFD, 77)
            for contain in ("group", "tree"):
                script = shell("cat; ls /proc/$$/fd; exit 3")
                result = await run(script, input="a", contain=contain, check=False)
                assert (result.returncode, result.stdout) == (3, b"a0\\n1\\n2\\n"), result
                script = shell("sleep 60 & echo $!")
                result = await run(script, linger=0.01, grace=0.5, contain=contain)
                assert result.truncated and not is_alive(int(result.stdout))
                late, missing = aiochild.ChildTimeout, FileNotFoundError
                for argv, kind in ((["sleep", "60"], late), (["/no"], missing)):
                    try: await run(argv, timeout=0.05 if kind is late else 60, contain=contain)
                    except kind: pass
                    else: raise AssertionError(kind)
            script = "exec 4>&1; echo $(setsid sh -c 'echo $$; exec sleep 60 >&4' &)"
            assert not is_alive(int((await run(shell(script), contain="tree", linger=0)).stdout))
            assert not children()
            print(aiochild.features().backend)
        go(main)
"""


@pytest.fixture(autouse=True)
def unforced(monkeypatch):
    monkeypatch.delenv("AIOCHILD_BACKEND", raising=False)
    if aiochild.features().backend != "clone3":
        pytest.skip("this machine is itself a sandbox")


@pytest.mark.parametrize(
    ("sandbox", "backend", "is_first"),
    [
        ("like_docker", "clone", True),
        ("like_docker", "clone", False),
        ("without_pidfds", "vfork", True),
        ("without_pidfds", "vfork", False),
        ("like_linux_6_1", "clone3", True),
    ],
)
def test_the_same_results_in_a_sandbox(sandbox, backend, is_first):
    code = f"""
        from tests.support import seccomp
        if not {is_first}: asyncio.run(run(['true']))
        seccomp.{sandbox}()
        aiochild.reserve_descriptors()
    """
    assert (in_host if is_first else in_fork)(code + EXERCISE) == backend + "\n"


def test_a_kernel_that_rejects_clone_pidfd():
    code = """
        from tests.support import seccomp
        seccomp.refuse("clone3")
        seccomp.refuse("clone", 22, where=(0, 0x5100))
    """
    assert in_host(code + EXERCISE) == "vfork\n"


def test_a_forced_backend_is_never_silently_replaced():
    shown = in_host("""
        from tests.support import seccomp
        seccomp.like_docker()
        os.environ["AIOCHILD_BACKEND"] = "clone3"
        try: asyncio.run(run(["true"]))
        except OSError as error: print(error)
    """)
    assert "AIOCHILD_BACKEND asks for clone3" in shown


def test_a_shortage_is_an_error_and_not_a_reason_to_fall_back():
    shown = in_fork(f"""
        from tests.support import seccomp
        asyncio.run(run(["true"]))
        seccomp.refuse("clone3", {errno.ENOMEM})
        try: asyncio.run(run(["true"]))
        except OSError as error: print(error, aiochild.features().backend)
    """)
    assert "not enough memory" in shown and shown.endswith(" clone3\n")


TREE, VFORK = {"contain": "tree"}, {"backend": "vfork"}
AS_ROOT = {"user": 54321, "group": 54321}


# `words` is None where the spawn has to succeed regardless.
@pytest.mark.parametrize(
    ("call", "where", "options", "words"),
    [
        ("pipe2", None, {}, "cannot create the process"),
        ("fcntl", (1, 4), {}, "cannot create the process"),
        ("mprotect", (2, 0), {"env": {"BIG": "x" * 100_000}}, "not enough memory"),
        ("rt_sigprocmask", (0, 2), {}, "Operation not permitted"),
        ("clone3", None, {}, None),
        ("pidfd_open", None, TREE, None),
        ("pidfd_send_signal", None, {}, None),
        ("waitid", (0, 3), {}, None),
        ("waitid", None, {"probe_first": False}, "refuses waitid"),
        ("eventfd2", None, VFORK, "cannot create the process"),
        ("epoll_ctl", (1, 1), {}, "Operation not permitted"),
        ("close_range", None, {}, None),
        ("close_range", (2, 2), {"lanes": True}, "cannot hand over"),
        ("sendmsg", None, {"lanes": True}, None),
        ("getsockopt", None, {"lanes": True}, None),
        ("recvmsg", None, {"lanes": True}, "cannot hand over"),
        ("prctl", (0, 1), {}, None),
        ("dup3", None, {}, "cannot set up descriptor"),
        ("openat", (3, 0o666), {}, "cannot open the file for stdin"),
        ("setpgid", None, TREE, "process group"),
        ("setsid", None, {}, "session"),
        ("ioctl", (1, 0x540E), {"pty": True}, "controlling terminal"),
        ("chdir", None, {"cwd": "/"}, "working directory"),
        ("getpriority", (0, 0), {"nice": 1}, "nice"),
        ("setpriority", None, {"nice": 1}, "nice"),
        ("prlimit64", (1, 0), {"rlimits": {0: 9}}, "RLIMIT_CPU"),
        ("setgroups", None, AS_ROOT, "groups"),
        ("setresgid", None, {"group": os.getgid()}, "change to the group"),
        ("setresuid", None, {"user": os.getuid(), "group": os.getgid()}, "change to the user"),
        ("rt_sigaction", (0, 10), {}, "signals"),
        ("execve", None, {}, "cannot execute the program"),
        ("execve", None, TREE, "cannot execute the keeper"),
        ("socketpair", None, TREE, "cannot create the process"),
        ("fcntl", (1, 8), {}, None),  # F_SETOWN, for the tether
        ("prctl", (0, 36), TREE, "needs a subreaper"),
        ("signalfd4", None, TREE, "cannot set up the keeper"),
        ("clone", (0, 0x111), TREE, "cannot create the process"),
    ],
    ids=lambda value: value if isinstance(value, str) and value.isidentifier() else "",
)
def test_each_system_call_can_fail(call, where, options, words):
    shown = (in_host if "probe_first" in options else in_fork)(
        f"""
        from tests.support import seccomp
        options = {options!r}
        os.environ["AIOCHILD_BACKEND"] = options.pop("backend", "")
        async def main():
            if options.pop("probe_first", True): await run(["true"], pty=True)
            if options.pop("lanes", False): aiochild.reserve_descriptors()
            before = set(os.listdir("/proc/self/fd"))
            seccomp.refuse({call!r}, 1, where={where!r})
            try: print((await run(["echo", "ran"], timeout=60, **options)).stdout.decode().strip())
            except OSError as error: print(error)
            assert len(os.listdir("/proc/self/fd")) <= len(before)
            assert {call!r} == "waitid" or not children()
            sys.stdout.flush(); os._exit(0)
        go(main)
        """
    )
    assert shown == "ran\n" if words is None else words in shown, shown
