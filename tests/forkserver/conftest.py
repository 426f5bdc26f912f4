import shutil
import sys
import tempfile
from pathlib import Path

import pytest

from aiochild import ForkServer
from tests.forkserver.support import KEY


@pytest.fixture
async def server():
    async with ForkServer() as running:
        yield running


@pytest.fixture
def address():
    """Not under `tmp_path`, which can be too long for a socket."""
    folder = Path(tempfile.mkdtemp())
    yield folder / "socket"
    shutil.rmtree(folder)


@pytest.fixture
async def shared(address):
    async with ForkServer(address=address, authkey=KEY) as running:
        yield running


@pytest.fixture
def module(tmp_path, monkeypatch):
    """Writes a module that a server can import, and returns its name."""
    monkeypatch.setattr(sys, "path", [str(tmp_path), *sys.path])

    def write(source, name="made_for_this_test"):
        (tmp_path / f"{name}.py").write_text(source)
        return name

    return write
