"""The last commit, as its users would get it."""

import subprocess
import sys
from pathlib import Path

ROOT = Path(__file__).parents[2]


def call(*argv, **options):
    subprocess.run(argv, check=True, **options)


def heading(text):
    print(f"\n== {text}", flush=True)


def clone(scratch):
    call("git", "clone", "-q", ROOT, scratch / "source")
    call("git", "log", "-1", "--oneline", cwd=scratch / "source")
    return scratch / "source"


def wheels(source):
    """The folder with them and the sdist."""
    heading("Building the wheels")
    call(sys.executable, source / "tools/build_wheels.py")
    return source / "dist"


def environment(folder, *requirements, python=sys.executable, **options):
    """The `python` of a new one."""
    call(python, "-m", "venv", folder)
    call(folder / "bin/pip", "install", "-q", "--no-cache-dir", *requirements, **options)
    return folder / "bin/python"


def exercise(python, source, *backends, **options):
    script = source / "tests/manual/exercise.py"
    call(python, "-P", "-Werror", script, *backends, cwd="/", **options)
