"""Limits on the whole tree, as the keeper samples them. tests/manual/cgroups.py has cgroups."""

import errno
import os
import pickle
import shutil
import signal
import subprocess
import typing

import anyio
import pytest

import aiochild
from aiochild import PIPE, Command, LimitExceeded, Limits, run, run_sync, shell, spawn
from tests.support import SLOWDOWN, eventually, in_host, on_time, own_namespace, python
from tests.support.processes import is_alive, wait_until

MIB = 2**20
# Every hog is bounded, and then waits, so that a limit that fails shows as a timeout.
HOG = "data = b'x' * (96 << 20); import time; time.sleep(60)"
SLEEPERS = "for i in 1 2 3 4 5 6 7 8; do sleep 60 & done; wait"
SPIN = """
import os, signal, time
def spin(seconds):
    while time.process_time() < seconds: pass
def in_turn(count, seconds):
    for _ in range(count):
        if not os.fork():
            spin(seconds)
            os._exit(0)
        try: os.wait()
        except ChildProcessError: pass
"""
NOT_DUMPABLE = "import ctypes; ctypes.CDLL(None).prctl(4, 0, 0, 0, 0)\n"
# Root reads every process's files. Without its capabilities it is like any other user.
UNPRIVILEGED = ["setpriv", "--bounding-set=-all", "--inh-caps=-all"] if os.geteuid() == 0 else []


def limited(command, **limits):
    return run_sync(command, limits=Limits(**limits), timeout=40, check=False)


def cpu(usage):
    return usage.user_time + usage.system_time


def assert_stopped_by(limit, result):
    assert (result.stopped_by, result.returncode) == (limit, -signal.SIGKILL), result.stderr


def assert_left_alone(result):
    assert (result.stopped_by, result.returncode) == (None, 0), result.stderr


# ---- Passing a limit


@pytest.mark.anyio
async def test_a_limit_kills_the_tree_and_raises(backend):
    with on_time(), pytest.raises(LimitExceeded, match="limit of 4 processes") as caught:
        await run(shell(f"trap '' TERM; echo began; {SLEEPERS}"), limits=Limits(processes=4))
    result = caught.value.result
    assert_stopped_by("processes", result)
    assert (result.stdout, result.ok, result.timed_out) == (b"began\n", False, False)
    copy = pickle.loads(pickle.dumps(caught.value))
    assert (type(copy), str(copy), copy.result) == (LimitExceeded, str(caught.value), result)


def test_memory_is_summed_over_the_tree():
    code = "import os, time; os.fork(); os.fork(); data = b'x' * (24 << 20); time.sleep(60)"
    result = limited(python(code), memory=64 * MIB)
    assert_stopped_by("memory", result)
    assert result.usage.peak_memory > 64 * MIB > result.usage.max_rss
    with pytest.raises(LimitExceeded, match="limit of 64 MiB"):
        result.check()


def test_writing_to_pages_shared_since_a_fork_counts():
    code = """
        import os, time
        data = bytearray(b'x') * (40 << 20)
        os.fork()
        time.sleep(0.1)
        for at in range(0, len(data), 4096): data[at] = 1
        time.sleep(60)
    """
    assert_stopped_by("memory", limited(python(code), memory=64 * MIB))


@pytest.mark.parametrize(
    "escape",
    [
        "import os\nif os.fork(): os._exit(0)\nos.setsid()\nif os.fork(): os._exit(0)\n" + HOG,
        f"import subprocess, sys, threading\nargv = [sys.executable, '-Sc', {HOG!r}]\n"
        "threading.Thread(target=subprocess.run, args=[argv]).start()",
        f"import ctypes, threading\ndef hog(): threading.Event().wait(0.1); {HOG}\n"
        "threading.Thread(target=hog).start(); ctypes.CDLL(None).pthread_exit(0)",
    ],
    ids=["daemon", "child of a thread", "first thread gone"],
)
def test_memory_cannot_be_hidden(escape):
    command = Command(python(escape), linger=None)
    result = limited(command, memory=64 * MIB)
    assert (result.stopped_by, result.ok) == ("memory", False)


def test_a_process_that_is_not_dumpable_is_counted():
    code = f"""
        limits = aiochild.Limits(memory=64 << 20)
        argv = [sys.executable, "-Sc", {NOT_DUMPABLE + HOG!r}]
        print(aiochild.run_sync(argv, limits=limits, timeout=40, check=False).stopped_by)
    """
    assert in_host(code, prefix=UNPRIVILEGED) == "memory\n"


@pytest.mark.parametrize("disposition", ["SIG_DFL", "SIG_IGN"])
def test_the_time_of_children_that_have_ended_counts(disposition):
    code = SPIN + f"signal.signal(signal.SIGCHLD, signal.{disposition}); in_turn(40, 0.05)"
    result = limited(python(code), cpu_time=0.25)
    assert_stopped_by("cpu_time", result)
    assert 0.25 < cpu(result.usage) < 1.5
    with pytest.raises(LimitExceeded, match=r"limit of 0\.25 s"):
        result.check()


def test_usage_has_the_children_of_a_parent_that_ignores_sigchld():
    code = SPIN + "signal.signal(signal.SIGCHLD, signal.SIG_IGN); in_turn(2, 0.2)"
    assert cpu(limited(python(code)).usage) > 0.25


def test_a_perf_counter_finds_even_those_that_live_between_two_samples():
    probe = """
        import ctypes, platform, struct
        wanted = struct.pack("IIQ24xQ16x", 1, 64, 1, 3 << 5)
        call = 241 if platform.machine() == "aarch64" else 298
        raise SystemExit(ctypes.CDLL(None).syscall(call, wanted, 0, -1, -1, 0) < 0)
    """
    if subprocess.run(python(probe)).returncode:
        pytest.skip("perf_event_open is refused here")
    code = SPIN + "signal.signal(signal.SIGCHLD, signal.SIG_IGN); in_turn(100, 0.002)"
    assert cpu(limited(python(code), cpu_time=30).usage) >= 0.2


def test_a_fork_storm_is_stopped():
    code = """
        storm = "f() { if [ $1 -gt 0 ]; then f $(($1 - 1)) & f $(($1 - 1)) & fi; sleep 60; }; f 7"
        result = aiochild.run_sync(shell(storm), limits=aiochild.Limits(processes=16), check=False)
        print(result.stopped_by, [name for name in os.listdir("/proc") if name.isdigit()])
    """
    with on_time():
        assert in_host(code, prefix=own_namespace()) == "processes ['1']\n"


@pytest.mark.anyio
async def test_limits_hold_while_the_loop_is_blocked():
    script = f"read go; {SLEEPERS}"
    async with spawn(shell(script), stdin=PIPE, limits=Limits(processes=4)) as child:
        assert child.contain == "tree"
        await child.stdin.send(b"\n")
        assert wait_until(lambda: not is_alive(child.pid))
        with pytest.raises(LimitExceeded):
            await child.collect()


def test_limits_outlast_a_host_that_lets_its_child_run_on(tmp_path):
    os.mkfifo(gate := tmp_path / "gate")
    code = f"""
        async def main():
            script = shell('read go <"$1"; {SLEEPERS}', {str(gate)!r})
            quiet = dict(stdout=aiochild.DEVNULL, stderr=aiochild.DEVNULL)
            limits = aiochild.Limits(processes=4)
            child = await spawn(script, limits=limits, die_with_parent=False, **quiet)
            print(child.pid, flush=True)
            os._exit(0)
        go(main)
    """
    pid = int(in_host(code))
    assert is_alive(pid)
    gate.write_text("\n")
    assert wait_until(lambda: not is_alive(pid))


# ---- No false kills


def test_shared_pages_count_once():
    code = """
        import os, time
        data = b'x' * (100 << 20)
        for number in range(8):
            if not os.fork():
                time.sleep(0.2 + number / 200)
                os._exit(0)
        for _ in range(8): os.wait()
    """
    result = limited(python(code), memory=140 * MIB)
    assert_left_alone(result)
    assert 100 * MIB < result.usage.peak_memory < 140 * MIB


def test_a_shared_mapping_counts_once_while_workers_fault_it_in():
    code = """
        import mmap, os
        data = mmap.mmap(-1, 100 << 20)
        for at in range(0, len(data), 4096): data[at] = 1
        for _ in range(12):
            for _ in range(4):
                if not os.fork():
                    data[::65536]
                    os._exit(0)
            for _ in range(4): os.wait()
    """
    assert_left_alone(limited(python(code), memory=125 * MIB))


@pytest.mark.skipif(os.geteuid() != 0, reason="needs root")
def test_another_users_shared_pages_count_once_without_the_right_to_trace():
    script = "x=$(head -c 8000000 /dev/zero | tr '\\0' x); "
    script += "for i in $(seq 12); do (sleep 0.3; :) & done; wait"
    code = f"""
        command = shell({script!r}, user=65534, group=65534, cwd="/")
        print(aiochild.run_sync(command, limits=aiochild.Limits(64 << 20), check=False).stopped_by)
    """
    like_docker = ["setpriv", "--bounding-set=-sys_ptrace,-sys_admin,-perfmon"]
    assert in_host(code, prefix=like_docker) == "None\n"


@pytest.mark.parametrize("kcmp", ["allowed", "refused"])
def test_a_child_that_borrows_its_parents_memory_until_its_exec_is_free(tmp_path, kcmp):
    os.mkfifo(gate := tmp_path / "gate")
    child = f"""if True:
        import os, subprocess
        subprocess.Popen(["sh", "-c", "sleep 0.3; : >{gate}"])
        data = b'x' * (48 << 20)
        stall = (os.POSIX_SPAWN_OPEN, 0, {str(gate)!r}, os.O_RDONLY, 0)
        os.posix_spawn("/bin/true", ["true"], {{}}, file_actions=[stall])
    """
    code = f"""
        from tests.support.seccomp import refuse
        if {kcmp == "refused"}: refuse("kcmp", 1)
        aiochild.run_sync([sys.executable, "-Sc", {child!r}], limits=aiochild.Limits(80 << 20))
    """
    in_host(code)


def test_threads_zombies_and_address_space_are_free():
    code = """
        import mmap, os, threading, time
        reserved = mmap.mmap(-1, 64 << 30, flags=mmap.MAP_PRIVATE, prot=0)
        for _ in range(5):
            if not (pid := os.fork()): os._exit(0)
            os.waitid(os.P_PID, pid, os.WEXITED | os.WNOWAIT)
        for _ in range(20): threading.Thread(target=time.sleep, args=[0.1]).start()
    """
    assert_left_alone(limited(python(code), memory=48 * MIB, processes=2))


def test_processes_that_follow_one_another_are_not_added_up():
    script = "i=0; while [ $i -lt 200 ]; do /bin/true; i=$((i + 1)); done"
    assert_left_alone(limited(shell(script), processes=2))


def test_exactly_as_many_processes_as_the_limit_are_allowed():
    script = shell("sleep 0.2 & sleep 0.2 & wait")
    assert_left_alone(limited(script, processes=3))
    assert_stopped_by("processes", limited(shell("sleep 60 & sleep 60 & wait"), processes=2))


def test_no_time_is_counted_twice():
    code = SPIN + "in_turn(8, 0.025); print(sum(os.times()[:4]))"
    result = limited(python(code), cpu_time=30)
    assert cpu(result.usage) == pytest.approx(float(result.stdout), rel=0.15, abs=0.06)


@pytest.mark.skipif(not shutil.which("node"), reason="needs node")
def test_node_runs_in_a_small_part_of_what_it_reserves():
    script = "new WebAssembly.Memory({initial: 1}); setTimeout(() => {}, 50)"
    assert_left_alone(limited(["node", "-e", script], memory=128 * MIB, processes=1))


def test_a_timeout_stays_a_timeout():
    with pytest.raises(aiochild.ChildTimeout) as caught:
        run_sync(["sleep", "60"], limits=Limits(64 * MIB, 4, 30), timeout=0.05)
    assert caught.value.result.stopped_by == "timeout"


# ---- Usage


def test_peak_memory_comes_only_with_limits():
    brief = python("len(b'x' * (32 << 20))")
    assert 32 * MIB < limited(brief).usage.peak_memory < 64 * MIB
    assert limited(["true"]).usage.peak_memory > 0
    assert run_sync(["true"], contain="tree").usage.peak_memory is None
    assert run_sync(["true"]).usage.peak_memory is None


@pytest.mark.parametrize(
    "options",
    [{"contain": "process"}, {"contain": "group"}, {"contain": "tree"}, {"limits": Limits()}],
    ids=str,
)
def test_a_live_child_tells_its_usage(options):
    code = SPIN + (
        "if not os.fork():\n"
        f"    data = b'x' * (32 << 20); spin({0.15 * SLOWDOWN}); print(flush=True); os.read(0, 1)\n"
        "else: os.wait()"
    )

    async def main():
        async with spawn(python(code), stdin=PIPE, stdout=PIPE, **options) as child:
            await child.stdout.receive()
            usage = child.usage()
            is_contained = child.contain != "process"
            assert (cpu(usage) > 0.12 * SLOWDOWN) == (usage.max_rss > 32 * MIB) == is_contained
            if "limits" in options:
                assert usage.peak_memory > 32 * MIB
            else:
                assert usage.peak_memory is None
            result = await child.collect()
        assert child.usage() == result.usage

    anyio.run(main)


def test_a_live_childs_usage_keeps_a_peak_that_has_passed():
    code = """
        import os, time
        for _ in range(3):
            if not os.fork():
                data = b'x' * (16 << 20)
                os.read(0, 1)
                os._exit(0)
        for _ in range(3): os.wait()
        print(flush=True)
        time.sleep(60)
    """

    async def main():
        async with spawn(python(code), stdin=PIPE, stdout=PIPE, limits=Limits()) as child:
            await eventually(lambda: child.usage().peak_memory > 48 * MIB)
            await child.stdin.aclose()
            await child.stdout.receive()
            assert child.usage().peak_memory > 48 * MIB
            child.kill()

    anyio.run(main)


# ---- Wherever a command goes

CROWD = shell(SLEEPERS, limits=Limits(processes=4))


@pytest.mark.anyio
async def test_a_pipeline_blames_the_stage_that_passed_its_limit():
    with pytest.raises(LimitExceeded) as caught:
        await aiochild.pipeline(CROWD, ["cat"])
    assert [stage.stopped_by for stage in caught.value.result.stages] == ["processes", None]


@pytest.mark.anyio
async def test_each_of_many_jobs_has_the_limits_to_itself():
    commands = [shell("sleep 0.05; :"), shell(SLEEPERS), shell("sleep 0.05; :")]
    async with aiochild.run_many(
        commands, limit=3, ordered=True, limits=Limits(processes=2)
    ) as jobs:
        errors = [type(job.error) async for job in jobs]
    assert errors == [type(None), LimitExceeded, type(None)]


@pytest.mark.anyio
async def test_a_supervisor_restarts_a_child_that_passed_its_limit():
    with pytest.raises(aiochild.RestartLimitExceeded) as caught:
        async with aiochild.supervise(CROWD, max_restarts=1, backoff=(0.001, 0.001)) as service:
            await service.wait()
    assert (service.restarts, caught.value.result.stopped_by) == (1, "processes")


def test_a_fork_server_refuses_limits_by_name_but_tells_the_usage():
    code = SPIN + "spin(0.1); os.write(1, b'spun'); os.read(0, 1)"

    async def main():
        async with aiochild.ForkServer() as server:
            for contain in ("process", "group"):
                options = {"stdin": PIPE, "stdout": PIPE, "contain": contain}
                async with server.spawn(exec, code, {}, **options) as child:
                    await child.stdout.receive()
                    assert cpu(child.usage()) > 0.07
            with pytest.raises((TypeError, ValueError), match="limits"):
                await server.call(int, limits=Limits())

    anyio.run(main)


# ---- Where /proc says less


@pytest.mark.skipif(os.geteuid() != 0, reason="needs root, to mount /proc with hidepid")
def test_what_hidepid_hides_is_still_counted_and_killed():
    hidden = NOT_DUMPABLE + "import os, time\n"
    polite = hidden + (
        "import signal; signal.signal(15, lambda *_: os._exit(os.write(1, b'polite')))\n"
        "open('/dev/stderr', 'w').write('ready'); time.sleep(60)"
    )
    spinner = hidden + SPIN + "spin(30)"
    crowd = "import os\nif all(os.fork() for _ in range(4)): os.wait()\n"
    crowd += hidden + "time.sleep(60)"
    code = f"""
        def stop(code, **limits):
            argv, limits = [sys.executable, "-Sc", code], aiochild.Limits(**limits)
            print(aiochild.run_sync(argv, limits=limits, check=False).stopped_by)
        stop({spinner!r}, cpu_time=0.2 * {SLOWDOWN})
        stop({crowd!r}, processes=4)

        async def main():
            for script in ('exec "$@"', '"$@"; :'):
                command = shell(script, sys.executable, "-Sc", {polite!r}, contain="tree", grace=60)
                async with spawn(command, stdout=PIPE, stderr=PIPE) as child:
                    await child.stderr.receive()
                    assert os.path.exists(f"/proc/{{child.pid}}") == script.endswith(":")
                    print(await child.stop(), await child.stdout.read())
        go(main)
    """
    remount = 'mount -o remount,hidepid=2,gid=65534 /proc && exec "$@"'
    prefix = [*own_namespace(), "sh", "-c", remount, "sh", *UNPRIVILEGED]
    with on_time():
        shown = in_host(code, prefix=prefix).splitlines()
    assert shown == ["cpu_time", "processes", "6 b'polite'", "-15 b'polite'"]


# ---- Bad input


@pytest.mark.parametrize(
    ("name", "value", "error"),
    [
        ("memory", "1G", TypeError),
        ("memory", 1.5, TypeError),
        ("memory", 0, ValueError),
        ("memory", 2**70, ValueError),
        ("processes", True, TypeError),
        ("processes", -1, ValueError),
        ("cpu_time", "1", TypeError),
        ("cpu_time", 0, ValueError),
        ("cpu_time", float("nan"), ValueError),
        ("cgroup", 3, TypeError),
        ("cgroup", "a\0b", ValueError),
    ],
)
def test_a_bad_limit_is_named(name, value, error):
    with pytest.raises(error, match=f"limits.{name}"):
        Limits(**{name: value})


def test_limits_must_be_limits_and_need_the_tree():
    with pytest.raises(TypeError, match="limits must be"):
        Command(["true"], limits={"memory": 1})
    for contain in ("process", "group"):
        with pytest.raises(ValueError, match=f"limits.*{contain}"):
            run_sync(["true"], limits=Limits(), contain=contain)


def test_huge_limits_are_no_limits():
    assert_left_alone(limited(["sleep", "0.03"], memory=2**62, processes=2**40, cpu_time=1e999))


def test_a_folder_that_is_no_cgroup_is_refused(tmp_path):
    for folder, number in ((tmp_path, errno.EINVAL), (tmp_path / "missing", errno.ENOENT)):
        with pytest.raises(OSError, match=r"limits\.cgroup") as caught:
            limited(["touch", tmp_path / "ran"], cgroup=folder)
        assert (caught.value.errno, caught.value.filename) == (number, str(folder))
    assert os.listdir(tmp_path) == []


def test_limits_are_a_value():
    command = Command(["true"], limits=Limits(memory=MIB))
    data = pickle.dumps(command)
    assert pickle.loads(data) == command and b"_model" not in data
    assert hash(pickle.loads(data)) == hash(command) != hash(command.replace(limits=None))
    with pytest.raises(AttributeError):
        command.limits.memory = 1


def test_the_options_annotations_can_be_evaluated():
    assert typing.get_type_hints(aiochild.RunOptions)["limits"] == Limits | None
