"""An HTTP server on loopback that is killed, and comes back."""

import asyncio
import socket
import sys
import tempfile

import aiochild


def free_port() -> int:
    with socket.create_server(("127.0.0.1", 0)) as probe:
        return probe.getsockname()[1]


async def status_line(port: int) -> str:
    reader, writer = await asyncio.open_connection("127.0.0.1", port)
    try:
        writer.write(b"HEAD / HTTP/1.0\r\n\r\n")
        return (await reader.readline()).decode().strip()
    finally:
        writer.close()


async def main(folder: str) -> None:
    port = free_port()
    answers: asyncio.Queue[str] = asyncio.Queue()

    async def ready(child: aiochild.Child) -> bool:
        line = await status_line(port)  # A refused connection means "not yet".
        answers.put_nowait(f"process {child.pid} answers {line}")
        return True

    server = [sys.executable, "-m", "http.server", "--bind", "127.0.0.1", str(port)]
    quiet = aiochild.DEVNULL
    async with aiochild.supervise(
        server, ready=ready, cwd=folder, stdout=quiet, stderr=quiet
    ) as service:
        print(await answers.get())
        service.child.kill()
        print(await answers.get())
        print(f"restarts: {service.restarts}")


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as empty:
        asyncio.run(main(empty))
