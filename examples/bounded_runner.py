"""A runner for commands that you do not control: it always answers, and on time."""

import asyncio

import aiochild


async def run_bounded(script: str, timeout: float) -> str:
    try:
        result = await aiochild.run(
            aiochild.shell(script),
            timeout=timeout,
            grace=0.5,
            linger=0.1,
            contain="tree",
            max_output=10_000,
            stderr=aiochild.STDOUT,
            text=True,
            check=False,
        )
    except aiochild.ChildTimeout as error:
        return f"timed out, after printing {error.result.stdout!r}"
    except aiochild.OutputLimitExceeded:
        return "printed too much"
    except aiochild.ChildError as error:
        return str(error)
    assert result.returncode is not None
    return f"{result.returncode.describe()}, after printing {result.stdout!r}"


async def main() -> None:
    scripts = ["echo fine", "echo stuck; trap '' TERM; sleep 60", "yes", "setsid sleep 60 & exit 3"]
    verdicts = await asyncio.gather(*(run_bounded(script, timeout=1) for script in scripts))
    for script, verdict in zip(scripts, verdicts, strict=True):
        print(f"{script}\n  {verdict}")


if __name__ == "__main__":
    asyncio.run(main())
