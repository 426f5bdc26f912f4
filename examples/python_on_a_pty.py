"""Drives `python -i` on a terminal, as a person at a keyboard would."""

import asyncio
import sys

import aiochild


async def main() -> None:
    # A dumb terminal keeps colours and cursor movements out of the output.
    plain = {
        "TERM": "dumb",
        "PYTHON_BASIC_REPL": "1",
        "PYTHONSTARTUP": None,
        "PYTHON_HISTORY": "/dev/null",
    }
    async with (
        asyncio.timeout(30),
        aiochild.spawn([sys.executable, "-q", "-i"], pty=True, extra_env=plain) as child,
    ):
        assert child.stdin and child.stdout
        await child.stdout.receive_until(b">>> ")
        for expression in ("6 * 7", "__import__('sys').stdin.isatty()"):
            await child.stdin.send(f"{expression}\n".encode())
            screen = await child.stdout.receive_until(b">>> ")  # the echo, then the answer
            print(f"{expression} = {screen.splitlines()[-1].decode()}")
        await child.stdin.send(b"exit()\n")
        print(f"python {(await child.wait()).describe()}")


if __name__ == "__main__":
    asyncio.run(main())
