"""CPython's own subprocess tests, imported from the interpreter and run on our loops."""

import asyncio
import contextlib
import tempfile
import unittest

import pytest

import aiochild
from tests.support import eventually, leaks

_MISSING = "this interpreter ships without CPython's asyncio tests"
with tempfile.TemporaryDirectory() as folder, contextlib.chdir(folder):  # They write at import.
    streams = pytest.importorskip("test.test_asyncio.test_subprocess", reason=_MISSING)
    events = pytest.importorskip("test.test_asyncio.test_events", reason=_MISSING)


def in_use():
    """The pipes and pidfds. uvloop opens descriptors of other kinds as it goes."""
    return {item for item in leaks.descriptors().items() if "pipe" in item[1] or "pidfd" in item[1]}


class Suites(streams.SubprocessMixin, events.SubprocessTestsMixin):
    # These two replace subprocess.Popen with a mock, and we never call it.
    test_popen_error = test_popen_error_with_stdin_pipe = None

    @pytest.fixture(autouse=True)
    def on_the_engine(self, request, nothing_leaks, spawns):
        self.loop = self.make_loop(request)
        try:
            self.loop.run_until_complete(asyncio.sleep(0))
            idle = in_use()
            yield
            # Some end while a pipe is still open, now that wait() returns at the exit.
            self.loop.run_until_complete(eventually(lambda: in_use() <= idle))
        finally:
            self.loop.close()
        assert spawns or request.node.name.endswith(("_invalid_args", "_text_mode_fails"))


class TestOurLoop(Suites, unittest.TestCase):
    def make_loop(self, request):
        return aiochild.new_event_loop()


class TestUvloop(Suites, unittest.TestCase):
    # This one assigns to the methods of a pipe transport, which uvloop's do not allow.
    test_pause_reading = None

    def make_loop(self, request):
        request.getfixturevalue("installed")
        return pytest.importorskip("uvloop").new_event_loop()
