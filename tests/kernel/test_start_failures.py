"""A failure to start is an `OSError` that names the step and the path."""

import errno
import os
import resource
import shutil

import anyio
import pytest

from aiochild import PIPE, run, spawn
from tests.kernel.support import in_fork
from tests.support import on_one_loop

pytestmark = on_one_loop


@pytest.fixture(params=["auto", "tree"])
def failure(request):
    """Gives the error, which `run` and `spawn` must agree on."""

    async def failure(argv, **options):
        with pytest.raises(OSError) as from_run:
            await run(argv, contain=request.param, **options)
        with pytest.raises(OSError) as from_spawn:
            await spawn(argv, contain=request.param, **{"stdout": PIPE, **options})
        assert str(from_run.value) == str(from_spawn.value)
        return from_run.value

    return failure


def script(folder, content):
    path = folder / "our-script"
    path.write_bytes(content)
    path.chmod(0o755)
    return path


@pytest.mark.usefixtures("backend")
async def test_a_missing_program(failure, tmp_path):
    for program in ("no-such-program", str(tmp_path / "missing"), ""):
        error = await failure([program])
        assert (type(error), error.filename) == (FileNotFoundError, program)


async def test_what_is_not_a_program(failure, tmp_path):
    assert (await failure([tmp_path])).errno == errno.EACCES
    assert (await failure([script(tmp_path, b"echo")])).errno == errno.ENOEXEC
    (tmp_path / "our-script").chmod(0o644)
    assert (await failure(["our-script"], env={"PATH": f"{tmp_path}:/bin"})).errno == errno.EACCES
    assert (await failure(["/" + "x" * 5000])).errno == errno.ENAMETOOLONG


async def test_a_missing_directory(failure, tmp_path):
    error = await failure(["true"], cwd=tmp_path / "gone")
    assert (type(error), error.filename) == (FileNotFoundError, str(tmp_path / "gone"))
    assert "working directory" in str(error)


async def test_a_missing_interpreter(failure, tmp_path):
    error = await failure([script(tmp_path, b"#! /no/such/interpreter -x\n")])
    assert (type(error), error.filename) == (FileNotFoundError, "/no/such/interpreter")
    script(tmp_path, b"#!/bin/sh\r\necho\r\n")
    error = await failure(["our-script"], env={"PATH": f"/bin:{tmp_path}"})
    assert error.filename == "/bin/sh\r" and "CR LF" in str(error)


async def test_a_file_that_cannot_be_opened(failure, tmp_path):
    error = await failure(["true"], stderr=tmp_path / "no" / "log")
    assert error.filename == str(tmp_path / "no" / "log") and "for stderr" in str(error)


async def test_a_limit_that_cannot_be_set(failure):
    error = await failure(["true"], rlimits={resource.RLIMIT_CPU: 9, resource.RLIMIT_NOFILE: 2**40})
    assert (type(error), error.filename) == (PermissionError, "RLIMIT_NOFILE")


@pytest.mark.usefixtures("backend")
async def test_a_failure_is_reported_whatever_descriptors_are_mapped(failure):
    error = await failure(["/no/such"], pass_fds=dict.fromkeys(range(3, 100), 2))
    assert error.filename == "/no/such"


async def test_arguments_too_long_for_the_kernel(failure):
    error = await failure(["true", "x" * 3_000_000])
    assert error.errno == errno.E2BIG and "too long" in str(error)
    words = [str(number) for number in range(50_000)]
    assert (await run(["echo", *words], text=True)).stdout.split() == words


async def test_a_program_that_is_still_being_written_runs(tmp_path):
    path = shutil.copy(shutil.which("true"), tmp_path)
    fd = os.open(path, os.O_WRONLY)

    async def finish_writing():
        await anyio.sleep(0.05)
        os.close(fd)

    async with anyio.create_task_group() as group:
        group.start_soon(finish_writing)
        assert (await run([path])).ok


@pytest.mark.usefixtures("backend")
def test_running_out_of_descriptors_at_every_point(loop_name):
    in_fork(
        """
        import errno, resource
        async def main():
            await run(["cat"], input=b"", contain="tree")
            limits = resource.getrlimit(resource.RLIMIT_NOFILE)
            resource.setrlimit(resource.RLIMIT_NOFILE, (64, limits[1]))
            for options in ({}, {"contain": "tree"}, {"pty": True}):
                before, filler, failures = os.listdir("/proc/self/fd"), [], 0
                try:
                    while True: filler.append(os.dup(0))
                except OSError: pass
                while True:
                    try:
                        result = await run(["echo", "hi"], input=b"", **options)
                        break
                    except OSError as error:
                        assert error.errno == errno.EMFILE and "no free descriptor" in str(error)
                        failures += 1
                        os.close(filler.pop())
                for fd in filler: os.close(fd)
                assert failures > 2 and result.stdout.strip() == b"hi"
                assert os.listdir("/proc/self/fd") == before and not children()
        go(main)
        """,
        loop_name,
    )


@pytest.mark.usefixtures("backend")
def test_running_out_of_processes():
    in_fork("""
        import resource
        async def main():
            await run(["true"])
            if os.getuid() == 0:
                os.setresuid(54322, 54322, 54322)
            limits = resource.getrlimit(resource.RLIMIT_NPROC)
            resource.setrlimit(resource.RLIMIT_NPROC, (0, limits[1]))
            before = os.listdir("/proc/self/fd")
            try:
                await run(["/bin/true"])
            except BlockingIOError as error:
                assert "no free process" in str(error)
            else:
                raise AssertionError("it ran")
            assert os.listdir("/proc/self/fd") == before
            resource.setrlimit(resource.RLIMIT_NPROC, limits)
            assert (await run(["/bin/true"])).ok
        go(main)
    """)
