"""Builds the sdist, and from it an abi3 wheel for each of glibc and musl on x86-64 and aarch64.

    python3 tools/build_wheels.py [FOLDER]

It needs Python 3.11 or later with its headers, and no compiler or container: it installs zig, a
cross-compiler, in an environment that it then removes. The default folder is dist/.
"""

import argparse
import os
import shlex
import shutil
import subprocess
import sysconfig
import tempfile
import tomllib
import venv
import zipfile
from pathlib import Path

ROOT = Path(__file__).parents[1]
TOOLS = ["auditwheel>=6.4", "build", "patchelf", "wheel", "ziglang"]
# By the wheel's tag, zig's name for the target.
TARGETS = {
    "manylinux_2_17_x86_64": "x86_64-linux-gnu.2.17",
    "manylinux_2_17_aarch64": "aarch64-linux-gnu.2.17",
    "musllinux_1_2_x86_64": "x86_64-linux-musl",
    "musllinux_1_2_aarch64": "aarch64-linux-musl",
}


def call(*argv: str | Path, **variables: str) -> None:
    """Shows the output only if the program fails."""
    done = subprocess.run(
        argv, env=os.environ | variables, stdout=subprocess.PIPE, stderr=subprocess.STDOUT
    )
    if done.returncode:
        command = shlex.join(map(str, argv))
        raise SystemExit(f"{done.stdout.decode(errors='replace')}\nfailed: {command}")


def build(scratch: Path) -> list[Path]:
    venv.create(scratch / "tools", with_pip=True)
    os.environ["PATH"] = f"{scratch}/tools/bin:{os.environ['PATH']}"
    needs = tomllib.loads((ROOT / "pyproject.toml").read_text())["build-system"]["requires"]
    call("pip", "install", *TOOLS, *needs)

    products = scratch / "products"
    call("pyproject-build", "--no-isolation", "--sdist", "-o", products, ROOT)
    (sdist,) = products.iterdir()
    call("tar", "-xf", sdist, "-C", scratch)
    source = scratch / sdist.name.removesuffix(".tar.gz")
    for tag, target in TARGETS.items():
        wheel = cross_compile(source, target, scratch / target)
        # It proves that the wheel needs no more than a tag allows, and gives it that tag.
        call("auditwheel", "repair", "-w", products, wheel)
        if not any(products.glob(f"*{tag}*.whl")):
            raise SystemExit(f"the wheel for {target} does not qualify as {tag}")
    return sorted(products.iterdir())


def cross_compile(source: Path, target: str, folder: Path) -> Path:
    cpu = target.partition("-")[0]
    # Debian's pyconfig.h includes that of the target CPU. The stable ABI is the same on both.
    (headers := folder / "include").mkdir(parents=True)
    ours = Path(sysconfig.get_config_var("INCLUDEDIR"), sysconfig.get_config_var("MULTIARCH"))
    (headers / f"{cpu}-linux-gnu").symlink_to(ours)
    call(
        *("pyproject-build", "--no-isolation", "--wheel", "-o", folder, source),
        CC=f"python -m ziglang cc -target {target} -g0 -isystem {shlex.quote(str(headers))}",
        # zig cannot link glibc statically, and a static program runs with either libc installed.
        STATIC_CC=f"python -m ziglang cc -target {cpu}-linux-musl -g0",
        _PYTHON_HOST_PLATFORM=f"linux-{cpu}",
    )
    (wheel,) = folder.glob("*.whl")
    with zipfile.ZipFile(wheel) as archive:
        if "aiochild/_kernel/native/aiochild-supervisor" not in archive.namelist():
            raise SystemExit(f"the wheel for {target} lacks the sandbox's supervisor")
    if target.endswith("musl"):  # auditwheel knows musl only by the name that Alpine gives it.
        call("wheel", "unpack", "-d", folder / "unpacked", wheel)
        (core,) = folder.rglob("_core.abi3.so")
        call("patchelf", "--replace-needed", "libc.so", f"libc.musl-{cpu}.so.1", core)
        call("wheel", "pack", "-d", folder, *folder.glob("unpacked/*"))
    return wheel


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("folder", nargs="?", type=Path, default=ROOT / "dist")
    folder = parser.parse_args().folder
    if sysconfig.get_config_var("Py_GIL_DISABLED"):
        parser.error("a free-threaded Python cannot build abi3 wheels: use an ordinary one")
    folder.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory() as scratch:
        for product in build(Path(scratch)):
            print(shutil.copy(product, folder))


if __name__ == "__main__":
    main()
