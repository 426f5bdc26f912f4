"""Runs a command in a closed sandbox, shows what it was refused, and runs it again with that."""

import asyncio
import sys

import aiochild

FETCH = "import socket, sys; print(socket.create_connection(('127.0.0.1', sys.argv[1])).recv(99))"


def approves(denial: aiochild.Denial) -> bool:
    """The child chooses what to ask for, so a real program asks a person, or checks a policy."""
    return denial.target.startswith("127.0.0.1:")


async def run_asking(command: list[str]) -> aiochild.Result[str]:
    allowed: list[str] = []
    while True:
        box = aiochild.Sandbox(network=allowed)
        result = await aiochild.run(command, sandbox=box, text=True, check=False, timeout=60)
        for denial in result.denials:
            print(f"refused: {denial.action} {denial.target}")
        # The target of a refused "connect" or "resolve" has the form of an item of the list.
        more = [each.target for each in result.denials if approves(each)]
        if result.returncode == 0 or set(more) <= set(allowed):
            return result
        allowed += more
        print(f"trying again with network={allowed}")


async def main() -> None:
    def greet(_: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        writer.write(b"hello from the host")
        writer.close()

    async with await asyncio.start_server(greet, "127.0.0.1", 0) as server:
        port = server.sockets[0].getsockname()[1]
        result = await run_asking([sys.executable, "-c", FETCH, str(port)])
    print(result.stdout or result.stderr, end="")


if __name__ == "__main__":
    asyncio.run(main())
