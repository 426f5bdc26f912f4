"""Builds a small Python for musl from Debian's source, once, as Debian has none to install."""

import os
import shutil
import subprocess
import tempfile
import venv
from pathlib import Path

from tests.manual.machines import CACHE, apt

VERSION = "python3.11"


def musl_python(cpu):
    """The folder that it is installed in. It has no module that needs another library."""
    home = CACHE / f"musl-{cpu}"
    if not home.exists():
        with tempfile.TemporaryDirectory() as scratch:
            shutil.move(_build(cpu, Path(scratch)), home)
    return home


def _build(cpu, scratch):
    print(f"building Python for musl on {cpu}", flush=True)
    venv.create(scratch / "zig", with_pip=True)
    subprocess.run([scratch / "zig/bin/pip", "install", "-q", "ziglang"], check=True)
    (zig,) = scratch.glob("zig/lib/*/site-packages/ziglang/zig")
    apt("amd64", "apt-get", "-qq", "source", "--download-only", VERSION, folder=scratch)
    subprocess.run(["tar", "-xf", *scratch.glob("*.orig.tar.?z")], cwd=scratch, check=True)
    (source,) = scratch.glob("Python-*")
    # `--build` decides how extensions are named. Debian's musl lacks some calls that zig's has.
    script = f"""
        ./configure -q --host={cpu}-linux-musl --build=x86_64-unknown-linux-musl --enable-ipv6 \\
            --with-build-python=/usr/bin/{VERSION} --with-pkg-config=no --disable-test-modules \\
            ac_cv_file__dev_ptmx=yes ac_cv_file__dev_ptc=no ac_cv_buggy_getaddrinfo=no \\
            ac_cv_func_preadv2=no ac_cv_func_pwritev2=no
        grep -Ev '^_(crypt|ctypes|decimal)' Modules/Setup.stdlib >Modules/Setup.local
        make -s Makefile
        make -s -j2 python pybuilddir.txt
    """
    settings = {
        "CC": f"{zig} cc -target {cpu}-linux-musl -dynamic",
        "AR": f"{zig} ar",
        "READELF": shutil.which("readelf"),
        "CFLAGS": "-w -g0 -fno-sanitize=all",
        "OPT": "-O1 -DNDEBUG -fwrapv",
        "MODULE_BUILDTYPE": "static",
    }
    subprocess.run(["sh", "-ec", script], cwd=source, env=os.environ | settings, check=True)

    home, library = scratch / "home", scratch / "home/lib" / VERSION
    shutil.copytree(source / "Lib", library, ignore=shutil.ignore_patterns("test", "tests"))
    shutil.copy(next(source.glob("build/*/_sysconfigdata*.py")), library)
    (library / "lib-dynload").mkdir()
    (home / "bin").mkdir()
    shutil.copy(source / "python", home / "bin")
    subprocess.run([f"/usr/bin/{VERSION}", "-m", "compileall", "-q", library], check=True)
    return home
