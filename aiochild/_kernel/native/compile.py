"""Compiles the C core. It runs at build time, and is not part of the wheel."""

from __future__ import annotations

import functools
import os
import re
import shlex
import shutil
import subprocess
import sys
import sysconfig
from collections.abc import Sequence
from pathlib import Path

SOURCES = Path(__file__).parent
KEEPER = "aiochild-keeper"
SUPERVISOR = "aiochild-supervisor"
FREE_THREADED = bool(sysconfig.get_config_var("Py_GIL_DISABLED"))

_COMMON = ["-std=gnu11", "-O2", "-Wall", "-Wextra", "-fPIC", f"-I{SOURCES}"]
# These come after the user's flags, so that nothing can put a library call into the child.
_NO_LIBC = [
    "-ffreestanding",
    "-fno-stack-protector",
    "-fno-sanitize=all",
    "-fno-lto",
    "-U_FORTIFY_SOURCE",
]


class Compiler:
    """Builds into one folder, with `CC` and `CFLAGS` unless told otherwise."""

    def __init__(self, folder: Path, command: Sequence[str] = ()) -> None:
        self.folder = folder
        program = list(command) or shlex.split(os.environ.get("CC", "")) or [_find_compiler()]
        self._command = [*program, *_COMMON, *shlex.split(os.environ.get("CFLAGS", ""))]

    def build(self, name: str, *arguments: str | Path) -> Path:
        output = self.folder / name
        subprocess.run([*self._command, *arguments, "-o", output], check=True)
        return output

    def child_objects(self) -> list[Path]:
        """All that runs between clone and exec."""
        return self._without_libc("child")

    def _without_libc(self, program: str) -> list[Path]:
        return [
            self.build(f"{program}-{source.stem}.o", *_NO_LIBC, "-c", source)
            for source in _sources(program)
        ]

    @functools.cached_property
    def _macros(self) -> str:
        return self.build("macros", "-E", "-dM", SOURCES / "native.h").read_text()

    @functools.cached_property
    def _proc_objects(self) -> list[Path]:
        return self._without_libc("proc")

    @functools.cached_property
    def _keeper_objects(self) -> list[Path]:
        # Compiled apart from the link: given -nostdlib, zig hides libc's headers too.
        return [*self._without_libc("keeper"), *self._proc_objects]

    def keeper(self, child_objects: Sequence[Path]) -> Path:
        # Static even with a libc: its environment is the child's plan, which no loader may read.
        link = ["-static", *(["-nostdlib"] if "#define AC_TRAMPOLINE 1" in self._macros else [])]
        return self.build(KEEPER, *self._keeper_objects, *child_objects, *link, "-s")

    def supervisor(self, child_objects: Sequence[Path]) -> Path | None:
        """The keeper again, with a static libc and the supervisor. None where it cannot be built.

        `STATIC_CC` names the compiler for this part, if `CC` has no static libc.
        """
        if "#define AC_CAN_FILTER 1" not in self._macros:
            return None
        compiler = Compiler(self.folder, shlex.split(os.environ.get("STATIC_CC", "")))
        (trial := self.folder / "trial.c").write_text("int main(void) { return 0; }\n")
        try:
            compiler.build("trial", trial, "-static")
        except subprocess.CalledProcessError:
            print("no static libc (glibc-static), so no sandbox supervisor", file=sys.stderr)
            return None
        parts = self.supervisor_parts(child_objects)
        return compiler.build(SUPERVISOR, *parts, "-static", "-Wl,--gc-sections", "-s")

    def supervisor_parts(self, child_objects: Sequence[Path]) -> list[str | Path]:
        """What a compiler is given for the supervisor's program, however that is linked."""
        keeper = [each for each in self._keeper_objects if each.name != "keeper-plain.o"]
        flags = ["-fstack-protector-strong", "-pthread"]
        return [*_sources("supervisor"), *keeper, *child_objects, *flags]

    def with_core(self, name: str, child_objects: Sequence[Path], *arguments: str | Path) -> Path:
        """Links the parent's side and the child's with the given sources."""
        parent = [*_sources("host"), *_sources("server"), *self._proc_objects]
        return self.build(name, *arguments, *parent, *child_objects, "-pthread")

    def extension(self, child_objects: Sequence[Path]) -> Path:
        import cffi

        headers = Path(sysconfig.get_path("include"))
        if not (headers / "Python.h").exists():
            raise RuntimeError(
                f"building aiochild needs Python.h, which is not in {headers}: "
                "install Python's headers (python3-dev or python3-devel)"
            )
        builder = cffi.FFI()
        for header in re.findall(r'#include "(.*)"', (SOURCES / "api.h").read_text()):
            builder.cdef((SOURCES / header).read_text())
        builder.set_source("aiochild._kernel.native._core", '#include "native.h"')
        glue = self.folder / "_core.c"
        builder.emit_c_code(str(glue))
        if FREE_THREADED:
            name, abi = "_core" + sysconfig.get_config_var("EXT_SUFFIX"), []
        else:
            name, abi = "_core.abi3.so", ["-DPy_LIMITED_API=0x030b0000"]
        return self.with_core(name, child_objects, "-shared", *abi, "-isystem", headers, glue)


def _sources(program: str) -> list[Path]:
    return sorted((SOURCES / program).glob("*.c"))


def _find_compiler() -> str:
    for name in ("cc", "gcc", "clang"):
        if shutil.which(name):
            return name
    raise RuntimeError("building aiochild needs a C compiler: install gcc or clang, or set CC")
