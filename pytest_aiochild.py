"""The pytest plugin, which provides the fixture `fake_commands`.

pytest imports this module in every run. It lies outside the package, so that a run which does not
use the fixture does not import aiochild.
"""

from __future__ import annotations

from collections.abc import Iterator
from typing import TYPE_CHECKING

import pytest

if TYPE_CHECKING:
    from aiochild.testing import FakeCommands


@pytest.fixture
def fake_commands() -> Iterator[FakeCommands]:
    """Fakes every command that aiochild starts during the test: see `aiochild.testing.fake`."""
    from aiochild.testing import fake

    with fake() as commands:
        yield commands
