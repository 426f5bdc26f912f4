"""Installs the last commit as users do, and runs it outside the checkout.

python -m tests.manual.installs
"""

import subprocess
import tempfile
import venv
from pathlib import Path

ROOT = Path(__file__).parents[2]
USE = """
import asyncio, aiochild
async def main():
    assert (await aiochild.run(["echo", "hi"], contain="tree")).stdout == b"hi\\n"
    async with aiochild.ForkServer() as server:
        assert await server.call(lambda: 42) == 42
asyncio.run(main())
print("ran from", aiochild.__file__)
"""


def fresh(folder, requirement):
    venv.create(folder, with_pip=True)
    subprocess.run([folder / "bin/pip", "install", "-q", requirement], check=True)
    return folder / "bin"


with tempfile.TemporaryDirectory() as name:
    scratch = Path(name)
    subprocess.run(["git", "clone", "-q", ROOT, scratch / "source"], check=True)
    # With no flags, `build` makes the sdist, and then the wheel from that.
    builder = fresh(scratch / "builder", "build") / "python"
    subprocess.run([builder, "-m", "build", "-q", scratch / "source"], check=True)
    (wheel,) = scratch.glob("source/dist/*.whl")
    for kind, requirement in (("wheel", wheel), ("git", f"git+{ROOT.as_uri()}")):
        programs = fresh(scratch / kind, requirement)
        subprocess.run([programs / "python", "-c", USE], cwd="/", check=True)
        subprocess.run([programs / "aiochild", "run", "-t5", "true"], cwd="/", check=True)
