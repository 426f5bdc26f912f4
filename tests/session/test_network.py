"""A session whose sandbox has a list of destinations."""

import anyio

from aiochild import Denial, Limits, Sandbox, ShellSession
from tests.network.conftest import host, world  # noqa: F401
from tests.network.support import on_each_mechanism
from tests.network.world import PRIVATE
from tests.session.support import say


@on_each_mechanism
def test_lines_reach_what_is_listed_and_each_hears_its_own_denials(world):  # noqa: F811
    world.serve(80)
    allowed, refused = "cat </dev/tcp/index.example.org/80", "cat </dev/tcp/other.example.org/80"
    sandbox = Sandbox(network=["index.example.org"])

    async def main():
        async with ShellSession(sandbox=sandbox, limits=Limits(processes=3)) as session:
            for _ in range(2):
                for _ in range(2):
                    result = await session.run(refused, check=False)
                    assert result.denials == (Denial("resolve", "other.example.org"),)
                    assert (await session.run(allowed)).denials == ()
                assert await say(session, allowed) == f"{PRIVATE}:80"
                result = await session.run("sleep 60 | sleep 60 | sleep 60", check=False)
                assert result.stopped_by == "processes"  # So the second round has a new relay.

    anyio.run(main)
