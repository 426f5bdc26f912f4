"""Fixtures for the drop-in, which serves asyncio's loop and uvloop."""

import sys
from pathlib import Path

import pytest

import aiochild

HERE = Path(__file__).parent
_listeners = []


def _hear(event, args):
    if event == "aiochild.spawn":
        for heard in _listeners:
            heard.append(args)


@pytest.fixture(scope="session")
def audit_hook():
    sys.addaudithook(_hear)  # for good: a hook cannot be removed


@pytest.fixture
def spawns(audit_hook):
    """The audit events of the children that the engine starts."""
    _listeners.append(heard := [])
    yield heard
    _listeners.pop()


@pytest.fixture
def installed():
    aiochild.install()
    yield
    aiochild.uninstall()


@pytest.fixture(params=["asyncio", "uvloop"])
def loop_name(request):
    pytest.importorskip(request.param)
    return request.param


# Each loop and each backend once. The drop-in does nothing that depends on the two together.
LOOPS_AND_BACKENDS = [("asyncio", "clone3"), ("uvloop", "clone"), ("asyncio", "vfork")]


def pytest_collection_modifyitems(items):
    """Keeps a test here that takes both a loop and a backend to those three pairs."""

    def is_wanted(item):
        parameters = item.callspec.params if hasattr(item, "callspec") else {}
        pair = parameters.get("loop_name"), parameters.get("backend")
        return item.path.parent != HERE or None in pair or pair in LOOPS_AND_BACKENDS

    items[:] = filter(is_wanted, items)
