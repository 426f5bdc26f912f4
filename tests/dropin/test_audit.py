"""Every spawn is audited and logged, whichever interface asked for it."""

import asyncio
import logging

import pytest

import aiochild
from tests.support import in_host

pytestmark = [pytest.mark.anyio, pytest.mark.usefixtures("installed")]


async def through_asyncio(argv, **options):
    await (await asyncio.create_subprocess_exec(*argv, **options)).wait()


async def through_run(argv, **options):
    await aiochild.run(argv, check=False, **options)


async def through_spawn(argv, **options):
    async with aiochild.spawn(argv, **options):
        pass


@pytest.fixture(params=[through_asyncio, through_run, through_spawn])
def call(request):
    return request.param


async def test_the_event_has_the_program_arguments_directory_and_environment(call, spawns):
    await call(["name", "x"], executable="/bin/true", cwd="/", env={"A": "b"})
    await call(["true"])
    assert spawns == [
        ("/bin/true", ("name", "x"), "/", {"A": "b"}),
        ("true", ("true",), None, None),
    ]


async def test_starts_and_exits_are_logged_without_the_environment(call, caplog):
    with caplog.at_level(logging.DEBUG, "aiochild"):
        await call(["/bin/sh", "-c", "exit 3"], env={"TOKEN": "secret"})
        with pytest.raises(FileNotFoundError):
            await call(["/no/such/program"], env={"TOKEN": "secret"})
    records = [record for record in caplog.records if record.name == "aiochild"]
    started, exited, failed = (record.getMessage() for record in records)
    assert started.endswith("started: /bin/sh -c 'exit 3'") and "exited with code 3" in exited
    assert "could not start" in failed and "/no/such/program" in failed
    assert {record.levelno for record in records} == {logging.DEBUG}
    assert "secret" not in caplog.text and "TOKEN" not in caplog.text


def test_a_hook_can_refuse_a_spawn():
    code = """
        aiochild.install()
        refusal = PermissionError(13, "not on the list", "true")
        def refuse(event, args):
            if event == "aiochild.spawn":
                raise refusal
        sys.addaudithook(refuse)
        async def main():
            before = os.listdir("/proc/self/fd")
            for start in (asyncio.create_subprocess_exec("true", stdout=PIPE), run(["true"])):
                try:
                    await start
                except PermissionError as error:
                    print(error.errno, children(), os.listdir("/proc/self/fd") == before)
        go(main)
    """
    assert in_host(code) == "13 [] True\n" * 2
