"""A shell tool for an agent: bounded in time, output, memory and reach, and it leaves nothing."""

import asyncio
import tempfile

import aiochild
from aiochild import Limits, Sandbox


async def shell_tool(script: str, workspace: str, timeout: float = 60) -> str:
    """What the model gets to read."""
    try:
        result = await aiochild.run(
            aiochild.shell(script),
            cwd=workspace,
            env={"PATH": "/usr/local/bin:/usr/bin:/bin", "HOME": workspace, "TMPDIR": workspace},
            sandbox=Sandbox(write=[workspace]),
            limits=Limits(memory=1 << 30, processes=256),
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
    notes += [f"stopped {name}, which was left running" for _, name in result.leftovers]
    return f"{result.stdout}[{'; '.join(notes)}]"


async def main(workspace: str, elsewhere: str) -> None:
    for script in (
        "echo hello >note && cat note",
        "seq 1000000",
        f"touch {elsewhere}/file",
        "setsid sleep 60 &",
        "echo thinking; sleep 60",
    ):
        print(f"$ {script}\n{await shell_tool(script, workspace, timeout=2)}")


if __name__ == "__main__":
    if not aiochild.features().sandbox:
        raise SystemExit("this kernel cannot enforce a sandbox: see `aiochild doctor`")
    with tempfile.TemporaryDirectory() as one, tempfile.TemporaryDirectory() as other:
        asyncio.run(main(one, other))
