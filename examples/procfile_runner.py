"""Starts the services of a Procfile in order, with prefixed output, and stops them in reverse."""

import asyncio
import socket
import sys
import tempfile
from contextlib import AsyncExitStack

import aiochild

with socket.create_server(("127.0.0.1", 0)) as probe:
    PORT = probe.getsockname()[1]

PROCFILE = """\
web: exec "$PYTHON" -um http.server --bind 127.0.0.1 $PORT
worker: trap 'echo draining; exit' TERM; echo waiting for jobs; while :; do sleep 1 & wait; done
"""
READY = {"web": aiochild.when_listening(PORT), "worker": aiochild.when_output("waiting")}


def service(name: str, script: str, folder: str) -> aiochild.Service:
    def show(line: object) -> None:
        print(f"{name:<6} | {line}", flush=True)

    return aiochild.supervise(
        aiochild.shell(script, cwd=folder, extra_env={"PORT": str(PORT), "PYTHON": sys.executable}),
        ready=READY.get(name),
        stderr=aiochild.STDOUT,
        text=True,
        on_stdout=show,
        on_exit=lambda result: show(f"ended with {result.returncode}"),
    )


async def main(folder: str) -> None:
    async with AsyncExitStack() as running:
        for line in PROCFILE.splitlines():
            name, _, script = line.partition(": ")
            await running.enter_async_context(service(name, script, folder))
        print("all are up")  # A real runner would now wait for Ctrl-C.


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as empty:
        asyncio.run(main(empty))
