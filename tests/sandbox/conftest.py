"""The fixtures of the sandbox's contract."""

import pytest

from tests.sandbox.hosts import in_fork


@pytest.fixture
def host(request):
    """See `hosts.on_hosts`. The test runs in a fork, and its other fixtures in this process."""
    run_test = request.node.runtest

    def run_as_host():
        request.param.become()
        run_test()

    request.node.runtest = lambda: in_fork(run_as_host)
    return request.param


@pytest.fixture
def work(tmp_path):
    """The folder to write in."""
    (folder := tmp_path / "work").mkdir()
    return folder


@pytest.fixture
def outside(tmp_path):
    """A folder beside `work`, with a `file` and an `empty` folder."""
    (tmp_path / "outside" / "empty").mkdir(parents=True)
    (tmp_path / "outside" / "file").write_text("precious")
    return tmp_path / "outside"
