"""Seeded property tests."""

import contextlib
import os
import signal

import anyio
import pytest
from hypothesis import given
from hypothesis import strategies as st

from aiochild import DEVNULL, PIPE, run, shell, spawn
from tests.support import on_each_loop
from tests.support.leaks import descriptors
from tests.support.processes import children

pytestmark = on_each_loop
one_loop = pytest.mark.parametrize("loop_name", ["asyncio"], indirect=True)

words = st.binary(max_size=40).map(lambda word: word.replace(b"\0", b""))
names = words.map(lambda word: word.replace(b"=", b"")).filter(bool)
containments = st.sampled_from(["process", "group", "tree"])


@one_loop
@given(st.lists(words), st.dictionaries(names, words), containments, st.booleans())
async def test_any_argv_and_environment_arrive_unchanged(argv, env, contain, as_text):
    given_argv = list(map(os.fsdecode, argv)) if as_text else argv
    printed = await run(["printf", r"%s\0", "first", *given_argv], contain=contain)
    assert printed.stdout.split(b"\0")[1:-1] == argv
    env.pop(b"PATH", None)
    shown = await run(["cat", "/proc/self/environ"], env=env, contain=contain)
    assert shown.stdout == b"".join(b"%b=%b\0" % pair for pair in env.items())


@one_loop
@given(
    st.dictionaries(st.integers(3, 45), st.integers(0, 5), min_size=1),
    st.permutations(range(6)),
    containments,
)
async def test_any_mapping_of_descriptors_is_honoured(tmp_path, others, order, contain):
    with contextlib.ExitStack() as stack:
        sources = []
        for number in range(6):
            sources.append(os.open(tmp_path / str(number), os.O_CREAT))
            stack.callback(os.close, sources[-1])
        wanted = {**dict(zip(sources, order, strict=True)), **others}  # swaps and cycles, and more
        mapping = {target: sources[which] for target, which in wanted.items()}
        async with spawn(
            ["cat"], stdin=PIPE, stdout=PIPE, pass_fds=mapping, contain=contain
        ) as child:
            await child.stdin.send(b"!")
            await child.stdout.receive()
            folder = f"/proc/{child.pid}/fd"
            found = {int(n): os.readlink(f"{folder}/{n}") for n in os.listdir(folder) if int(n) > 2}
    assert found == {target: str(tmp_path / str(which)) for target, which in wanted.items()}


async def signal_it(child):
    child.send_signal(signal.SIGUSR1)


async def pause_it(child):
    child.send_signal(signal.SIGSTOP)


ACTIONS = {
    "signal": signal_it,
    "pause": pause_it,
    "wait": lambda child: child.wait(),
    "stop": lambda child: child.stop(),
    "collect": lambda child: child.collect(check=False),
    "close": lambda child: child.aclose(),
    "read": lambda child: child.stdout.read(),
}
steps = st.tuples(st.sampled_from(list(ACTIONS)), st.sampled_from([0, 0.001, 0.005]), st.booleans())
scripts = st.sampled_from(["exit 7", "cat; exit 7", "sleep 60 & exit 7", "trap '' TERM; yes"])


@given(scripts, containments.filter(lambda kind: kind != "process"), st.lists(steps, max_size=6))
async def test_any_order_of_signal_wait_cancel_and_close_leaves_nothing(script, contain, plan):
    async def act(name, patience):
        with anyio.move_on_after(patience):
            try:
                await ACTIONS[name](child)
            except (anyio.ClosedResourceError, anyio.BusyResourceError):
                pass
            except RuntimeError as error:
                assert "is closed" in str(error) or "already reading" in str(error)

    before = descriptors()
    options = {"contain": contain, "grace": 0.01, "linger": 0.003, "stdin": PIPE, "stdout": PIPE}
    with anyio.CancelScope() as scope:
        async with spawn(shell(script), stderr=DEVNULL, **options) as child:
            async with anyio.create_task_group() as group:
                for name, patience, alongside in plan:
                    if alongside:
                        group.start_soon(act, name, patience)
                    else:
                        await act(name, patience)
            scope.cancel()
    assert child.returncode in (7, 141, -9, -10, -13, -15)
    assert (children(), descriptors()) == ([], before)
