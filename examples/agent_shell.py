"""An agent's shell tool: it keeps its state, and is bounded in time, output, memory and reach."""

import asyncio
import sys
import tempfile

import aiochild
from aiochild import Limits, Sandbox, ShellSession


async def shell_tool(session: ShellSession, line: str, timeout: float = 60) -> str:
    """What the model gets to read."""
    try:
        result = await session.run(
            line,
            timeout=timeout,
            stderr=aiochild.STDOUT,
            text=True,
            errors="replace",
            max_output=200,
            keep="ends",
        )
    except aiochild.ChildError as error:
        result = error.result
    notes = [
        f"stopped by {result.stopped_by}" if result.stopped_by else f"exit {result.returncode}"
    ]
    notes += [f"{name} runs on as {pid}" for pid, name in result.leftovers]
    # With these the model can ask its user for exactly the access that it lacks.
    notes += [f"not allowed to {action} {target}" for action, target in result.denials]
    return f"{result.stdout}[{'; '.join(notes)}]"


async def main(workspace: str) -> None:
    async with ShellSession(
        cwd=workspace,
        env={"PATH": "/usr/local/bin:/usr/bin:/bin", "HOME": workspace, "PYTHON": sys.executable},
        sandbox=Sandbox(write=[workspace], network=["index.example.org"]),
        limits=Limits(memory=1 << 30, processes=256),
    ) as session:
        await session.run("mkdir site && cd site && echo hello >index.html")
        server = await session.start('"$PYTHON" -um http.server -b 127.0.0.1 0', text=True)
        log = ""
        while " (http" not in log and server.returncode is None:
            await asyncio.sleep(0.02)
            log += await server.read()
        port = log.partition(" port ")[2].split()[0]

        for line, timeout in (
            (r"get() { { printf 'GET / HTTP/1.0\n\n' >&0; tail -n1; } <>/dev/tcp/$1/$2; }", 60),
            (f"get 127.0.0.1 {port}", 60),
            ("get elsewhere.example.org 80", 60),
            ("seq 1000000", 60),
            ("cd /; echo thinking; sleep 60", 1),
            ("ls", 60),
        ):
            print(f"$ {line}\n{await shell_tool(session, line, timeout)}")
        print("the server says:", await server.read())


if __name__ == "__main__":
    if aiochild.features().isolation not in ("namespaces", "supervisor"):
        raise SystemExit("this machine cannot enforce such a sandbox: see `aiochild doctor`")
    with tempfile.TemporaryDirectory() as folder:
        asyncio.run(main(folder))
