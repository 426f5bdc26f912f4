"""What a tether cannot reach dies with the host too, and no single kill frees a kept tree."""

import os
import signal
import subprocess
from contextlib import contextmanager

import pytest

import aiochild
from aiochild import PIPE, shell, spawn
from tests.kernel.support import in_fork
from tests.support import eventually, host_argv, needs_root, on_one_loop
from tests.support.processes import children, children_of, is_alive, stat, wait_until

pytestmark = on_one_loop

SAY = "sh -c 'echo $$; exec sleep 60'"
# So that a test need not wait a second for it.
PROMPT_WATCHDOG = "import aiochild._kernel.spawn as spawning; spawning._WATCHED_AFTER = 0.01"


@contextmanager
def host(code, **options):
    """Another interpreter, which is killed at the end of the block."""
    with subprocess.Popen(host_argv(code), stdout=subprocess.PIPE, **options) as process:
        try:
            yield process
        finally:
            process.kill()


@pytest.mark.parametrize("end", ["os.kill(os.getpid(), 9)", "os.execvp('sleep', ['sleep', '60'])"])
def test_a_process_in_another_group_dies_with_the_host(end):
    code = f"""
        {PROMPT_WATCHDOG}
        async def main():
            child = await spawn(shell("timeout 60 {SAY}; :"), stdout=PIPE)
            os.write(1, await child.stdout.receive())
            while len(children()) < 2: await anyio.sleep(0.005)
            {end}
        go(main)
    """
    with host(code) as process:
        escaper = int(process.stdout.readline())
        assert wait_until(lambda: not is_alive(escaper))


@pytest.mark.usefixtures("backend")
def test_the_watchdog_ends_with_the_last_child_and_spares_daemons():
    in_fork(f"""
        {PROMPT_WATCHDOG}
        from tests.support import eventually
        from tests.support.leaks import descriptors
        async def main():
            before = descriptors()
            for _ in range(2):
                script = shell("(setsid {SAY} <&- 2>&- &); exec cat")
                async with spawn(script, stdin=PIPE, stdout=PIPE, linger=0) as child:
                    daemon = int(await child.stdout.receive())
                    await eventually(lambda: len(children()) == 2)
                assert (children(), descriptors()) == ([], before) and is_alive(daemon)
                os.kill(daemon, signal.SIGKILL)
        go(main)
    """)


def test_a_watchdog_that_has_only_just_started_knows_its_wards():
    code = f"""
        {PROMPT_WATCHDOG}
        launch, (r, w) = spawning._watchdog._launch, os.pipe()
        def launch_and_die(plan): launch(plan); os.read(r, 1); os.kill(os.getpid(), 9)
        spawning._watchdog._launch = launch_and_die
        script = shell("timeout 60 sh -c 'echo $$; echo >&2; exec sleep 60'; :")
        aiochild.run_sync(script, stdout=None, stderr=w)
    """
    with host(code) as process:
        escaper = int(process.stdout.readline())
        assert process.wait() == -signal.SIGKILL
    assert wait_until(lambda: not is_alive(escaper))


def test_a_killed_watchdog_is_replaced(nothing_leaks):
    code = f"""
        {PROMPT_WATCHDOG}
        from tests.support import eventually
        async def main():
            first = await spawn(shell("timeout 60 {SAY}; :"), stdout=PIPE)
            await first.stdout.receive()
            await eventually(lambda: len(children()) == 2)
            [watchdog] = set(children()) - {{first.pid}}
            os.kill(watchdog, signal.SIGKILL)
            await eventually(lambda: not is_alive(watchdog))
            second = await spawn(["sleep", "60"])
            await eventually(lambda: set(children()) - {{first.pid, second.pid, watchdog}})
            os.kill(os.getpid(), signal.SIGKILL)
        go(main)
    """
    with host(code) as process:
        assert process.wait() == -signal.SIGKILL
    assert wait_until(lambda: not nothing_leaks.marked())


def test_300_runs_fit_in_1024_descriptors_and_all_die_with_the_host(nothing_leaks):
    code = """
        import resource
        resource.setrlimit(resource.RLIMIT_NOFILE, (1024, 1024))
        async def main():
            ready = []
            script = shell("sleep 60 & echo; wait")
            calls = [asyncio.create_task(run(script, on_stdout=ready.append)) for _ in range(300)]
            while len(ready) < 300:
                await asyncio.sleep(0.01)
                assert not any(call.done() for call in calls)
            print(flush=True)
            await asyncio.sleep(60)
        import aiochild._kernel.spawn as spawning; spawning._WATCHED_AFTER = 60  # not by age
        go(main)
    """
    with host(code) as process:
        assert process.stdout.readline() == b"\n"
        assert len(nothing_leaks.marked()) == 601
    assert wait_until(lambda: not nothing_leaks.marked())


# The host becomes root of a new user namespace, as in rootless Docker, once the test has mapped
# its ids. It keeps the right to read the checkout, as that namespace's user 1000.
ROOTLESS = """
        import ctypes
        aiochild.run_sync(["true"])
        print(ctypes.CDLL(None).unshare(0x10000000), flush=True)
        sys.stdin.readline()
        os.setresgid(0, 0, 0); os.setresuid(0, 0, 0)
        options = dict(user=7, group=7, cwd="/")
"""


@contextmanager
def rootless_host(code):
    with host(ROOTLESS + code, stdin=subprocess.PIPE) as process:
        if process.stdout.readline() != b"0\n":
            pytest.skip("cannot make a user namespace here")
        for name in ("uid_map", "gid_map"):
            with open(f"/proc/{process.pid}/{name}", "w") as file:
                file.write("0 54400 100\n1000 0 1\n")
        process.stdin.close()
        yield process


@needs_root
@pytest.mark.parametrize("contain", ["auto", "tree"])
def test_another_users_process_dies_with_a_host_that_is_root_in_a_namespace(contain):
    code = f"""
        aiochild.run_sync(shell("{SAY} & wait"), stdout=None, contain={contain!r}, **options)
    """
    with rootless_host(code) as process:
        grandchild = int(process.stdout.readline())
        assert wait_until(lambda: len(children_of(process.pid)) == 1 + (contain == "auto"))
    assert wait_until(lambda: not is_alive(grandchild))


@needs_root
def test_such_a_host_stops_another_users_leftovers_on_an_old_kernel():
    code = """
        from tests.support import seccomp
        seccomp.like_linux_6_1()
        result = aiochild.run_sync(shell("sleep 60 >&- 2>&- & echo $!"), linger=0, **options)
        print(is_alive(int(result.stdout)), len(result.leftovers), flush=True)
    """
    with rootless_host(code) as process:
        assert process.stdout.readline() == b"False 1\n"


TREE = f"setsid {SAY} & wait"


@pytest.mark.usefixtures("backend")
@pytest.mark.parametrize("victim", ["keeper", "guard"])
async def test_the_tree_dies_with_either_of_its_holders(victim):
    with pytest.raises(aiochild.ExitStatusLost, match="keeper was killed"):
        async with spawn(shell(TREE), contain="tree", stdout=PIPE) as child:
            escaper = int(await child.stdout.receive())
            keeper, [guard] = int(stat(child.pid)[1]), children()
            os.kill(keeper if victim == "keeper" else guard, signal.SIGKILL)
            await child.wait()
    assert not is_alive(escaper)
    await eventually(lambda: not is_alive(keeper))


@pytest.mark.parametrize("victims", ["its children", "the keeper", "their groups"])
def test_a_stopped_host_whose_helpers_are_killed_before_it(victims):
    """Ray kills a worker's direct children, and then the worker."""
    code = f"aiochild.run_sync(shell({TREE!r}), contain='tree', stdout=None)"
    with host(code) as process:
        escaper = int(process.stdout.readline())
        [guard] = children_of(process.pid)
        [keeper] = children_of(guard)
        os.kill(process.pid, signal.SIGSTOP)
        assert wait_until(lambda: (os.getpgid(guard), os.getpgid(keeper)) == (guard, keeper))
        target = {"its children": guard, "the keeper": keeper, "their groups": -guard}[victims]
        os.kill(target, signal.SIGKILL)
    assert wait_until(lambda: not any(map(is_alive, (escaper, keeper, guard))))
