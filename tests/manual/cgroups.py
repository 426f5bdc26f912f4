"""`Limits(cgroup=...)`, as root and in a delegated folder, on Linux 6.1 under qemu.

    python -m tests.manual.old_kernel tests/manual/cgroups.py

These tests change the root cgroup, so they run only in that guest, which names it.
"""

import errno
import os
import signal
import subprocess
import uuid
from pathlib import Path

import anyio
import pytest

import aiochild
from aiochild import PIPE, Limits, Sandbox, run_sync, shell, spawn
from tests.support import SLOWDOWN, host_argv, in_host, own_namespace, python
from tests.support.processes import is_alive, stat, wait_until

ROOT = Path(os.environ.get("AIOCHILD_TEST_CGROUP", ""))
MIB = 2**20
HOG = "data = b'x' * (256 << 20); import time; time.sleep(600)"
SLEEPERS = "for i in 1 2 3 4 5 6 7 8; do sleep 600 & done; wait"
NOBODY = 65534

pytestmark = pytest.mark.skipif(not ROOT.is_absolute(), reason="only in the guest")


def below(folder):
    return [path for path in folder.iterdir() if path.is_dir()]


@pytest.fixture
def top():
    (ROOT / "cgroup.subtree_control").write_text("+memory +pids")
    (top := ROOT / uuid.uuid4().hex).mkdir()
    (top / "cgroup.subtree_control").write_text("+memory +pids")
    yield top
    for folder in [*below(top), top]:
        folder.rmdir()  # which fails if a cgroup was left in it


@pytest.fixture
def folder(top):
    (folder := top / "jobs").mkdir()
    return folder


def limited(command, folder, **limits):
    return run_sync(command, limits=Limits(**limits, cgroup=folder), timeout=300, check=False)


def test_the_child_is_born_in_a_new_cgroup(folder, backend):
    shown = limited(["cat", "/proc/self/cgroup"], folder).stdout.decode()
    assert shown.startswith(f"0::/{folder.relative_to(ROOT)}/aiochild-")
    assert below(folder) == []


@pytest.mark.parametrize("call", ["'clone3'", "'openat', where=(2, os.O_WRONLY | os.O_CLOEXEC)"])
def test_either_way_in_is_enough(folder, call):
    code = f"""
        from tests.support.seccomp import refuse
        aiochild.features()
        refuse({call})
        limits = aiochild.Limits(cgroup={str(folder)!r})
        print(aiochild.run_sync(["cat", "/proc/self/cgroup"], limits=limits).stdout)
    """
    assert "/jobs/aiochild-" in in_host(code)


def test_the_kernel_holds_memory_to_the_byte(folder):
    result = limited(shell('sleep 600 & "$@"; wait', *python(HOG)), folder, memory=48 * MIB)
    assert (result.stopped_by, result.returncode) == ("memory", -signal.SIGKILL)
    assert result.usage.peak_memory == pytest.approx(48 * MIB, abs=MIB / 2)


def test_memory_that_nobody_maps_counts(folder):
    code = "import os\nfd = os.memfd_create('')\nfor _ in range(256): os.write(fd, b'x' * 2**20)"
    assert limited(python(code), folder, memory=48 * MIB).stopped_by == "memory"


def test_the_page_cache_kills_nobody(folder):
    script = "find /usr/lib -type f -size +2M | head -n 12 | xargs cat >/dev/null"
    result = limited(shell(script), folder, memory=16 * MIB)
    assert result.ok and result.usage.peak_memory <= 16 * MIB


def test_processes_count_and_threads_do_not(folder):
    assert limited(shell(SLEEPERS), folder, processes=4).stopped_by == "processes"
    code = """
        import threading, time
        for _ in range(30): threading.Thread(target=time.sleep, args=[1]).start()
    """
    assert limited(python(code), folder, processes=1).ok


def test_the_kernel_walls_in_a_storm_while_the_keeper_is_stopped(folder):
    storm = """if True:
        import _thread, os, signal
        os.kill(keeper := os.getppid(), signal.SIGSTOP)
        try:  # Threads meet the same wall as processes, and are far quicker to emulate.
            for count in range(700): _thread.start_new_thread(signal.pause, ())
        except RuntimeError:
            print(count, flush=True)
        os.kill(keeper, signal.SIGCONT)
        signal.pause()
    """
    code = f"""
        limits = aiochild.Limits(processes=2, cgroup={str(folder)!r})
        result = aiochild.run_sync([sys.executable, "-Sc", {storm!r}], limits=limits, check=False)
        print(result.stopped_by, int(result.stdout))
    """
    assert in_host(code, prefix=own_namespace()) == f"processes {512 + 16 * 2 - 1}\n"


def test_an_ancestors_limit_on_processes_is_not_blamed_on_ours(folder):
    (folder / "pids.max").write_text("3")
    result = limited(shell(SLEEPERS, linger=0), folder, processes=50)
    assert (result.stopped_by, result.ok) == (None, False)
    assert b"fork" in result.stderr


def test_an_ancestors_limit_on_memory_is_not_blamed_on_ours(folder):
    (folder / "memory.max").write_text(str(32 * MIB))
    result = limited(python(HOG), folder, memory=512 * MIB)
    assert (result.stopped_by, result.returncode) == (None, -signal.SIGKILL)


@pytest.mark.parametrize(
    ("limit", "controllers"),
    [("cpu_time", []), ("disk", []), ("processes", ["pids"]), ("memory", ["memory"])],
)
def test_only_the_controllers_that_are_needed_are_turned_on(folder, limit, controllers):
    assert limited(["true"], folder, **{limit: 64 * MIB}).ok
    assert (folder / "cgroup.subtree_control").read_text().split() == controllers


def test_cpu_time_is_exact_whoever_ignores_sigchld(folder):
    code = """
        import os, signal, time
        signal.signal(signal.SIGCHLD, signal.SIG_IGN)
        total, (read, write) = 0, os.pipe()
        for _ in range(100):
            if not os.fork():
                os.write(write, b"%f" % time.process_time())
                os._exit(0)
            total += float(os.read(read, 99))
        print(total + time.process_time())
    """
    result = limited(python(code), folder)
    assert result.usage.user_time + result.usage.system_time >= float(result.stdout)
    assert limited(python("while True: pass"), folder, cpu_time=1).stopped_by == "cpu_time"


def test_a_sandboxed_child_cannot_leave(folder):
    script = shell('echo 0 >"$1"/cgroup.procs; cat /proc/self/cgroup', ROOT, sandbox=Sandbox())
    assert b"/jobs/aiochild-" in limited(script, folder).stdout


def test_none_is_left_after_a_failed_start(folder):
    with pytest.raises(FileNotFoundError):
        limited(["/missing"], folder, memory=64 * MIB)
    assert below(folder) == []


def test_none_is_left_when_the_host_is_killed(folder):
    code = f"""
        limits = aiochild.Limits(memory=64 << 20, cgroup={str(folder)!r})
        script = shell("setsid sleep 600 & echo $!; wait")
        aiochild.run_sync(script, limits=limits, stdout=aiochild.INHERIT)
    """
    with subprocess.Popen(host_argv(code), stdout=subprocess.PIPE) as host:
        daemon = int(host.stdout.readline())
        assert len(below(folder)) == 1
        host.kill()
    assert wait_until(lambda: not below(folder), 20 * SLOWDOWN)
    assert not is_alive(daemon)


def test_none_is_left_when_the_keeper_is_killed(folder):
    async def main():
        script = shell("setsid sh -c 'echo $$; exec sleep 600' & wait")
        async with spawn(script, stdout=PIPE, limits=Limits(cgroup=folder)) as child:
            daemon = int(await child.stdout.receive())
            keeper = int(stat(child.pid)[1])
            guard = int(stat(keeper)[1])
            assert int(stat(guard)[1]) == os.getpid()
            os.kill(keeper, signal.SIGKILL)
            with pytest.raises(aiochild.ExitStatusLost):
                await child.collect()
        assert below(folder) == [] and not is_alive(daemon)

    anyio.run(main)


def as_nobody(code, home):
    """Runs `code` in a host that lives in the cgroup `home`, and is not root.

    It can still read everything, since the checkout may lie in root's own folder.
    """
    drop = ["setpriv", f"--reuid={NOBODY}", f"--regid={NOBODY}", "--clear-groups"]
    drop += ["--inh-caps=+dac_read_search", "--ambient-caps=+dac_read_search"]
    enter = ["sh", "-c", 'echo 0 >"$0"/cgroup.procs && exec "$@"', home]
    return in_host(code, prefix=[*enter, *drop])


def delegate(*folders):
    for folder in folders:
        for name in (".", "cgroup.procs", "cgroup.threads", "cgroup.subtree_control"):
            os.chown(folder / name, NOBODY, NOBODY)


def test_a_delegated_folder_serves_without_root(top, folder, backend):
    (home := top / "host").mkdir()
    delegate(top, folder)
    code = f"""
        limits = aiochild.Limits(48 << 20, 4, cgroup={str(folder)!r})
        for command in (["true"], [sys.executable, "-Sc", {HOG!r}], shell({SLEEPERS!r})):
            print(aiochild.run_sync(command, limits=limits, check=False).stopped_by)
    """
    assert as_nobody(code, home).split() == ["None", "memory", "processes"]


@pytest.mark.parametrize(
    ("is_delegated", "why"), [(False, "not delegated"), (True, "same delegated subtree")]
)
def test_a_folder_that_is_not_ours_says_so(folder, is_delegated, why):
    if is_delegated:
        delegate(folder)
    code = f"""
        try: aiochild.run_sync(["true"], limits=aiochild.Limits(cgroup={str(folder)!r}))
        except PermissionError as error: print(error)
    """
    shown = as_nobody(code, ROOT)
    assert "limits.cgroup" in shown and why in shown


def test_a_folder_that_holds_processes_says_so(folder):
    with subprocess.Popen(["cat"], stdin=subprocess.PIPE) as tenant:
        (folder / "cgroup.procs").write_text(str(tenant.pid))
        for limit in ({"memory": 64 * MIB}, {"processes": 4}):
            with pytest.raises(OSError, match="holds processes") as caught:
                limited(["true"], folder, **limit)
            assert caught.value.errno == errno.EBUSY
        assert limited(["true"], folder, cpu_time=60).usage.peak_memory > 0


def test_a_folder_without_a_controller_says_so(top, folder):
    (top / "cgroup.subtree_control").write_text("-memory")
    with pytest.raises(OSError, match="no memory controller"):
        limited(["true"], folder, memory=64 * MIB)
    assert limited(["true"], folder, processes=4).usage.peak_memory > 0


def test_a_full_folder_says_so(folder):
    (folder / "cgroup.max.descendants").write_text("0")
    with pytest.raises(OSError, match=r"cgroup\.max"):
        limited(["true"], folder)
