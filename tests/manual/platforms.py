"""Runs the C core's self-test with musl, under the sanitizers, and on an aarch64 kernel.

    python -m tests.manual.platforms

It needs musl-tools, gcc-aarch64-linux-gnu, libc6-dev-arm64-cross, qemu-system-arm and cpio.
"""

import runpy
import subprocess
import tempfile
from pathlib import Path

from tests.manual.machines import boot

TESTS = Path(__file__).parents[1]
Compiler = runpy.run_path(str(TESTS.parent / "aiochild/_kernel/native/compile.py"))["Compiler"]
SANITIZERS = ["-g", "-fsanitize=address,undefined", "-fno-sanitize-recover=all"]


def build(folder, *command):
    print(f"== {' '.join(command)}", flush=True)
    folder.mkdir()
    compiler = Compiler(folder, [*command, "-Werror"])
    objects = compiler.child_objects()
    return compiler.with_core("init", objects, TESTS / "kernel" / "self_test.c"), compiler.keeper(
        objects
    )


with tempfile.TemporaryDirectory() as scratch:
    subprocess.run(build(Path(scratch, "musl"), "musl-gcc"), check=True)
    subprocess.run(build(Path(scratch, "sanitized"), "gcc", *SANITIZERS), check=True)
    _, keeper = build(Path(scratch, "arm"), "aarch64-linux-gnu-gcc", "-static")
    qemu = ["qemu-system-aarch64", "-M", "virt", "-cpu", "cortex-a57"]
    console = boot(qemu, "arm64", keeper.parent, f"console=ttyAMA0 -- /{keeper.name}")
    assert "clone3: ok" in console and "self-test passed" in console
