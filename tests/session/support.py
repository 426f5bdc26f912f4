import shlex
import sys

import anyio

from tests.support import SLOWDOWN

PYTHON = shlex.quote(sys.executable)
# A bounded memory hog, which holds on to what it has.
HOG = f"{PYTHON} -S -c 'import time; held = b\"x\" * (200 << 20); time.sleep(60)'"


async def say(session, line, **options):
    """The stdout of a line that must succeed, with nothing on stderr."""
    result = await session.run(line, text=True, **options)
    assert result.stderr in ("", None)
    return result.stdout.removesuffix("\n")


async def read_until(job, wanted):
    """All that the job has printed, once that has `wanted` in it."""
    seen = await job.read()
    with anyio.fail_after(20 * SLOWDOWN):
        while wanted not in seen:
            await anyio.sleep(0.005)
            seen += await job.read()
    return seen
