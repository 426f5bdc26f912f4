"""trio raises `KeyboardInterrupt` in whatever code is running, unless that code is protected."""

import pytest

from tests.support import in_host, on_time

BLOCKS = {
    "session": """
        async with aiochild.ShellSession() as session:
            await session.run("sleep 60 &")
            await session.start("sleep 60")
    """,
    "fork server": """
        async with aiochild.ForkServer() as server:
            await server.call(os.getpid)
    """,
    "run_many": """
        async with aiochild.run_many([["true"], ["sleep", "60"]], limit=2) as jobs:
            await anext(jobs)
    """,
    "stream": """
        async with aiochild.stream(shell("echo; exec sleep 60")) as pieces:
            await anext(pieces)
    """,
    "spawn": """
        async with spawn(["sleep", "60"], grace=60) as child:
            await child.stop()
    """,
}

HOST = """
import trio
from tests.support.leaks import descriptors
signal.signal(signal.SIGINT, signal.default_int_handler)
sys.unraisablehook = lambda _: None  # Any finalizer swallows a Ctrl-C.
async def block():
{block}
async def interrupt_at(moment):
    "Presses Ctrl-C at that unprotected call of the block. Returns how many such calls it made."
    ctrl_c, calls = signal.getsignal(signal.SIGINT), []
    def count(frame, event, _):
        is_ours = frame.f_globals["__name__"].startswith("aiochild.")
        is_new = event == "call" and frame.f_trace_lines  # No handler runs as an await resumes.
        frame.f_trace_lines = False
        if is_ours and is_new and not trio.lowlevel.currently_ki_protected():
            calls.append(frame.f_code.co_qualname)
            if len(calls) == moment:
                ctrl_c(signal.SIGINT, frame)
    try:
        sys.setprofile(count)
        await block()
    except KeyboardInterrupt:
        assert (children(), descriptors()) == ([], before), calls[-3:]
    finally:
        sys.setprofile(None)
    return len(calls)
async def main():
    global before
    await block()
    before = descriptors()
    total = await interrupt_at(0)
    for moment in range(total, 0, -(total // 12 + 1)):
        await interrupt_at(moment)
trio.run(main)
"""


@pytest.mark.parametrize("block", BLOCKS.values(), ids=BLOCKS)
def test_a_block_that_is_interrupted_anywhere_leaves_nothing(block):
    with on_time():
        in_host(HOST.format(block=block))
