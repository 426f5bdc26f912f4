"""`import aiochild` loads all that the core needs, since a host may be unable to load it later."""

import subprocess
import sys

import pytest

import aiochild

LOCKED_OUT = """
import asyncio, os, sys, aiochild
from aiochild import PIPE

def note(event, arguments):
    if event == "import":
        late.append(arguments[0])

async def main():
    sys.addaudithook(note)
    aiochild.reserve_descriptors()
    aiochild.PidFd.open(os.getpid()).close()
    await aiochild.pipeline(["echo"], ["cat"], text=True, user=os.getuid())
    await aiochild.run(["true"], limits=aiochild.Limits())
    aiochild.run_sync(["true"], pty=True)
    if aiochild.features().sandbox:
        await aiochild.run(["true"], sandbox=aiochild.Sandbox())
    async with aiochild.spawn(["cat"], stdin=PIPE, stdout=PIPE) as child:
        await child.stdin.send(b"a\\n")
        await child.stdout.expect("a")
    async with aiochild.stream(["echo"]) as output, aiochild.run_many([["true"]]) as jobs:
        await anext(output), await anext(jobs)
    async with aiochild.supervise(["echo", "up"], ready=aiochild.when_output("up"), stdout=PIPE):
        pass

late = []
asyncio.run(main())
print(late)
"""


def test_no_first_use_imports_anything():
    assert subprocess.check_output([sys.executable, "-c", LOCKED_OUT]) == b"[]\n"


def test_the_libraries_of_other_loops_and_of_the_late_parts_are_not_loaded():
    code = "import sys, aiochild; aiochild.run_sync(['true']); print(*sys.modules)"
    loaded = set(subprocess.check_output([sys.executable, "-c", code], text=True).split())
    assert "aiochild._api.run" in loaded
    assert loaded.isdisjoint({"trio", "cloudpickle", "aiochild._network", "aiochild._dropin"})


@pytest.mark.parametrize("name", aiochild.__all__)
def test_each_public_name_has_its_permanent_path_and_a_docstring(name):
    value = getattr(aiochild, name)
    if isinstance(value, type):
        assert value.__module__ == "aiochild"
        members = {key: each for key, each in vars(value).items() if not key.startswith("_")}
        bare = [key for key, each in members.items() if callable(each) and not each.__doc__]
        assert bare == []
    if callable(value) and name != "CommandLike":
        assert len(value.__doc__) > 60
