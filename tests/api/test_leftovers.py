"""Work that aiochild had to stop is no success."""

import json
import pickle

import pytest

import aiochild
from aiochild import Command, LeftoversStopped, run, shell, spawn, supervise
from tests.support import eventually, on_each_backend, on_time, python

pytestmark = on_each_backend

LATE = shell("sleep 60 >&- 2>&- & echo done; until grep -q sleep /proc/$!/comm; do :; done")


@pytest.mark.parametrize(
    ("backend", "contain"), [("clone3", "auto"), ("vfork", "tree")], indirect=["backend"]
)
async def test_stopping_leftovers_after_the_default_linger_is_an_error(contain):
    with (
        on_time(1),
        pytest.raises(LeftoversStopped, match=r"sleep \(pid \d+\).*linger=None") as info,
    ):
        await run(LATE, contain=contain)
    result = pickle.loads(pickle.dumps(info.value)).result
    assert (result.returncode, result.stdout, result.ok) == (0, b"done\n", False)
    assert result.stopped_by is None and not json.loads(json.dumps(result.to_dict()))["ok"]


async def test_a_timeout_that_cuts_the_default_linger_short_loses_the_work_too():
    async with spawn(LATE, stdout=aiochild.PIPE) as child:
        await child.wait()
        result = await child.collect(timeout=0, check=False)
    with pytest.raises(LeftoversStopped):
        result.check()


async def test_a_linger_of_the_callers_accepts_it_even_the_default_figure():
    assert (await run(LATE, linger=0)).ok
    chosen = pickle.loads(pickle.dumps(Command(["a"], linger=1.0)))
    assert chosen != Command(["a"]) == Command(["a"], linger=Command(["a"]).linger)


async def test_a_stop_that_the_caller_asks_for_accepts_it():
    async with spawn(LATE, stdout=aiochild.PIPE) as child:
        await child.wait()
        await child.stop()
        assert (await child.collect()).ok


@pytest.mark.parametrize("backend", ["clone3"], indirect=True)
async def test_any_stages_leftovers_count_but_a_failure_comes_first():
    with pytest.raises(LeftoversStopped):
        await aiochild.pipeline(LATE, ["cat"])
    with pytest.raises(aiochild.ChildFailed) as info:
        await run(shell("sleep 60 & exit 3"))
    assert info.value.result.leftovers


WARM = """
    import os, signal, sys, time
    def say(words): os.write(1, words.encode() + b"\\n")
    signal.pthread_sigmask(signal.SIG_BLOCK, [signal.SIGTERM])
    reader, writer = os.pipe()
    if not os.fork():
        say("up")
        if sys.argv[1] == "finishes":
            os.read(reader, 1)
            say("told too" if signal.sigpending() else "finished")
        else:
            signal.sigwait([signal.SIGTERM]); say("told later")
        os._exit(0)
    signal.sigwait([signal.SIGTERM])
    if sys.argv[1] != "is left":
        os.write(writer, b"."); os.wait()
        say("told twice" if signal.sigpending() else "done")
"""


@pytest.mark.parametrize(
    ("worker", "grace", "expected"),
    [
        ("finishes", 60, ["finished", "done"]),
        ("is left", 60, ["told later"]),
        ("hangs", 2, ["told later", "done"]),
    ],
)
async def test_a_services_leader_is_told_first(worker, grace, expected):
    lines, exits = [], []
    options = {"on_stdout": lines.append, "on_exit": exits.append, "text": True, "grace": grace}
    with on_time():
        async with supervise(python(WARM, worker), **options):
            await eventually(lambda: lines)
    assert lines[1:] == expected and exits[0].ok and not exits[0].leftovers
