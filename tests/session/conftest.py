import pytest

from aiochild import ShellSession
from tests.sandbox.conftest import host, outside, work  # noqa: F401


@pytest.fixture
async def session(tmp_path):
    async with ShellSession(cwd=tmp_path, grace=0.3) as opened:
        yield opened
