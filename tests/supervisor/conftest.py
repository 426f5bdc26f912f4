"""The sandbox's contract is in tests/sandbox. These are the tests of the supervisor's own ways."""

import os

import pytest

from aiochild._kernel.sandbox import isolation
from tests.sandbox.conftest import host, work

__all__ = ["host", "work"]


@pytest.fixture(autouse=True)
def under_the_supervisor(monkeypatch):
    if isolation.available() is None or isolation.obstacle("supervisor"):
        pytest.skip("no supervisor here")
    monkeypatch.setenv("AIOCHILD_ISOLATION", "supervisor")


@pytest.fixture
def old_abi(monkeypatch):
    """Asks the real Landlock for no more than Linux 6.1 has."""
    abi = min(2, isolation.landlock_abi())
    monkeypatch.setattr(isolation, "landlock_abi", lambda: abi)


@pytest.fixture
def outside(tmp_path):
    """A folder beside `work`, with one file. Neither may change."""

    def state():
        return [(found.st_mode, found.st_ctime_ns) for found in map(os.stat, (folder, file))]

    (folder := tmp_path / "outside").mkdir()
    (file := folder / "file").touch(0o600)
    before = state()
    yield folder
    assert state() == before
