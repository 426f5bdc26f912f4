"""Fixtures for the command line's tests."""

import os

import pytest


@pytest.fixture(autouse=True)
def searchable_path(monkeypatch):
    """With a forbidden folder in PATH, as after `su`, a missing program gives 126 and not 127."""
    folders = [folder for folder in os.get_exec_path() if os.access(folder, os.X_OK)]
    monkeypatch.setenv("PATH", os.pathsep.join(folders))
