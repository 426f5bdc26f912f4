"""A race in an anyio task group: the first child to answer wins, and the rest are stopped."""

import anyio

import aiochild


async def main() -> None:
    async def contend(name: str, seconds: int) -> None:
        script = aiochild.shell('sleep "$1"; echo "$2"', str(seconds), name)
        result = await aiochild.run(script, text=True)
        print(f"{result.stdout.strip()} won")
        group.cancel_scope.cancel()

    async with anyio.create_task_group() as group:
        group.start_soon(contend, "tortoise", 60)
        group.start_soon(contend, "hare", 0)


if __name__ == "__main__":
    anyio.run(main)
