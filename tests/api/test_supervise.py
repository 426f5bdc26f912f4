"""`supervise`."""

import os

import anyio
import pytest

import aiochild
from aiochild import PIPE, RestartLimitExceeded, shell, supervise
from tests.support import eventually, on_each_loop, on_time

pytestmark = on_each_loop

SERVER = shell("echo up; exec sleep 60")
QUICK = {"backoff": (0.001, 0.001)}


async def says_up(child):
    return await child.stdout.receive_until(b"\n") == b"up"


async def test_a_killed_child_comes_back_and_leaving_stops_it():
    async with supervise(SERVER, ready=says_up, stdout=PIPE, **QUICK) as service:
        first = service.child
        first.kill()
        await eventually(lambda: service.restarts == 1)
        assert service.child is not first and service.child.returncode is None
    assert service.child.returncode == -15


async def test_ready_is_retried_until_true():
    answers = [False, ConnectionRefusedError(), True]

    async def ready(child):
        if isinstance(answer := answers.pop(0), Exception):
            raise answer
        return answer

    async with supervise(["sleep", "60"], ready=ready):
        assert answers == []


async def test_a_restart_by_hand_spends_no_budget():
    async with supervise(SERVER, ready=says_up, stdout=PIPE, max_restarts=0) as service:
        first = service.child
        await service.restart()
        assert (first.returncode, service.child.returncode, service.restarts) == (-15, None, 1)


@pytest.mark.parametrize("ready", [says_up, lambda child: anyio.sleep(60), lambda child: False])
async def test_a_death_before_it_is_ready_is_reported_with_its_status(ready):
    command = shell("echo no port >&2; exit 3")
    with (
        on_time(),
        pytest.raises(aiochild.ChildFailed, match=r"3 before it was ready.*\n.*no port"),
    ):
        async with supervise(command, ready=ready, stdout=PIPE, stderr=PIPE):
            pytest.fail("entered")


async def test_a_child_that_is_never_ready_is_stopped():
    with on_time(), pytest.raises(aiochild.ChildTimeout, match="not ready"):
        async with supervise(["sleep", "60"], ready=lambda c: anyio.sleep(60), ready_timeout=0.05):
            pytest.fail("entered")


async def test_a_bug_in_ready_propagates():
    with pytest.raises(ZeroDivisionError):
        async with supervise(["sleep", "60"], ready=lambda child: 1 / 0):
            pytest.fail("entered")


async def test_the_budget_runs_out_with_growing_delays(tmp_path):
    log = tmp_path / "log"
    options = {"max_restarts": 3, "backoff": (0.02, 1), "stdout": log}
    with on_time(0.02 + 0.04 + 0.08):
        async with supervise(shell("echo run; exit 2"), **options) as service:
            with pytest.raises(RestartLimitExceeded, match=r"3 restarts.*code 2") as info:
                await service.wait()
    assert (info.value.result.returncode, service.restarts) == (2, 3)
    assert log.read_text() == "run\n" * 4


async def test_a_spent_budget_is_raised_on_leaving_if_nobody_waited():
    with pytest.raises(RestartLimitExceeded):
        async with supervise(["false"], max_restarts=0) as service:
            await service.child.wait()
            await anyio.wait_all_tasks_blocked()


async def test_old_restarts_leave_the_budget():
    async with supervise(["false"], max_restarts=1, within=0.0005, **QUICK) as service:
        await eventually(lambda: service.restarts > 3)


async def test_a_clean_exit_is_restarted_only_if_always():
    async with supervise(["true"]) as service:
        assert (await service.wait(), service.restarts) == (0, 0)
    async with supervise(["true"], restart="always", max_restarts=2, **QUICK) as service:
        with pytest.raises(RestartLimitExceeded):
            await service.wait()
    assert service.restarts == 2


async def test_a_restart_that_cannot_start_counts_as_a_failure(tmp_path):
    (folder := tmp_path / "cwd").mkdir()
    async with supervise(["sleep", "60"], cwd=folder, max_restarts=2, **QUICK) as service:
        folder.rmdir()
        with pytest.raises(FileNotFoundError):
            await service.restart()
        with pytest.raises(RestartLimitExceeded) as info:
            await service.wait()
    assert isinstance(info.value.__cause__, FileNotFoundError)


@pytest.mark.parametrize(
    "options",
    [{"restart": "sometimes"}, {"backoff": (2, 1)}, {"max_restarts": -1}, {"ready": True}],
)
def test_bad_arguments_are_refused_at_once(options):
    with pytest.raises((TypeError, ValueError), match=next(iter(options))):
        supervise(["true"], **options)


async def test_ready_timeout_covers_a_start_that_hangs(tmp_path):
    os.mkfifo(tmp_path / "unread")
    with on_time(), pytest.raises(aiochild.ChildTimeout, match="not ready"):
        async with supervise(["true"], stdout=tmp_path / "unread", ready_timeout=0.05):
            pass


async def test_a_restart_does_not_wait_for_what_the_child_left_behind():
    async with supervise(shell("sleep 60 &"), linger=None) as service:
        await service.child.wait()
        await anyio.wait_all_tasks_blocked()
        with on_time():
            await service.restart()
        assert service.restarts == 1


async def test_whatever_ends_the_supervision_is_raised():
    class Fatal(BaseException):
        pass

    answers = [True]

    def ready(child):
        if not answers:
            raise Fatal
        return answers.pop()

    async with supervise(["sleep", "60"], ready=ready, backoff=(0, 0)) as service:
        service.child.kill()
        with pytest.raises(Fatal):
            await service.wait()
