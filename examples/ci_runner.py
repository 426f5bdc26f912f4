"""Runs the steps of a build side by side, with each line prefixed as it arrives."""

import asyncio

import aiochild

STEPS = {
    "lint": "echo checking; sleep 0.1; echo clean",
    "test": "for n in 1 2 3; do echo case $n; sleep 0.05; done; echo 1 failed >&2; exit 1",
    "docs": "echo building; sleep 60",
}


async def step(name: str, script: str) -> str:
    def show(line: str) -> None:
        print(f"{name} | {line}", flush=True)

    try:
        await aiochild.run(
            aiochild.shell(script),
            text=True,
            on_stdout=show,
            on_stderr=show,
            timeout=600,
            idle_timeout=1,
        )
    except aiochild.ChildTimeout:
        return f"{name}: hung"
    except aiochild.ChildFailed as error:
        return f"{name}: failed with {error.returncode}"
    return f"{name}: passed"


async def main() -> None:
    print(*await asyncio.gather(*(step(*item) for item in STEPS.items())), sep="\n")


if __name__ == "__main__":
    asyncio.run(main())
