"""An asyncio server that hashes each request in a child, while it serves the others."""

import asyncio

import aiochild


async def serve(reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
    try:
        result = await aiochild.run(["sha256sum"], input=await reader.readline(), timeout=10)
        writer.write(result.stdout[:16])
    except (aiochild.ChildError, OSError) as error:
        writer.write(f"error: {error}".encode())
    finally:
        writer.close()


async def ask(port: int, word: str) -> str:
    reader, writer = await asyncio.open_connection("127.0.0.1", port)
    writer.write(f"{word}\n".encode())
    answer = await reader.read()
    writer.close()
    return f"{word}: {answer.decode()}"


async def main() -> None:
    async with await asyncio.start_server(serve, "127.0.0.1", 0) as server:
        port = server.sockets[0].getsockname()[1]
        answers = await asyncio.gather(*(ask(port, word) for word in ("one", "two", "three")))
    print(*answers, sep="\n")


if __name__ == "__main__":
    asyncio.run(main())
