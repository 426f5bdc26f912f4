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
    terminal = aiochild.Pty(echo=False)
    async with aiochild.spawn([sys.executable, "-q", "-i"], pty=terminal, extra_env=plain) as child:
        assert child.stdin and child.stdout
        await child.stdout.expect(">>> ", timeout=30)
        for expression in ("6 * 7", "__import__('sys').stdin.isatty()"):
            await child.stdin.send(f"{expression}\n".encode())
            prompt = await child.stdout.expect(">>> ", timeout=30)
            print(f"{expression} = {prompt.string[: prompt.start()].strip()}")
        await child.stdin.send(b"exit()\n")
        print(f"python {(await child.wait()).describe()}")


if __name__ == "__main__":
    asyncio.run(main())
