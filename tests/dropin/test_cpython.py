"""CPython's own subprocess tests, imported from the interpreter and run on our loops."""

import unittest

import pytest

import aiochild
from tests.support import eventually, leaks

_MISSING = "this interpreter ships without CPython's asyncio tests"
streams = pytest.importorskip("test.test_asyncio.test_subprocess", reason=_MISSING)
events = pytest.importorskip("test.test_asyncio.test_events", reason=_MISSING)


def in_use():
    """All descriptors but the spare that libuv opens along with its first stream."""
    return {item for item in leaks.descriptors().items() if item[1] != "/dev/null"}


async def in_use_by_a_running_loop():
    return in_use()


class Suites(streams.SubprocessMixin, events.SubprocessTestsMixin):
    # These two replace subprocess.Popen with a mock, and we never call it.
    test_popen_error = test_popen_error_with_stdin_pipe = None

    @pytest.fixture(autouse=True)
    def on_the_engine(self, request, nothing_leaks, spawns):
        self.loop = self.make_loop(request)
        try:
            idle = self.loop.run_until_complete(in_use_by_a_running_loop())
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
