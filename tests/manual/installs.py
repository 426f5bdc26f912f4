"""Installs the last commit as users do, and runs it outside the checkout.

    python -m tests.manual.installs [PYTHON...]

Each PYTHON, or else this one, installs it from source beside the lowest versions that the metadata
allows. Name the oldest, the newest and a free-threaded one. It needs x86-64, gcc and clang.
"""

import os
import re
import shutil
import sys
import tempfile
import tomllib
from pathlib import Path

from tests.manual.release import call, clone, environment, exercise, heading, wheels

# All that the tour and the exercise run.
PROGRAMS = "bash cat chmod grep id ls seq setsid sh sleep tail true tty uname wc"
# What leans on trio, anyio and rich. The exercise has cloudpickle.
ON_THE_FLOORS = "(trio and clone3) or draws_a_bar"


def wheel_with_no_compiler(scratch, source, dist):
    heading("The wheel, with no compiler")
    scratch.chmod(0o755)  # The exercise runs a program as another user.
    (programs := scratch / "programs").mkdir()
    for name in PROGRAMS.split():
        (programs / name).symlink_to(shutil.which(name))
    bare = {name: value for name, value in os.environ.items() if name != "CC"}
    bare["PATH"] = str(programs)
    (wheel,) = dist.glob("*manylinux*x86_64.whl")
    python = environment(scratch / "wheel", wheel, env=bare)
    call(python, source / "examples/tour.py", cwd="/", env=bare)
    call(python.with_name("aiochild"), "run", "-t5", "true", cwd="/", env=bare)
    exercise(python, source, env=bare)


def sdist_with_clang(scratch, source, dist):
    heading("The sdist, with clang")
    clang = os.environ | {"CC": "clang", "CFLAGS": "-Werror"}
    exercise(environment(scratch / "clang", *dist.glob("*.tar.gz"), env=clang), source)


def git_url(scratch, source):
    heading("A git URL")
    exercise(environment(scratch / "git", f"git+{source.as_uri()}"), source)


def lowest_versions(folder, source, python):
    metadata = tomllib.loads((source / "pyproject.toml").read_text())
    project = metadata["project"]
    extras = project["optional-dependencies"]
    trio = [need for need in extras["test"] if need.startswith("trio")]
    needs = [*metadata["build-system"]["requires"], *project["dependencies"], *extras["cli"], *trio]
    floors = sorted({re.sub(">=", "==", need) for need in needs})
    heading(f"From source on {python}, with {', '.join(floors)}")
    python = environment(folder, *floors, "editables", python=python)
    # In a copy of its own, as the tests import the package that lies beside them.
    copy = shutil.copytree(source, folder / "source")
    call(folder / "bin/pip", "install", "-q", "--no-build-isolation", *floors, f"-e{copy}[test]")
    exercise(python, copy)
    pytest = ["-m", "pytest", "-q", "-n2", "-Wignore::SyntaxWarning"]  # old code on a new Python
    call(python, *pytest, "-k", ON_THE_FLOORS, cwd=copy)


def main(pythons):
    with tempfile.TemporaryDirectory() as name:
        source = clone(scratch := Path(name))
        dist = wheels(source)
        wheel_with_no_compiler(scratch, source, dist)
        sdist_with_clang(scratch, source, dist)
        git_url(scratch, source)
        for index, python in enumerate(pythons):
            lowest_versions(scratch / f"lowest-{index}", source, python)
    print("installs passed")


if __name__ == "__main__":
    main(sys.argv[1:] or [sys.executable])
