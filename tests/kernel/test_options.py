"""What a child starts with. Each option works alike with and without the keeper."""

import fcntl
import grp
import os
import pwd
import resource
import shutil
from functools import partial

import pytest

import aiochild
from tests.kernel.support import in_fork
from tests.support import needs_root, on_one_loop

pytestmark = on_one_loop


@pytest.fixture(params=["auto", "tree"])
def run(request):
    return partial(aiochild.run, contain=request.param, text=True)


@pytest.fixture
def tool(tmp_path):
    (tmp_path / "bin").mkdir()
    path = tmp_path / "bin" / "tool"
    path.write_text("#!/bin/sh\necho found\n")
    path.chmod(0o755)
    return path


async def test_a_relative_program_is_found_from_cwd(run, tmp_path, tool):
    assert (await run(["pwd"], cwd=tmp_path)).stdout == f"{tmp_path}\n"
    assert (await run(["bin/tool"], cwd=tmp_path)).stdout == "found\n"


async def test_the_childs_path_finds_the_program(run, tool, tmp_path):
    (tmp_path / "tool").write_text("not executable")
    search = f"/no/such:{'x' * 5000}:{tool}:{tmp_path}:{tool.parent}"
    assert (await run(["tool"], env={"PATH": search})).stdout == "found\n"
    assert (await run(["tool"], extra_env={"PATH": "/bin:"}, cwd=tool.parent)).stdout == "found\n"
    assert (await run(["env"], env={})).stdout == ""


async def test_extra_env_is_laid_over_the_environment(run, monkeypatch):
    env, extra = {"A": "1", "B": "2"}, {"A": None, b"B": b"3", "C": "=x"}
    assert (await run(["env"], env=env, extra_env=extra)).stdout == "B=3\nC==x\n"
    for value in ("first", "second"):
        monkeypatch.setenv("CHANGING", value)
        assert (await run(["printenv", "CHANGING"])).stdout == value + "\n"
    assert not (await run(["printenv", "CHANGING"], extra_env={"CHANGING": None}, check=False)).ok


@pytest.mark.parametrize(
    ("extra", "expected"),
    [
        ({"B": "2", b"C": ""}, "A=1 B=2 C="),
        ({"B": "2", "A": "3"}, "A=3 B=2"),
        ({"B": "2", b"B": "3"}, "A=1 B=3"),
        ({"B": "2", "ABSENT": None}, "A=1 B=2"),
    ],
)
async def test_the_child_gets_each_variable_once(run, extra, expected):
    result = await run(["env"], env={"A": "1"}, extra_env=extra)
    assert result.stdout.split() == expected.split()


async def test_executable_differs_from_the_name(run):
    result = await run(["alias", "-c", "echo $0"], executable=shutil.which("sh"))
    assert result.stdout == "alias\n"


@pytest.mark.usefixtures("backend")
async def test_only_the_named_descriptors_pass(run):
    with open(os.devnull) as file:
        number = fcntl.fcntl(file, fcntl.F_DUPFD, 77)  # inheritable
    try:
        for passed, expected in [((), []), ([number, 1], [number]), ({50: number}, [50])]:
            result = await run(aiochild.shell("ls /proc/$$/fd; true"), pass_fds=passed)
            assert sorted(map(int, result.stdout.split())) == [0, 1, 2, *expected]
        assert os.get_inheritable(number) and os.get_blocking(number)
    finally:
        os.close(number)


async def test_umask_nice_and_limits_are_set_in_the_child_only(run):
    before = os.nice(0), resource.getrlimit(resource.RLIMIT_NOFILE)
    limits = {resource.RLIMIT_NOFILE: (40, 50), resource.RLIMIT_CPU: 7}
    script = aiochild.shell("umask; nice; ulimit -Sn; ulimit -Hn; ulimit -t")
    result = await run(script, umask=0o027, nice=3, rlimits=limits)
    assert result.stdout.split() == ["0027", str(min(before[0] + 3, 19)), "40", "50", "7"]
    assert (os.nice(0), resource.getrlimit(resource.RLIMIT_NOFILE)) == before


@pytest.mark.skipif(not os.path.exists("/proc/self/autogroup"), reason="no autogroups")
@needs_root
async def test_nice_also_covers_a_new_sessions_autogroup(run):
    result = await run(["cat", "/proc/self/autogroup"], nice=5, pty=True)
    assert result.stdout.split()[-1] == str(min(os.nice(0) + 5, 19))


@pytest.mark.usefixtures("backend")
@needs_root
async def test_users_and_groups_by_name_or_id(run):
    nobody = pwd.getpwnam("nobody")
    ids = aiochild.shell("id -u; id -g; id -G", cwd="/")
    own = [str(nobody.pw_uid), str(nobody.pw_gid), str(nobody.pw_gid)]
    assert (await run(ids, user="nobody")).stdout.split() == own
    assert (await run(ids, user=nobody.pw_uid)).stdout.split() == own
    result = await run(ids, user=54321, group=7, extra_groups=[8, grp.getgrgid(1).gr_name])
    assert result.stdout.split() == ["54321", "7", "7", "1", "8"]


async def test_staying_oneself_needs_no_privilege(run):
    assert (
        await run(["id", "-u"], user=os.getuid(), group=os.getgid())
    ).stdout == f"{os.getuid()}\n"


@pytest.mark.usefixtures("backend")
@needs_root
def test_a_change_of_user_leaves_the_parent_alone_and_leaks_no_group():
    in_fork("""
        import ctypes
        def state():
            return os.getresuid(), os.getresgid(), os.getgroups(), ctypes.CDLL(None).prctl(3)
        os.setgroups([4001, 4002])
        before = state()
        async def main():
            for options in ({"user": "nobody"}, {"user": 54321, "group": 54321}):
                for contain in ("group", "tree"):
                    groups = (await run(["id", "-G"], contain=contain, **options)).stdout.split()
                    assert groups and not {b"0", b"4001", b"4002"} & set(groups), groups
        go(main)
        assert state() == before and before[3] == 1
    """)


@pytest.mark.usefixtures("backend")
def test_the_child_has_default_signals_whatever_the_parent_has():
    in_fork("""
        signal.signal(signal.SIGTERM, signal.SIG_IGN)
        signal.signal(signal.SIGRTMIN + 3, signal.SIG_IGN)
        signal.pthread_sigmask(signal.SIG_BLOCK, [signal.SIGTERM, signal.SIGUSR1])
        async def main():
            for contain in ("group", "tree"):
                result = await run(["grep", "^Sig[BI]", "/proc/self/status"], contain=contain)
                assert result.stdout.split()[1::2] == [b"0" * 16] * 2, result.stdout
        go(main)
        assert signal.pthread_sigmask(signal.SIG_BLOCK, []) == {signal.SIGTERM, signal.SIGUSR1}
    """)
