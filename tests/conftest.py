"""One suite for every loop and backend, in which any leak fails the test."""

import gc
import importlib.util
import os
import signal

import hypothesis
import pytest

import aiochild
from tests.support import leaks

# Many tests start an interpreter, which would otherwise compile all that it imports each time.
os.environ.pop("PYTHONDONTWRITEBYTECODE", None)

# A script's `pytest &` starts with these ignored, and every host that a test starts would be too.
signal.signal(signal.SIGINT, signal.default_int_handler)
signal.signal(signal.SIGQUIT, signal.SIG_DFL)

hypothesis.settings.register_profile(
    "quick",
    derandomize=True,
    max_examples=25,
    deadline=None,
    database=None,
    suppress_health_check=list(hypothesis.HealthCheck),
)
hypothesis.settings.load_profile("quick")

LOOPS = {
    "asyncio": ("asyncio", {"use_uvloop": False}),
    "uvloop": ("asyncio", {"use_uvloop": True}),
    "trio": ("trio", {}),
}

# uvloop has asyncio's tasks, and differs only in watches and timers, which the other folders test.
ABOVE_THE_LOOP = {"api", "io", "session"}


@pytest.fixture(params=LOOPS)
def loop_name(request):
    """For a test that runs a loop itself, perhaps in another interpreter."""
    if importlib.util.find_spec(request.param) is None:
        pytest.skip(f"{request.param} is not installed")
    return request.param


@pytest.fixture
def anyio_backend(loop_name):
    return LOOPS[loop_name]


@pytest.fixture(params=["clone3", "clone", "vfork"])
def backend(request, monkeypatch):
    """Forces each backend in turn, here and in the interpreters that the test starts."""
    monkeypatch.setenv("AIOCHILD_BACKEND", request.param)
    try:
        aiochild.features()
    except OSError as error:
        pytest.skip(str(error))
    return request.param


@pytest.fixture(autouse=True)
def nothing_leaks(monkeypatch):
    """Compares descriptors, threads and processes before and after."""
    watch = leaks.Watch()
    monkeypatch.setenv(leaks.MARK, watch.mark)
    gc.disable()  # so that the collector cannot tidy up a leak for us
    yield watch
    try:
        watch.assert_clean()
    finally:
        gc.enable()


def pytest_collection_modifyitems(items):
    """Drops the combinations that the marks `one_loop` and `uncrossed` leave out."""

    def is_wanted(item):
        parameters = item.callspec.params if hasattr(item, "callspec") else {}
        is_on_asyncio = parameters.get("loop_name", "asyncio") == "asyncio"
        if item.get_closest_marker("uncrossed"):
            return is_on_asyncio or parameters.get("backend") == "clone3"
        if parameters.get("loop_name") == "uvloop" and item.path.parent.name in ABOVE_THE_LOOP:
            return False
        return is_on_asyncio or not item.get_closest_marker("one_loop")

    items[:] = filter(is_wanted, items)


def pytest_sessionstart():
    leaks.warm_up()
