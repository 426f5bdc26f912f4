"""Children in a trio nursery: none outlives it."""

import trio

import aiochild


async def greet(name: str) -> None:
    result = await aiochild.run(["echo", "hello,", name], text=True)
    print(result.stdout, end="")


async def main() -> None:
    async with trio.open_nursery() as outer:
        server = await outer.start(aiochild.run, ["sleep", "60"])
        async with trio.open_nursery() as inner:
            for name in ("one", "two"):
                inner.start_soon(greet, name)
        outer.cancel_scope.cancel()
    print(f"the server was {server.returncode.describe()}")


if __name__ == "__main__":
    trio.run(main)
