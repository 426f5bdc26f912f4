"""contain="tree", and what happens when the host or the keeper is killed."""

import os
import signal
import subprocess

import anyio
import pytest

import aiochild
from aiochild import PIPE, ChildTimeout, run, shell, spawn
from tests.kernel.support import assert_never_killed, in_fork
from tests.support import (
    eventually,
    host_argv,
    in_host,
    on_one_loop,
    on_time,
    own_namespace,
    python,
)
from tests.support.processes import children, children_of, stat, wait_until

pytestmark = on_one_loop

ESCAPES = "setsid sleep 60 & (setsid sh -c 'sleep 60 & sleep 60' &) ; echo ready; sleep 60"


@pytest.mark.usefixtures("backend")
async def test_a_timeout_reaches_through_setsid_and_double_forks(nothing_leaks):
    with on_time(), pytest.raises(ChildTimeout):
        await run(shell(ESCAPES), contain="tree", timeout=0.1, grace=0.5)
    assert not nothing_leaks.marked()


@pytest.mark.usefixtures("backend")
async def test_pid_and_pidfd_are_the_real_childs():
    async with spawn(shell("echo $$; exec sleep 60"), contain="tree", stdout=PIPE) as child:
        assert int(await child.stdout.receive()) == child.pid
        if child.pidfd is None:
            child.send_signal(signal.SIGUSR1)
        else:
            child.pidfd.send_signal(signal.SIGUSR1)
        assert await child.wait(30) == -signal.SIGUSR1


@pytest.mark.usefixtures("backend")
async def test_an_orphan_gets_the_polite_signal():
    code = """
        import os, signal, time
        if os.fork(): os._exit(6)
        os.setsid()
        signal.signal(signal.SIGTERM, lambda *_: (os.write(1, b"polite"), os._exit(0)))
        os.write(1, b"!")
        for _ in range(6000): time.sleep(0.01)  # One long sleep can miss an early signal.
    """
    async with spawn(python(code), contain="tree", stdout=PIPE, linger=None) as child:
        await child.stdout.receive_exactly(1)
        assert await child.wait() == await child.stop(grace=60) == 6
        assert await child.stdout.read() == b"polite"


async def test_a_name_cannot_hide_a_process(tmp_path):
    disguised = tmp_path / "x) S 1 (\n"
    disguised.symlink_to("/bin/sh")
    script = 'setsid "$1" -c "echo; while :; do sleep 1; done" &'
    async with spawn(shell(script, disguised), contain="tree", stdout=PIPE, grace=0) as child:
        await child.stdout.receive()
        await child.stop()
        assert await child.stdout.read() == b""


async def test_usage_is_exact_and_includes_orphans():
    ballast = bytearray(b"x") * (200 * 2**20)
    code = """
        import os, time
        if os.fork(): os._exit(0)
        data = b"x" * (50 * 2**20)
        while time.process_time() < 0.1: pass
    """
    usage = (await run(python(code), contain="tree", linger=None)).usage
    assert 50 * 2**20 < usage.max_rss < 80 * 2**20
    assert usage.user_time + usage.system_time >= 0.09
    assert (await run(["true"], contain="tree")).usage.max_rss < len(ballast) / 20
    assert (await run(["true"])).usage.max_rss is None


def test_a_peak_above_the_parents_is_known_without_the_keeper():
    in_host("""
        import resource
        size = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * 1024 + 80 * 2**20
        async def main():
            result = await run([sys.executable, "-S", "-c", f"b'x' * {size}"])
            assert size < result.usage.max_rss < size + 40 * 2**20
        go(main)
    """)


@pytest.mark.usefixtures("backend")
async def test_a_killed_keeper_is_an_error_not_a_hang():
    with on_time(), pytest.raises(aiochild.ExitStatusLost, match="keeper was killed") as info:
        await run(shell("echo hi; kill -KILL $PPID; exec sleep 60"), contain="tree", linger=0.05)
    assert (info.value.result.stdout, info.value.result.returncode) == (b"hi\n", None)


@pytest.mark.usefixtures("backend")
async def test_the_keeper_shrugs_off_other_signals():
    script = "read go; kill -TERM $PPID; kill -HUP $PPID; kill -STOP $PPID; exec sleep 60"
    async with spawn(shell(script), contain="tree", stdin=PIPE) as child:
        await child.stdin.send(b"\n")
        await eventually(lambda: stat(stat(child.pid)[1])[0] == "T")
        assert await child.stop() == -15


@pytest.mark.parametrize(
    ("contain", "script", "whole_group"),
    [
        ("group", "echo ready; exec sleep 60", True),
        ("process", "echo ready; exec sleep 60", False),
        ("tree", ESCAPES, False),
        ("tree", ESCAPES, True),
    ],
    ids=["group", "process", "tree", "tree and the host's whole group"],
)
def test_children_die_with_a_host_that_is_killed(contain, script, whole_group, nothing_leaks):
    code = f"""
        async def main(): await run(shell({script!r}), contain={contain!r}, stdout=None)
        go(main)
    """
    with subprocess.Popen(host_argv(code), stdout=subprocess.PIPE, process_group=0) as host:
        assert host.stdout.readline() == b"ready\n"
        os.kill(-host.pid if whole_group else host.pid, signal.SIGKILL)
    assert wait_until(lambda: not nothing_leaks.marked())


@pytest.mark.parametrize("contain", ["group", "tree"])
def test_an_untethered_child_outlives_a_killed_host(contain):
    code = f"""
        async def main():
            command = aiochild.Command(["sleep", "60"], contain={contain!r}, die_with_parent=False)
            child = await spawn(command, stdout=aiochild.DEVNULL)
            print(child.pid, flush=True)
            os.kill(os.getpid(), signal.SIGKILL)
        go(main)
    """
    pid = int(subprocess.run(host_argv(code), stdout=subprocess.PIPE).stdout)
    assert_never_killed(pid)


def test_it_needs_no_privilege():
    in_fork("""
        import shutil, tempfile
        import aiochild._kernel.plan as plan
        async def main():
            await run(["true"], contain="tree")
            with tempfile.TemporaryDirectory() as folder:
                if os.getuid() == 0:  # the checkout may be out of another user's reach
                    plan.KEEPER_PATH = shutil.copy(plan.KEEPER_PATH, folder)
                    os.chown(folder, 54323, 54323)
                    os.setresuid(54323, 54323, 54323)
                script = "exec 4>&1; echo $(setsid sh -c 'echo $$; exec sleep 60 >&4' &)"
                result = await run(["/bin/sh", "-c", script], contain="tree", linger=0, cwd="/")
                assert not is_alive(int(result.stdout))
                if os.getuid() == 54323: os.unlink(plan.KEEPER_PATH)
        go(main)
    """)


# Both end by themselves: at 150 processes, or after 30 s.
STORMS = {
    "spreading": """
        import os, signal, time
        signal.signal(signal.SIGTERM, signal.SIG_IGN); signal.signal(signal.SIGCHLD, signal.SIG_IGN)
        end = time.time() + 30
        os.write(1, b"!")
        for depth in range(4):
            if os.fork() == 0: os.setsid()
        while time.time() < end:
            if os.fork() == 0:
                os.setsid(); time.sleep(0.08); os._exit(0)
            time.sleep(0.01)
    """,
    "hopping": """
        import os, signal, time
        signal.signal(signal.SIGTERM, signal.SIG_IGN)
        end = time.time() + 30
        os.write(1, b"!"); os.fork(); os.fork()
        while time.time() < end:
            if os.fork(): os._exit(0)
            os.setsid()
    """,
}


@pytest.mark.parametrize("storm", STORMS)
def test_a_tree_that_keeps_forking_is_gone(storm):
    code = f"""
        from tests.support import on_time
        from tests.support.processes import pids
        aiochild._engine.lifecycle.TIME_TO_DIE = 20  # On a busy machine the keeper is starved.
        async def main():
            argv = {python(STORMS[storm])!r}
            async with spawn(argv, contain="tree", stdout=PIPE, linger=None) as child:
                await child.stdout.receive()
                await anyio.sleep(0.1)
                with on_time():
                    await child.stop(grace=0.05)
                assert pids() == [1]
        go(main)
    """
    in_host(code, prefix=own_namespace())


def test_without_proc_it_is_an_error():
    prefix = [word for word in own_namespace() if word != "--mount-proc"]
    code = """
        async def main():
            assert not aiochild.features().tree
            try: await run(["true"], contain="tree")
            except OSError as error: print(error)
        go(main)
    """
    assert "contain='tree' needs /proc" in in_host(code, prefix=prefix)


@pytest.mark.usefixtures("backend")
@pytest.mark.parametrize("has_started", [True, False])
async def test_the_stop_is_polite_from_the_exec_on_however_late_the_keeper(tmp_path, has_started):
    os.mkfifo(gate := tmp_path / "gate")
    script = "trap ': >stopped; exit' TERM; : >ready; while :; do sleep 0.01; done"
    command = shell(script, cwd=tmp_path, contain="tree", grace=60)
    with on_time():
        async with anyio.create_task_group() as group:
            group.start_soon(lambda: run(command, stdin=gate))
            await eventually(children)
            [guard] = children()
            await eventually(lambda: children_of(guard))
            [keeper] = children_of(guard)
            await eventually(lambda: children_of(keeper))
            os.kill(keeper, signal.SIGSTOP)  # before it can report the exec
            await eventually(lambda: stat(keeper)[0] == "T")
            if has_started:
                gate.write_bytes(b"")
                await eventually((tmp_path / "ready").exists)
            group.cancel_scope.cancel()
    assert (tmp_path / "stopped").exists() == has_started
