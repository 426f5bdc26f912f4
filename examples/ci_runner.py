"""Runs the steps of a build side by side: each is shown live, saved to a log, and retried."""

import asyncio
import tempfile
from pathlib import Path

import aiochild

STEPS = {
    "lint": "echo checking; echo clean",
    "fetch": "test -e tried || { touch tried; echo no route >&2; exit 7; }; echo fetched",
    "test": "for n in 1 2 3; do echo case $n; done; echo 1 failed >&2; exit 1",
    "docs": "echo building; sleep 60",
}


def job(name: str, script: str, folder: Path) -> aiochild.Job:
    return aiochild.Job(
        aiochild.shell(script),
        key=name,
        stdout=[aiochild.PIPE, folder / f"{name}.log"],
        on_stdout=lambda line: print(f"{name} | {line}", flush=True),
        idle_timeout=0.5 if name == "docs" else 60,
    )


async def main(folder: Path) -> None:
    jobs = [job(name, script, folder) for name, script in STEPS.items()]
    async with aiochild.run_many(
        jobs, ordered=True, retries=1, cwd=folder, stderr=aiochild.STDOUT, text=True, timeout=600
    ) as finished:
        report = [each async for each in finished]
    for each in report:
        verdict = "passed" if each.error is None else "failed"
        if each.result and each.result.timed_out:
            verdict = "hung"
        print(f"{each.key}: {verdict} at attempt {each.attempts}")


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        asyncio.run(main(Path(scratch)))
