"""`reserve_descriptors`. Threads and forks are in loops/test_hosts.py."""

import pytest

import aiochild
from tests.kernel.support import in_fork

SET_UP = """
        import fcntl, socket
        from tests.support.leaks import descriptors
        before = descriptors()
        aiochild.reserve_descriptors()
        lanes = sorted(descriptors().keys() - before.keys())
        high = fcntl.fcntl(0, fcntl.F_DUPFD, 900)
        async def uses_a_lane():
            # The child's table is as large as the one that it copied.
            status = (await run(["grep", "FDSize", "/proc/self/status"])).stdout
            return int(status.split()[1]) < 900
        async def echo(token, **options):
            read_end, write_end = os.pipe()
            os.write(write_end, token); os.close(write_end)
            script = shell("cat; cat <&7 >&2; ls /proc/$$/fd; true")
            result = await run(script, input=token, pass_fds={7: read_end}, timeout=60, **options)
            os.close(read_end)
            assert (result.stdout, result.stderr) == (token + b"0\\n1\\n2\\n7\\n", token), result
"""


@pytest.fixture(autouse=True, params=["clone3", "clone"])
def where_lanes_work(request, monkeypatch):
    if aiochild.features().backend != "clone3" or not aiochild.features().close_range:
        pytest.skip("this machine is itself a sandbox")
    monkeypatch.setenv("AIOCHILD_BACKEND", request.param)


def test_it_is_idempotent_and_spares_the_copy():
    code = """
        aiochild.reserve_descriptors()
        assert len(lanes) == 16 and len(descriptors()) == len(before) + 17
        async def main():
            assert await uses_a_lane()
            await echo(b"plain")
            await echo(b"kept", contain="tree")
            await echo(b"unshared", user=os.getuid(), group=os.getgid())
            assert (await run(["true"], pass_fds=dict.fromkeys(range(3, 90), high))).ok
        go(main)
    """
    in_fork(SET_UP + code)


def test_busy_lanes_and_children_killed_early_never_mix_descriptors_up():
    code = """
        async def doomed():
            task = asyncio.create_task(run(["cat"], input=b"x" * 100_000))
            await asyncio.sleep(0); task.cancel(); await asyncio.wait([task])
        async def main():
            # On one CPU, with us first in line, the children queue up behind their lanes.
            os.sched_setaffinity(0, [min(os.sched_getaffinity(0))])
            os.sched_setscheduler(0, os.SCHED_BATCH, os.sched_param(0))
            for round in range(3):
                await asyncio.gather(*(doomed() for _ in range(12)))
                assert not any(queued(fd) for fd in lanes)
                await asyncio.gather(*(echo(b"%d.%d" % (round, n)) for n in range(20)))
            assert await uses_a_lane()
        from aiochild._kernel.fds import is_ready as queued
        go(main)
    """
    in_fork(SET_UP + code)


def test_a_child_that_never_empties_its_lane_has_it_drained():
    code = """
        from aiochild._kernel.fds import is_ready
        from tests.support import seccomp
        async def main():
            seccomp.refuse("close_range", 12, where=(0, lanes[-1] + 1))  # the lane's unshare
            read_end, write_end = os.pipe()
            try: await run(["true"], pass_fds=[write_end], timeout=60)
            except OSError as error: print(error)
            os.close(write_end); os.set_blocking(read_end, False)
            assert os.read(read_end, 1) == b""
            assert not any(map(is_ready, lanes))
        go(main)
    """
    assert "cannot hand over the descriptors" in in_fork(SET_UP + code)


@pytest.mark.parametrize("closed", ["lanes", "lanes[::2]", "lanes[1::2]"])
def test_a_host_that_closed_them_and_reused_the_numbers(closed):
    code = f"""
        ours, theirs = socket.socketpair(type=socket.SOCK_SEQPACKET)
        theirs.send(b"private"); ours.setblocking(False); theirs.setblocking(False)
        for fd in {closed}: os.dup2(ours.fileno(), fd)
        async def main():
            for n in range(10): await echo(b"%d" % n)
            aiochild.reserve_descriptors()
            assert await uses_a_lane()
        go(main)
        assert all(os.path.sameopenfile(fd, ours.fileno()) for fd in {closed})
        assert ours.recv(99) == b"private"
        try: print(theirs.recv(99))
        except BlockingIOError: pass
        ours.close(); theirs.close()
    """
    assert in_fork(SET_UP + code) == ""
