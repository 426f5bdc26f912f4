"""Every test here that opens a socket runs in a fork, in a network namespace of its own."""

import pytest

import aiochild._network.relay  # noqa: F401  once, and not in each fork
from tests.network.world import World, enter
from tests.sandbox.hosts import in_fork


@pytest.fixture
def world():
    """The test's servers, which `host` starts."""
    return World()


@pytest.fixture
def host(request, world, tmp_path_factory):
    """As the sandbox's fixture of this name, but within the `world`."""
    run_test, folder = request.node.runtest, tmp_path_factory.mktemp("etc")

    def run_as_host():
        enter(folder)
        request.param.become()
        with world:
            run_test()

    request.node.runtest = lambda: in_fork(run_as_host)
    return request.param
