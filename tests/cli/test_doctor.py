"""`aiochild doctor`."""

import dataclasses
import os
import re

import pytest

import aiochild
from tests.cli.support import cli, needs_sandbox
from tests.support import in_host


def rows(text):
    return dict(re.findall(r"^([a-z_]+)  +(\w+)  +\S", text, re.MULTILINE))


def test_it_shows_every_feature(backend):
    done = cli("doctor", text=True)
    found = dataclasses.asdict(aiochild.features())
    words = {True: "yes", False: "no", None: "none"}
    assert rows(done.stdout) == {name: words.get(value, value) for name, value in found.items()}
    assert done.returncode == 0 and "set by AIOCHILD_BACKEND" in done.stdout


def test_it_says_what_a_missing_feature_costs():
    text = in_host("""
        from aiochild._cli import main
        from tests.support import seccomp
        os.environ.pop("AIOCHILD_BACKEND", None)
        seccomp.without_pidfds()
        sys.exit(main(["doctor"]))
    """)
    assert (rows(text)["backend"], rows(text)["pidfd"]) == ("vfork", "no")
    assert "costs a thread" in text and "ExitStatusLost" in text


@needs_sandbox
def test_it_says_why_each_better_isolation_is_not_used():
    done = cli("doctor", text=True, env={**os.environ, "AIOCHILD_ISOLATION": "strict"})
    assert rows(done.stdout)["isolation"] == "strict"
    assert re.findall(r"not (\w+), because \w", done.stdout) == ["namespaces", "supervisor"]


@pytest.mark.parametrize(
    "name", ["AIOCHILD_BACKEND", pytest.param("AIOCHILD_ISOLATION", marks=needs_sandbox)]
)
def test_a_misspelt_variable_is_one_line(name):
    done = cli("doctor", text=True, env={**os.environ, name: "spoon"})
    assert done.returncode == 125 and re.fullmatch(f"aiochild: {name} .*\n", done.stderr)
