"""`install`, `uninstall` and `new_event_loop`: what they reach, and what they leave alone."""

import asyncio
from asyncio import create_subprocess_exec

import anyio
import pytest

import aiochild
from tests.support import in_host


async def exit_with(code, **options):
    process = await create_subprocess_exec("sh", "-c", f"exit {code}", **options)
    return await process.wait()


def loop_classes():
    uvloop = pytest.importorskip("uvloop")
    kinds = {*asyncio.SelectorEventLoop.__mro__, *uvloop.Loop.__mro__}
    return {kind: dict(vars(kind)) for kind in kinds}


@pytest.mark.anyio
async def test_it_covers_a_running_loop_and_an_imported_function(spawns):
    assert await exit_with(1) == 1 and not spawns
    aiochild.install()
    try:
        assert await exit_with(2) == 2 and len(spawns) == 1
    finally:
        aiochild.uninstall()
    assert await exit_with(3) == 3 and len(spawns) == 1


def test_one_uninstall_restores_everything():
    before = loop_classes()
    aiochild.uninstall()
    aiochild.install()
    once = loop_classes()
    aiochild.install()
    twice = loop_classes()
    aiochild.uninstall()
    assert loop_classes() == before != once == twice


def test_an_earlier_patch_comes_back(monkeypatch):
    monkeypatch.setattr(asyncio.SelectorEventLoop, "subprocess_exec", theirs := object())
    aiochild.install()
    aiochild.uninstall()
    assert asyncio.SelectorEventLoop.subprocess_exec is theirs


@pytest.mark.asyncio
async def test_a_child_is_not_disturbed_by_uninstall(installed):
    process = await create_subprocess_exec("cat", stdin=-1, stdout=-1)
    aiochild.uninstall()
    assert await process.communicate(b"still here") == (b"still here", None)


@pytest.mark.parametrize(
    ("steps", "spawned"),
    [
        ("import uvloop; aiochild.install()", 1),
        ("aiochild.install(); assert 'uvloop' not in sys.modules; import uvloop", 1),
        ("aiochild.install(); import uvloop; aiochild.uninstall()", 0),
        ("aiochild.install(); aiochild.uninstall(); import uvloop", 0),
    ],
)
def test_uvloop_may_be_imported_before_or_after(steps, spawned):
    pytest.importorskip("uvloop")
    code = f"""
        {steps}
        events = []
        sys.addaudithook(lambda event, args: events.append(event))
        async def main():
            assert await (await asyncio.create_subprocess_shell("exit 4")).wait() == 4
        uvloop.run(main())
        print(events.count("aiochild.spawn"))
    """
    assert int(in_host(code)) == spawned


def test_loop_classes_defined_later_work(installed, spawns):
    class Tagged:
        def __init_subclass__(cls, tag):
            cls.tag = tag

    class Custom(asyncio.SelectorEventLoop, Tagged, tag="kept"):
        pass

    with asyncio.Runner(loop_factory=Custom) as runner:
        assert (runner.run(exit_with(5)), len(spawns), Custom.tag) == (5, 1, "kept")


def test_the_loop_factory_patches_nothing(spawns):
    before = loop_classes()
    with asyncio.Runner(loop_factory=aiochild.new_event_loop) as runner:
        assert runner.run(exit_with(6)) == 6
        assert loop_classes() == before
    assert asyncio.run(exit_with(7)) == 7 and len(spawns) == 1


def test_it_works_in_other_threads(installed, spawns):
    async def main():
        runs = (asyncio.to_thread(asyncio.run, exit_with(code)) for code in range(4))
        return await asyncio.gather(*runs)

    assert asyncio.run(main()) == [0, 1, 2, 3] and len(spawns) == 4


@pytest.mark.anyio
async def test_anyio_goes_through_it(installed, spawns):
    assert (await anyio.run_process(["cat"], input=b"data")).stdout == b"data"
    async with await anyio.open_process("exec sleep 60") as process:
        process.terminate()
    assert (process.returncode, len(spawns)) == (-15, 2)


@pytest.mark.parametrize("call", ["exec('true'", "shell('true'"])
def test_preexec_fn_goes_to_the_stock_implementation(call, loop_name):
    code = f"""
        aiochild.install()
        events = []
        sys.addaudithook(lambda event, args: events.append(event))
        async def main():
            for hook in (lambda: os.write(1, b"hook "), None):
                await (await asyncio.create_subprocess_{call}, preexec_fn=hook)).wait()
                print(events.count("aiochild.spawn"), end=" ", flush=True)
        go(main)
    """
    assert in_host(code, loop_name) == "hook 0 1 "
