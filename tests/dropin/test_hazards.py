"""Where asyncio goes wrong, unchanged asyncio code now comes out right."""

import asyncio
import os
import signal
import subprocess
import sys
import textwrap

import pytest

import aiochild
from tests.support import host_argv, in_host, on_time, own_namespace
from tests.support.hanging import hanging_program
from tests.support.processes import children, is_alive, wait_until

THEFTS = {
    "sigchld-ignored": "signal.signal(signal.SIGCHLD, signal.SIG_IGN)",
    "reaped-by-another": "thief = threading.Thread(target=os.wait); thief.start()",
}


def installed_in_host(code, loop, **options):
    return in_host("aiochild.install()\n" + textwrap.dedent(code), loop, **options)


@pytest.mark.parametrize("theft", THEFTS)
@pytest.mark.uncrossed
def test_a_status_is_true_or_said_to_be_lost(theft, loop_name, backend):
    code = f"""
        async def main():
            process = await asyncio.create_subprocess_shell("read x; exit 7", stdin=PIPE)
            thief = None
            {THEFTS[theft]}
            os.write(process.stdin.get_extra_info("pipe").fileno(), b"\\n")
            if thief:
                thief.join()
            try:
                print(await process.wait())
            except aiochild.ExitStatusLost:
                print("lost")
            await process.stdin.wait_closed()
        go(main)
    """
    features = aiochild.features()
    is_kept = features.exit_info and features.backend != "vfork"
    assert installed_in_host(code, loop_name) == ("7\n" if is_kept else "lost\n")


def test_a_lost_status_raises_wherever_it_is_asked_for(loop_name):
    code = """
        from tests.support import seccomp
        seccomp.like_linux_6_1()
        async def main():
            signal.signal(signal.SIGCHLD, signal.SIG_IGN)
            process = await asyncio.create_subprocess_shell("exit 7", stdout=PIPE)
            async def returncode():
                return process.returncode
            for ask in (process.communicate, process.wait, returncode,
                        lambda: anyio.run_process("exit 7")):
                try:
                    await ask()
                except* aiochild.ExitStatusLost:
                    print("lost")
        go(main)
    """
    assert installed_in_host(code, loop_name) == "lost\n" * 4


@pytest.mark.uncrossed
def test_a_recycled_pid_is_never_signalled(loop_name, backend):
    code = """
        import subprocess
        assert os.getpid() == 1
        has_waiter = aiochild.features().backend == "vfork"  # now, since asking uses up a pid
        async def main():
            process = await asyncio.create_subprocess_exec("sleep", "60")
            process.kill()
            os.waitpid(process.pid, 0)
            with open("/proc/sys/kernel/ns_last_pid", "w") as last:
                last.write(str(process.pid - 1))
            while has_waiter and len(os.listdir("/proc/1/task")) > 1:
                time.sleep(0.005)  # The engine's waiter must see that the child is gone.
            with subprocess.Popen(["sleep", "60"]) as bystander:
                assert bystander.pid == process.pid
                process.kill()
                process._transport.close()
                try:
                    await process.wait()
                except aiochild.ExitStatusLost:
                    pass
                bystander.terminate()
            print(bystander.returncode)
        go(main)
    """
    assert installed_in_host(code, loop_name, prefix=own_namespace()) == "-15\n"


@pytest.mark.anyio
@pytest.mark.uncrossed
async def test_a_hanging_exec_blocks_nothing_and_can_be_timed_out(installed, backend, tmp_path):
    with hanging_program(tmp_path) as program, on_time():
        holder = children()
        starting = asyncio.create_task(asyncio.create_subprocess_exec(program, stdout=-1))
        other = await asyncio.create_subprocess_shell("exit 3")
        assert await other.wait() == 3 and not starting.done()
        with pytest.raises(TimeoutError):
            await asyncio.wait_for(starting, 0.05)
        assert children() == holder


def test_there_is_no_tether(backend):
    code = """
        aiochild.install()
        async def main():
            process = await asyncio.create_subprocess_exec("cat")
            os.kill(os.getpid(), signal.SIGKILL)
        go(main)
    """
    with subprocess.Popen(host_argv(code), stdin=subprocess.PIPE, stdout=subprocess.PIPE) as host:
        assert host.wait() == -signal.SIGKILL
        assert host.communicate(b"still alive")[0] == b"still alive"


@pytest.mark.uncrossed
def test_a_child_outlives_its_loop_until_its_transport_is_closed(loop_name, backend):
    code = """
        import warnings
        warnings.simplefilter("ignore", ResourceWarning)
        async def main():
            return await asyncio.create_subprocess_exec("sleep", "60", stdin=PIPE, stdout=PIPE)
        go(lambda: asyncio.sleep(0))  # libuv keeps a pipe from its first loop on
        before = os.listdir("/proc/self/fd")
        process = go(main)
        assert is_alive(process.pid)
        process._transport.close()
        assert not children() and os.listdir("/proc/self/fd") == before
    """
    installed_in_host(code, loop_name)


@pytest.mark.parametrize("closes", [True, False])
@pytest.mark.uncrossed
def test_a_forgotten_child_fares_as_on_the_stock_loop(closes, loop_name, backend):
    code = f"""
        import gc, warnings, {loop_name}
        warnings.simplefilter("ignore", ResourceWarning)
        loop = {loop_name}.new_event_loop()
        start = asyncio.create_subprocess_exec("sleep", "60", stdout=PIPE, stderr=PIPE)
        print(loop.run_until_complete(start).pid)
        if {closes}:
            loop.close()
            gc.collect()
    """
    pid = int(installed_in_host(code, loop_name))
    if loop_name == "asyncio" and sys.version_info >= (3, 12):
        assert wait_until(lambda: not is_alive(pid))
    else:
        assert not wait_until(lambda: not is_alive(pid), 0.05)
        os.kill(pid, signal.SIGKILL)


def test_a_forked_copy_leaves_the_child_alone():
    code = """
        async def main():
            process = await asyncio.create_subprocess_exec("cat", stdin=PIPE, stdout=PIPE)
            if not (copy := os.fork()):
                process.kill()
                process._transport.close()
                os._exit(0)
            assert os.waitpid(copy, 0)[1] == 0
            print(await process.communicate(b"alive"))
        import warnings
        warnings.filterwarnings("ignore", ".*multi-threaded")
        go(main)
    """
    assert installed_in_host(code, "asyncio") == "(b'alive', None)\n"


def test_running_out_of_descriptors_leaves_nothing(loop_name):
    code = """
        import errno, resource
        async def main():
            await (await asyncio.create_subprocess_exec("true")).wait()
            before = os.listdir("/proc/self/fd")
            soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
            for limit in range(len(before) - 1, soft):
                resource.setrlimit(resource.RLIMIT_NOFILE, (limit, hard))
                try:
                    process = await asyncio.create_subprocess_exec("true", stdin=PIPE, stdout=PIPE)
                    break
                except OSError as error:
                    assert error.errno == errno.EMFILE
                finally:
                    resource.setrlimit(resource.RLIMIT_NOFILE, (soft, hard))
                assert not children() and os.listdir("/proc/self/fd") == before
            await process.communicate(b"")
        go(main)
    """
    installed_in_host(code, loop_name)


def test_a_dropped_child_runs_on_and_an_unclosed_transport_warns(loop_name):
    code = """
        import gc, warnings
        from tests.support import eventually
        warnings.simplefilter("always")
        warnings.showwarning = lambda message, *_: caught.append(message)
        caught = []
        async def main():
            loop, options = asyncio.get_running_loop(), {"stdout": None, "stderr": None}
            transport, _ = await loop.subprocess_exec(asyncio.SubprocessProtocol, "cat", **options)
            pid, stdin = transport.get_pid(), transport.get_pipe_transport(0)
            del transport
            gc.collect()
            assert is_alive(pid) and not caught
            stdin.close()
            await eventually(lambda: caught)
            print(*map(repr, caught))
        go(main)
    """
    assert installed_in_host(code, loop_name).startswith("ResourceWarning('unclosed transport")
