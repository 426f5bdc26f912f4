"""The timer that keeps the CPU awake for a brief child. A minute counts as brief here."""

import textwrap

import pytest

from aiochild import PIPE, run, run_sync, spawn
from aiochild._loops import ticker
from tests.support import eventually, in_host

TICKING = """
from aiochild._loops import ticker
from tests.support.leaks import descriptors
ticker.BRIEF, ticker._last_was_brief = 60, True
def timers(): return sum("timerfd" in link for link in descriptors().values())
"""


def while_ticking(code, *arguments):
    return in_host(TICKING + textwrap.dedent(code), *arguments)


@pytest.fixture
def timers(monkeypatch, nothing_leaks):
    monkeypatch.setattr(ticker, "BRIEF", 60)
    monkeypatch.setattr(ticker, "_last_was_brief", False)
    return lambda: sum("timerfd" in link for link in nothing_leaks.new_descriptors().values())


@pytest.mark.anyio
async def test_it_ticks_only_after_a_brief_child(timers):
    async def ticks_for_the_next():
        async with spawn(["cat"], stdin=PIPE):
            return timers()

    assert [await ticks_for_the_next() for _ in range(2)] == [0, 1]
    ticker.BRIEF = 0
    await run(["true"])
    ticker.BRIEF = 60
    assert await ticks_for_the_next() == 0


@pytest.mark.anyio
async def test_only_a_child_that_starts_alone_gets_one(timers):
    await run(["true"])
    async with spawn(["cat"], stdin=PIPE), spawn(["cat"], stdin=PIPE):
        assert timers() == 1
    assert timers() == 0


@pytest.mark.anyio
async def test_it_stops_for_a_child_that_takes_longer(timers):
    await run(["true"])
    ticker.BRIEF = 0.01
    async with spawn(["cat"], stdin=PIPE) as child:
        await eventually(lambda: not timers())
        assert child.returncode is None


def test_without_an_event_loop(timers):
    seen = []

    def look(chunk):
        seen.append(timers())
        raise EOFError

    for _ in range(2):
        with pytest.raises(EOFError):
            run_sync(["sh", "-c", "echo; exec sleep 60"], stdout=look)
    assert seen == [0, 1]


def test_it_costs_no_child_its_place(loop_name):
    code = """
        import resource
        async def most(ticks):
            ticker._last_was_brief, crowd = ticks, []
            try:
                while True:
                    crowd.append(await spawn(["sleep", "60"], die_with_parent=False))
                    assert len(crowd) > 1 or timers() == ticks
            except OSError:
                for child in crowd: await child.stop(); await child.aclose()
            return len(crowd)
        async def main():
            await run(["true"])
            resource.setrlimit(resource.RLIMIT_NOFILE, (40, 40))
            assert await most(True) == await most(False) > 5
        go(main)
    """
    while_ticking(code, loop_name)


def test_it_gives_way_before_a_tether_does():
    while_ticking("""
        import errno
        from aiochild._kernel import fds
        async def main():
            async with spawn(["cat"], stdin=PIPE):
                before = len(descriptors())
                with fds.lock: assert fds.make_room(OSError(errno.EMFILE, ""))
                assert (timers(), len(descriptors())) == (0, before - 1)
        go(main)
    """)


@pytest.mark.parametrize("call", ["timerfd_create", "timerfd_settime"])
def test_a_child_runs_where_timers_are_refused(call):
    shown = while_ticking(f"""
        from tests.support import seccomp
        seccomp.refuse({call!r})
        print(asyncio.run(run(["echo", "ran"])).stdout, timers())
    """)
    assert shown == "b'ran\\n' 0\n"


def test_it_keeps_no_dropped_loop_alive():
    while_ticking("""
        import gc, warnings
        warnings.simplefilter("ignore", ResourceWarning)
        loop = asyncio.new_event_loop()
        loop.child = loop.run_until_complete(spawn(["sleep", "60"]))
        assert timers() == 1
        del loop
        gc.collect()
        assert not children() and not timers()
    """)


def test_a_fork_of_the_host_gets_neither_it_nor_the_epoll_set():
    while_ticking("""
        async def main():
            before = descriptors().keys()
            async with spawn(["cat"], stdin=PIPE):
                assert timers() == 1
                if not (pid := os.fork()): os._exit(descriptors().keys() != before)
                assert os.waitpid(pid, 0)[1] == 0
        import warnings; warnings.simplefilter("ignore", DeprecationWarning)  # vfork's thread
        go(main)
    """)
