"""What a type checker makes of the public signatures."""

import subprocess
import sys

import pytest

from tests.support import ROOT

PROGRAM = """
from typing import assert_type
import aiochild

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
    argv = [sys.executable, "-m", "mypy", "--strict", "--follow-imports=silent", "-c", PROGRAM]
    argv += ["--config-file=", f"--cache-dir={tmp_path}"]
    done = subprocess.run(argv, cwd=ROOT, capture_output=True, text=True)
    assert done.returncode == 0, done.stdout + done.stderr
