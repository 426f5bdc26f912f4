"""A sandbox with other options, wherever a command goes, and where it cannot be had."""

import asyncio
import errno
import os
import socket
import sys
import tempfile
from pathlib import Path

import pytest

import aiochild
from aiochild import Command, Sandbox, run, run_sync, shell
from aiochild._kernel.sandbox import isolation
from tests.sandbox.hosts import (
    ISOLATIONS,
    enter_docker,
    in_fork,
    on_each_isolation_once,
    on_hosts,
)
from tests.sandbox.support import REFUSALS, assert_works
from tests.support import ROOT, needs_root, seccomp
from tests.support.processes import is_alive, wait_until

pytestmark = pytest.mark.skipif(not aiochild.features().sandbox, reason="no sandbox here")

CHANGE = "echo x >outside/file || echo refused"


@pytest.mark.anyio
async def test_it_holds_on_every_loop_and_backend(backend, work, outside):
    script = "echo in >inside; echo out >../outside/file; cat ../outside/file"
    result = await run(shell(script), cwd=work, sandbox=Sandbox(write=[work]))
    assert (result.stdout, (work / "inside").read_text()) == (b"precious", "in\n")


@needs_root
@on_hosts(*ISOLATIONS, roots=(True,))
def test_it_holds_for_another_user(work):
    work.chmod(0o777)
    (work / "open").mkdir()
    (work / "open").chmod(0o777)
    script = 'id -u; mkdir open/new "$TMPDIR"/new && ! mkdir new; ls /proc/self/fd/'
    sandbox = Sandbox([work / "open"], read=["/proc"])
    result = run_sync(shell(script), cwd=work, user=65534, group=65534, sandbox=sandbox)
    assert result.stdout.split() == [b"65534", b"0", b"1", b"2", b"3"]
    assert (os.listdir(work), os.listdir(work / "open")) == (["open"], ["new"])


@needs_root
@on_hosts(*ISOLATIONS, roots=(True,))
def test_root_keeps_its_rights_over_other_users_files(work):
    (work / "theirs").write_text("theirs")
    os.chown(work / "theirs", 1234, 1234)
    (work / "theirs").chmod(0o600)
    script = shell("cat theirs && echo x >theirs && stat -c ' %u' theirs")
    assert run_sync(script, cwd=work, sandbox=Sandbox([work])).stdout == b"theirs 1234\n"


@on_each_isolation_once
def test_a_sandbox_contains_the_tree_and_gives_pids_as_the_host_sees_them():
    script = shell("setsid sleep 60 >/dev/null 2>&1 & echo $$ $!")
    result = run_sync(script, sandbox=Sandbox(), linger=0)
    leader, daemon = map(int, result.stdout.split())
    assert (result.pid, [pid for pid, _ in result.leftovers]) == (leader, [daemon])
    assert not is_alive(daemon)


@on_each_isolation_once
@pytest.mark.parametrize("contain", ["process", "group", "tree"])
def test_it_holds_with_an_explicit_contain(outside, contain):
    script = shell(f'{CHANGE}; mkdir "$TMPDIR"/new && echo "$TMPDIR"', cwd=outside.parent)
    refused, temporary = run_sync(script, sandbox=Sandbox(), contain=contain).stdout.split()
    assert refused == b"refused" and wait_until(lambda: not os.path.exists(temporary))


@on_each_isolation_once
def test_it_holds_under_tight_rlimits_a_umask_and_nice(outside):
    script = shell(f"{CHANGE}; nice", cwd=outside.parent, rlimits={7: 12}, umask=0o777, nice=1)
    assert run_sync(script, sandbox=Sandbox()).stdout.split() == [
        b"refused",
        b"%d" % min(19, os.nice(0) + 1),
    ]


@on_each_isolation_once
def test_it_holds_in_pipelines_and_batches(outside):
    options = {"cwd": outside.parent, "sandbox": Sandbox()}

    async def main():
        piped = await aiochild.pipeline(shell(CHANGE), shell(f"cat; {CHANGE}"), **options)
        assert piped.stdout == b"refused\n" * 2
        async with aiochild.run_many([shell(CHANGE)] * 3, **options) as jobs:
            assert [job.result.stdout async for job in jobs] == [b"refused\n"] * 3

    asyncio.run(main())


@on_hosts(*ISOLATIONS, roots=(False,))
def test_a_sandbox_within_a_sandbox_starts_and_holds(work):
    (work / "inner").mkdir()
    code = f"""if True:
        import os, sys
        sys.path.insert(0, {str(ROOT)!r})
        os.environ.pop("AIOCHILD_ISOLATION", None)
        import aiochild
        script = aiochild.shell('mkdir inner/new "$TMPDIR"/new && ! mkdir new')
        aiochild.run_sync(script, sandbox=aiochild.Sandbox(["inner"]))
    """
    run_sync([sys.executable, "-c", code], cwd=work, sandbox=Sandbox([work]))
    assert (os.listdir(work), os.listdir(work / "inner")) == (["inner"], ["new"])


@on_hosts(*ISOLATIONS, roots=(False,))
def test_it_holds_for_one_call_to_a_fork_server(work, outside):
    async def main():
        async with aiochild.ForkServer() as server:
            confined = {"sandbox": Sandbox(write=[work])}
            assert await server.call(Path.write_text, work / "own", "own", **confined) == 3
            for function, *arguments in (
                (Path.write_text, outside / "file", ""),
                (Path.chmod, outside / "file", 0o777),
                (os.chown, "/proc/self/exe", -1, -1),  # With no exec, it is on the host's mount.
                (socket.socket, socket.AF_PACKET, socket.SOCK_RAW),
            ):
                with pytest.raises(OSError) as raised:
                    await server.call(function, *arguments, **confined)
                assert errno.errorcode[raised.value.errno] in REFUSALS
            temporary = await server.call(tempfile.mkdtemp, **confined)
            assert not os.path.exists(temporary)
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


# ---- Which isolation


def test_docker_gets_no_namespaces_and_the_reason_is_given():
    def check():
        enter_docker()
        isolation.forget()
        assert aiochild.features().isolation != "namespaces"
        assert "Docker" in isolation.obstacles()["namespaces"]
        os.environ["AIOCHILD_ISOLATION"] = "namespaces"
        with pytest.raises(OSError, match="AIOCHILD_ISOLATION asks for namespaces, but"):
            run_sync(["true"], sandbox=Sandbox())

    in_fork(check)


@on_hosts("namespaces")
def test_namespaces_that_can_be_made_and_not_used_are_passed_over():
    """So it is on Ubuntu 24.04."""
    del os.environ["AIOCHILD_ISOLATION"]
    seccomp.refuse("mount", errno.EPERM)
    with pytest.raises(PermissionError, match="sandbox's namespaces"):
        run_sync(["true"], sandbox=Sandbox())  # It was probed before the filter came.
    assert run_sync(["true"], sandbox=Sandbox()).ok
    assert "Ubuntu" in isolation.obstacles()["namespaces"]


@on_hosts("namespaces", roots=(), abis=(2,))
def test_sockets_work_in_a_container_that_has_namespaces_and_no_pidfd_getfd():
    """Docker with CAP_SYS_ADMIN is one."""
    del os.environ["AIOCHILD_ISOLATION"]
    seccomp.refuse("pidfd_getfd", errno.EPERM)
    isolation.forget()
    serve = "s = socket.socket(); s.bind(('127.0.0.1', 0)); s.listen()"
    assert_works([serve, "socket.socket().connect(s.getsockname())"], Sandbox())
    assert "pidfd_getfd" in isolation.obstacles()["namespaces"]


def test_an_isolation_can_be_forced(monkeypatch):
    monkeypatch.setenv("AIOCHILD_ISOLATION", "strict")
    assert aiochild.features().isolation == "strict"
    assert list(isolation.obstacles()) == ["namespaces", "supervisor"]
    monkeypatch.setenv("AIOCHILD_ISOLATION", "docker")
    with pytest.raises(ValueError, match="AIOCHILD_ISOLATION must be"):
        run_sync(["true"], sandbox=Sandbox())


# ---- Failing closed


@pytest.mark.parametrize(
    ("refusal", "missing", "is_foreseen"),
    [
        (("landlock_create_ruleset", errno.ENOSYS, None), "Landlock", True),
        (("landlock_create_ruleset", errno.EOPNOTSUPP, None), "lsm=", True),
        (("prctl", errno.EINVAL, (0, 22)), "seccomp", True),
        (("landlock_add_rule", errno.EPERM, None), "cannot allow", False),
        (("landlock_restrict_self", errno.EPERM, None), "Landlock", False),
        (("prctl", errno.EPERM, (0, 38)), "privileges", False),
    ],
)
def test_it_fails_closed(work, refusal, missing, is_foreseen):
    def check():
        call, error, where = refusal
        seccomp.refuse(call, error, where=where)
        if is_foreseen:
            assert (aiochild.features().sandbox, aiochild.features().isolation) == (False, None)
        with pytest.raises(OSError, match="sandbox") as raised:
            run_sync(["mkdir", "ran"], cwd=work, sandbox=Sandbox([work]))
        assert missing in str(raised.value)

    in_fork(check)
    assert os.listdir(work) == []


@pytest.mark.parametrize("field", ["write", "read", "read_only", "private"])
def test_a_missing_path_is_named_before_anything_starts(tmp_path, field):
    def check():
        events = []
        sys.addaudithook(lambda event, _: event == "aiochild.spawn" and events.append(event))
        last = Command(["true"], sandbox=Sandbox(**{field: [tmp_path / "missing"]}))
        with pytest.raises(FileNotFoundError, match=rf"sandbox\.{field}\b.*{tmp_path}/missing"):
            asyncio.run(aiochild.pipeline(["true"], last))
        assert events == []

    in_fork(check)
