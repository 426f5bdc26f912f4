"""Runs the last commit under the sanitizers, and its wheels with musl and on an aarch64 kernel.

    python -m tests.manual.platforms [sanitizers] [musl] [aarch64]

It needs Debian 12 on x86-64, with gcc, make, musl, python3.11, qemu-system-arm and cpio. The first
run builds Python for musl twice, and keeps both in ~/.cache/aiochild-tests.
"""

import os
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

from tests.manual.machines import boot, unpacked
from tests.manual.musl import VERSION, musl_python
from tests.manual.release import call, clone, environment, exercise, heading, wheels

# By build, the flags that go last, where they undo the build's own -fno-sanitize. The portable one
# forks and has libc everywhere, so ASan can follow it into the child and the keeper. The usual one
# has no libc there, which leaves the checks that trap.
SANITIZERS = {
    "portable": "-DAC_PORTABLE -fsanitize=address,undefined -fno-sanitize-recover=all",
    "usual": "-fsanitize=undefined -fsanitize-undefined-trap-on-error",
}
NOT_STATIC = 'for word; do shift; case $word in -static | -s) ;; *) set -- "$@" "$word"; esac; done'
# For the keeper, which does not get our environment.
BUILT_IN_OPTIONS = """
__attribute__((weak)) const char *__asan_default_options(void) {{ return "{0}"; }}
__attribute__((weak)) const char *__ubsan_default_options(void) {{ return "{0}"; }}
"""
INIT = """#!/bin/busybox sh
/bin/busybox mkdir -p /usr/tools /proc /dev /tmp
/bin/busybox --install -s /usr/tools
export PATH=/usr/tools
ln -sf /bin/busybox /bin/sh
mount -t proc proc /proc; mount -t devtmpfs dev /dev; mkdir /dev/pts /dev/shm
mount -t devpts pts /dev/pts; mount -t tmpfs tmp /tmp; ip link set lo up
setsid sh -c '/usr/bin/{python} /exercise.py; /musl/bin/python /exercise.py' </dev/null 2>&1 | cat
poweroff -f
"""


def sanitizers(scratch, source):
    runtime = subprocess.check_output(["gcc", "-print-file-name=libasan.so"], text=True).strip()
    scratch.chmod(0o1777)  # for the reports of a child that is another user
    # A report in a child would go unseen on its stderr. Python itself leaks at exit.
    options = f"log_path={scratch}/report:detect_leaks=0:verify_asan_link_order=0"
    (header := scratch / "options.h").write_text(BUILT_IN_OPTIONS.format(options))
    for build, flags in SANITIZERS.items():
        heading(f"The {build} build, with {flags}")
        settings, backends, script = {}, [], f'exec gcc "$@" -g -Werror {flags}'
        if build == "portable":
            settings = {"LD_PRELOAD": runtime, "PYTHONMALLOC": "malloc"}
            settings["ASAN_OPTIONS"] = settings["UBSAN_OPTIONS"] = options
            backends = ["clone", "vfork"]
            script = f"{NOT_STATIC}\n{script} -include {header}"
        (compiler := scratch / f"{build}-cc").write_text(f"#!/bin/sh\n{script}\n")
        compiler.chmod(0o755)
        python = environment(scratch / build, source, env=os.environ | {"CC": str(compiler)})
        try:
            exercise(python, source, *backends, env=os.environ | settings)
        finally:
            reports = "".join(path.read_text() for path in scratch.glob("report.*"))
            # ASan also warns of each child's stack, which it does not know.
            assert "ERROR" not in reports and "runtime error" not in reports, reports


def install(dist, tag, folder):
    """Installs the wheel, and what it needs, for another platform."""
    (wheel,) = dist.glob(f"*{tag}*.whl")
    target = ["--platform", tag, "--python-version", VERSION.removeprefix("python")]
    pip = [sys.executable, "-m", "pip", "install", "-q", "--only-binary=:all:", "--no-compile"]
    call(*pip, *target, "--target", folder, wheel)
    call(f"/usr/bin/{VERSION}", "-m", "compileall", "-q", folder)


def musl_home(dist, cpu, folder):
    shutil.copytree(musl_python(cpu), folder)
    install(dist, f"musllinux_1_2_{cpu}", folder / "lib" / VERSION / "site-packages")
    return folder


def musl(scratch, source, dist):
    heading("The musllinux wheel on x86-64")
    exercise(musl_home(dist, "x86_64", scratch / "musl") / "bin/python", source)


def aarch64(scratch, source, dist):
    heading("The manylinux and musllinux wheels on an aarch64 kernel")
    root = scratch / "guest"
    for package in (unpacked(VERSION, "arm64", with_needs=True), unpacked("musl", "arm64")):
        shutil.copytree(package, root, symlinks=True, dirs_exist_ok=True)
    shutil.copy(unpacked("busybox-static", "arm64") / "bin/busybox", root / "bin")
    call(f"/usr/bin/{VERSION}", "-m", "compileall", "-q", root / "usr/lib" / VERSION)
    install(dist, "manylinux_2_17_aarch64", root / "usr/lib/python3/dist-packages")
    musl_home(dist, "aarch64", root / "musl")
    shutil.copy(source / "tests/manual/exercise.py", root)
    (root / "init").write_text(INIT.format(python=VERSION))
    (root / "init").chmod(0o755)
    qemu = ["qemu-system-aarch64", "-M", "virt", "-cpu", "cortex-a57"]
    assert boot(qemu, "arm64", root, "console=ttyAMA0").count("exercise passed") == 2


def main(chosen):
    on_wheels = {"musl": musl, "aarch64": aarch64}
    if unknown := chosen - {"sanitizers", *on_wheels}:
        sys.exit(f"there is no check named {unknown.pop()}")
    with tempfile.TemporaryDirectory() as name:
        source = clone(scratch := Path(name))
        if "sanitizers" in chosen:
            sanitizers(scratch, source)
        if names := sorted(chosen & on_wheels.keys(), reverse=True):
            dist = wheels(source)
            for each in names:
                on_wheels[each](scratch, source, dist)
    print("platforms passed")


if __name__ == "__main__":
    main(set(sys.argv[1:]) or {"sanitizers", "musl", "aarch64"})
