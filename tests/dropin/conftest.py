"""Fixtures for the drop-in, which serves asyncio's loop and uvloop."""

import sys

import pytest

import aiochild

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
