"""A host that is killed, or short of memory."""

import os
import signal

import pytest

from tests.kernel.test_tether import host
from tests.support import in_host
from tests.support.processes import children_of, wait_until

START = "server = await aiochild.ForkServer().__aenter__(); "
WORK = "os.system, GROUP.argv[2]"
WAYS = {
    "call": f"await server.call({WORK})",
    "tree": f"await server.call({WORK}, contain='tree')",
    "pool": f"pool = await server.pool(2).__aenter__(); await pool.call({WORK})",
}


@pytest.mark.usefixtures("backend")
@pytest.mark.parametrize(
    ("way", "with_the_server", "backend"),
    [
        ("call", False, "clone3"),
        ("call", True, "vfork"),
        ("pool", False, "vfork"),
        ("pool", True, "clone"),
        ("tree", False, "vfork"),
        ("tree", True, "clone"),
    ],
    indirect=["backend"],
)
def test_the_childrens_groups_die_with_a_killed_host(way, with_the_server, nothing_leaks):
    with host(START + WAYS[way]) as process:
        assert len(nothing_leaks.marked()) >= 5
        if with_the_server:  # The host can do nothing about it.
            (server,) = children_of(process.pid)
            os.kill(process.pid, signal.SIGSTOP)
            os.kill(server, signal.SIGKILL)
    assert wait_until(lambda: not nothing_leaks.marked())


@pytest.mark.one_loop
def test_a_result_too_large_for_the_host_is_one_memory_error(loop_name, monkeypatch):
    monkeypatch.setenv("MIMALLOC_ARENA_RESERVE", "0")  # or a free-threaded Python has 1 GiB in hand
    code = """
        import functools, resource
        from tests.forkserver.support import attempt
        from tests.support.processes import children_of
        # To flush our own streams may take a thread, and Python hangs if that finds no memory.
        quiet = dict(stdout=aiochild.DEVNULL, stderr=aiochild.DEVNULL)
        async def main():
            async with aiochild.ForkServer() as server, server.pool(1, **quiet) as pool:
                server_call = functools.partial(server.call, **quiet)
                with open("/proc/self/statm") as file:
                    used = int(file.read().split()[0]) * resource.getpagesize()
                resource.setrlimit(resource.RLIMIT_AS, (used + 50 * 2**20, resource.RLIM_INFINITY))
                for call in (pool.call, server_call):
                    error = await attempt(call(bytes, 10**8, timeout=60))
                    print(type(error).__name__, children_of(children()[0]))
                print(await server_call(int), await pool.call(int))
        go(main)
    """
    assert in_host(code, loop_name) == "MemoryError []\n" * 2 + "0 0\n"
