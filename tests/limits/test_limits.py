"""Limits as an option, and `processes`. tests/manual/cgroups.py has the tests of cgroups."""

import errno
import os
import pickle
import typing

import anyio
import pytest

import aiochild
from aiochild import PIPE, Command, LimitExceeded, Limits, run, run_sync, shell, spawn
from tests.limits.support import (
    MIB,
    NOT_DUMPABLE,
    SLEEPERS,
    SPIN,
    UNPRIVILEGED,
    assert_left_alone,
    assert_stopped_by,
    cpu,
    limited,
)
from tests.support import SLOWDOWN, eventually, in_host, on_time, own_namespace, python
from tests.support.processes import is_alive, wait_until

# ---- Passing a limit


@pytest.mark.anyio
@pytest.mark.one_loop
async def test_a_limit_kills_the_tree_and_raises(backend):
    with on_time(), pytest.raises(LimitExceeded, match="limit of 4 processes") as caught:
        await run(shell(f"trap '' TERM; echo began; {SLEEPERS}"), limits=Limits(processes=4))
    result = caught.value.result
    assert_stopped_by("processes", result)
    assert (result.stdout, result.ok, result.timed_out) == (b"began\n", False, False)
    copy = pickle.loads(pickle.dumps(caught.value))
    assert (type(copy), str(copy), copy.result) == (LimitExceeded, str(caught.value), result)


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


def test_processes_that_follow_one_another_are_not_added_up():
    script = "i=0; while [ $i -lt 200 ]; do /bin/true; i=$((i + 1)); done"
    assert_left_alone(limited(shell(script), processes=2))


def test_exactly_as_many_processes_as_the_limit_are_allowed():
    script = shell("sleep 0.2 & sleep 0.2 & wait")
    assert_left_alone(limited(script, processes=3))
    assert_stopped_by("processes", limited(shell("sleep 60 & sleep 60 & wait"), processes=2))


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


# ---- Where /proc says less


@pytest.mark.skipif(os.geteuid() != 0, reason="needs root, to mount /proc with hidepid")
def test_what_hidepid_hides_is_still_counted_and_killed():
    hidden = NOT_DUMPABLE + "import os, time\n"
    polite = hidden + (
        "import signal; signal.signal(15, lambda *_: os._exit(os.write(1, b'polite')))\n"
        "open('/dev/stderr', 'w').write('ready')\nfor _ in range(6000): time.sleep(0.01)"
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
        ("disk", "1G", TypeError),
        ("disk", 0, ValueError),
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
    huge = {"memory": 2**63 - 1, "processes": 2**40, "cpu_time": 1e999, "disk": 2**63 - 1}
    assert_left_alone(limited(["sleep", "0.1"], **huge))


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


def test_limits_keep_their_released_order():
    assert Limits(1, 2, 3, "folder") == Limits(memory=1, processes=2, cpu_time=3, cgroup="folder")


def test_limits_that_were_pickled_before_disk_existed_load():
    stored = (
        b"ccopy_reg\n_reconstructor\np0\n(caiochild\nLimits\np1\nc__builtin__\nobject\np2\n"
        b"Ntp3\nRp4\n(dp5\nVmemory\np6\nI1024\nsVprocesses\np7\nI2\n"
        b"sVcpu_time\np8\nNsVcgroup\np9\nNsb."
    )
    assert pickle.loads(stored) == Limits(memory=1024, processes=2)


def test_the_options_annotations_can_be_evaluated():
    assert typing.get_type_hints(aiochild.RunOptions)["limits"] == Limits | None
