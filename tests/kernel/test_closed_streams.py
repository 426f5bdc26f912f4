"""What a host writes to a standard stream that it has closed reaches nothing of ours."""

import pytest

import aiochild
from tests.kernel.support import in_fork

SCRIBBLER = """
    def scribble():
        while not done:
            for number in (1, 2):
                try:
                    reached.append(os.write(number, b"a stray line"))
                except OSError:
                    pass

    async def main():
        async with aiochild.ForkServer() if is_served else contextlib.nullcontext() as server:
            saved = {number: os.dup(number) for number in (1, 2)}
            os.closerange(1, 3)
            (thread := threading.Thread(target=scribble)).start()
            try:
                for _ in range(40):
                    await job(server)
                assert not any(os.path.lexists(f"/dev/fd/{number}") for number in saved)
            finally:
                done.append(True)
                thread.join()
                for number, copy in saved.items():
                    os.dup2(copy, number)

    done, reached = [], []
    sys.setswitchinterval(1e-4)
    go(main)
    assert not reached
"""


@pytest.mark.parametrize(
    "call",
    [
        "run(['true'], contain='tree')",
        "run(['true'], pty=True)",
        "run(['true'], stdout=[PIPE, pathlib.Path('log')])",
        "run(['true'], stdout=[PIPE, pipe[1]])",
        "aiochild.pipeline(['true'], ['cat'])",
        "server.call(int, stdout=PIPE)",
    ],
)
def test_not_even_from_another_thread(tmp_path, call):
    scribble_during(call, tmp_path)


def test_nor_on_any_backend(tmp_path, backend):
    scribble_during("run(['cat'], input=b'')", tmp_path)


def scribble_during(call, folder):
    job = f"""
    import contextlib, pathlib
    is_served = {"server" in call}
    pipe = os.pipe()

    async def job(server):
        await {call}
    """
    in_fork(job + SCRIBBLER, cwd=folder)


@pytest.mark.parametrize("call", ["stdout=[PIPE, Path('/dev/stdout')]", "sandbox=box"])
def test_the_name_of_a_closed_stream_opens_nothing(tmp_path, call):
    if "sandbox" in call and not aiochild.features().sandbox:
        pytest.skip("no sandbox here")
    code = f"""
        from contextlib import suppress
        from pathlib import Path
        from aiochild._kernel import fds

        os.close(1)
        fds.plug_closed_streams()  # as the command line does
        box = aiochild.Sandbox(write=["/dev/stdout"])
        with suppress(OSError):
            aiochild.run_sync(["touch", "made"], check=False, **(dict(stdout=None) | dict({call})))
    """
    in_fork(code, cwd=tmp_path)
    assert not (tmp_path / "made").exists()
