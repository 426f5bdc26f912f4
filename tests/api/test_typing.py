"""What a type checker makes of the public signatures."""

import os
import shutil
import subprocess
import sys

import pytest

from tests.support import ROOT

PROGRAM = """
import io, pathlib, re
from typing import Unpack, assert_type
import aiochild
from aiochild import CommandLike, CommandOptions, Result, RunOptions

async def git(*words: str, **options: Unpack[RunOptions]) -> Result[str]:
    return await aiochild.run(["git", *words], text=True, **options)

def quietly(command: CommandLike, **options: Unpack[RunOptions]) -> Result[bytes]:
    return aiochild.run_sync(command, **options)

def tool(**options: Unpack[CommandOptions]) -> aiochild.Command:
    return aiochild.Command(["tool"], **options)

async def first_number(stream: aiochild.OutputStream) -> str:
    assert_type(await stream.expect(b"a"), re.Match[bytes])
    return (await stream.expect(re.compile("[0-9]+")))[0]

async def serve(finished: aiochild.FinishedJob) -> aiochild.Service:
    await git("log", keep="ends", stdout=[None, io.StringIO(), pathlib.Path(), print])
    await git("log", keep="all")  # type: ignore[arg-type]
    assert_type(Result(["a"], 1, 0, "", "", 1.0, None), Result[str])
    return aiochild.supervise(tool(ok_codes=[1]), ready=aiochild.when_listening(80), text=True)

async def main() -> None:
    assert_type((await aiochild.run(["a"])).stdout, bytes)
    assert_type((await aiochild.run(["a"], text=True, cwd="/")).stdout, str)
    assert_type((await aiochild.run(["a"], encoding="latin-1")).stderr, str)
    assert_type((await aiochild.pipeline(["a"], ["b"], text=True)).stdout, str)
    async with aiochild.spawn(["a"]) as child:
        assert_type((await child.collect(text=True)).stdout, str)
        assert_type(await child.wait(), aiochild.ExitStatus)
    async with aiochild.ForkServer() as server:
        assert_type(await server.call(len, "a"), int)
    await aiochild.run(["a"], timeuot=1)  # type: ignore[call-overload]
"""


def test_text_gives_str_and_a_misspelt_option_is_caught(tmp_path):
    pytest.importorskip("mypy")
    # As it is installed: mypy then needs `py.typed`, and takes only exported names.
    installed = tmp_path / "site-packages"
    shutil.copytree(ROOT / "aiochild", installed / "aiochild")
    argv = [sys.executable, "-m", "mypy", "--strict", "-c", PROGRAM]
    argv += ["--config-file=", f"--cache-dir={tmp_path}/cache"]
    done = subprocess.run(
        argv,
        cwd=tmp_path,
        env={**os.environ, "PYTHONPATH": str(installed)},
        capture_output=True,
        text=True,
    )
    assert done.returncode == 0, done.stdout + done.stderr
