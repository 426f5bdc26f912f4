"""What `import aiochild` loads, and what it leaves for later."""

import subprocess
import sys

import aiochild

FIRST_USE = """
import sys, aiochild
assert not [name for name in sys.modules if name.startswith("aiochild._engine")]
before = set(sys.modules)
from aiochild import Child, PidFd, features, reserve_descriptors, run_sync, spawn
run_sync(["true"], pty=True)
print([name for name in set(sys.modules) - before if not name.startswith("aiochild.")])
"""
LOCKED_OUT = """
import asyncio, os, sys, aiochild

async def main():
    await aiochild.run(["true"])
    for name, module in list(sys.modules.items()):
        if name.startswith("aiochild") and hasattr(module, "__path__"):
            module.__path__ = []  # as after a chroot
    aiochild.features()
    aiochild.reserve_descriptors()
    aiochild.PidFd.open(os.getpid()).close()
    async with aiochild.spawn(["true"], stdout=aiochild.DEVNULL) as child:
        print(await child.wait())

asyncio.run(main())
"""


def test_after_one_run_a_host_may_lose_the_right_to_read_the_package():
    assert subprocess.check_output([sys.executable, "-c", LOCKED_OUT]) == b"0\n"


def test_the_engine_loads_on_first_use_and_needs_nothing_more_from_outside():
    assert subprocess.check_output([sys.executable, "-c", FIRST_USE]) == b"[]\n"


def test_classes_that_load_later_have_their_public_path_too():
    classes = (aiochild.Child, aiochild.Features, aiochild.PidFd)
    assert {each.__module__ for each in classes} == {"aiochild"}
