"""The limit on CPU time."""

import subprocess
from pathlib import Path

import anyio
import pytest

from aiochild import PIPE, LimitExceeded, Limits, spawn
from tests.limits.support import SPIN, assert_stopped_by, cpu, limited
from tests.support import SLOWDOWN, python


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
    is_filtered = "Seccomp:\t0" not in Path("/proc/self/status").read_text()
    if is_filtered or subprocess.run(python(probe)).returncode:
        pytest.skip("the keeper has no perf counter here")
    code = SPIN + "signal.signal(signal.SIGCHLD, signal.SIG_IGN); in_turn(100, 0.002)"
    assert cpu(limited(python(code), cpu_time=30).usage) >= 0.2


def test_no_time_is_counted_twice():
    code = SPIN + "in_turn(8, 0.025); print(sum(os.times()[:4]))"
    result = limited(python(code), cpu_time=30)
    assert cpu(result.usage) == pytest.approx(float(result.stdout), rel=0.15, abs=0.06)


def test_a_program_that_passes_its_time_and_ends_at_once_is_no_success():
    result = limited(["true"], cpu_time=1e-5)
    assert (result.stopped_by, result.ok) == ("cpu_time", False)
    with pytest.raises(LimitExceeded):
        result.check()


def test_the_verdict_agrees_with_the_usage_on_either_side_of_the_limit():
    typical = cpu(limited(["true"]).usage)
    for step in range(1, 41):
        result = limited(["true"], cpu_time=(limit := typical * step / 20))
        assert (result.stopped_by == "cpu_time") == (round(cpu(result.usage), 6) > limit)


def test_a_limit_that_is_passed_while_the_tree_is_being_stopped_is_named():
    code = SPIN + "signal.signal(15, lambda *_: spin(30)); print(flush=True)\n"
    code += "for _ in range(6000): time.sleep(0.01)"  # One long sleep can miss an early signal.

    async def main():
        limits = Limits(cpu_time=0.2 * SLOWDOWN)
        async with spawn(python(code), stdout=PIPE, limits=limits, grace=60) as child:
            await child.stdout.receive()
            await child.stop()
            return await child.collect(check=False)

    assert_stopped_by("cpu_time", anyio.run(main))
