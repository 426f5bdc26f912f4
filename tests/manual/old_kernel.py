"""Runs pytest on Linux 6.1, which has pidfds but neither group signals nor exit info.

    python -m tests.manual.old_kernel [PYTEST ARGUMENTS]

The guest sees this machine's files read-only. It needs qemu-system-x86 and cpio.
"""

import os
import shlex
import shutil
import sys
import tempfile
from pathlib import Path

from tests.manual.machines import boot, unpacked

# What it takes to mount the host, in the order that they load.
MODULES = [
    *("virtio_ring", "virtio", "virtio_pci_legacy_dev", "virtio_pci_modern_dev", "virtio_pci"),
    *("netfs", "fscache", "9pnet", "9pnet_virtio", "9p"),
]
INIT = """#!/busybox sh
for module in {modules}; do /busybox insmod /$module.ko; done
/busybox mkdir /host
/busybox mount -t 9p -o ro,trans=virtio,cache=loose,msize=512000 host /host
/busybox mount -t devtmpfs dev /host/dev
/busybox mkdir /host/dev/pts /host/dev/shm
/busybox ln -s /proc/self/fd /host/dev/fd
for n in 0:in 1:out 2:err; do /busybox ln -s fd/${{n%:*}} /host/dev/std${{n#*:}}; done
for pair in proc:proc devpts:dev/pts tmpfs:dev/shm tmpfs:tmp cgroup2:sys; do
    /busybox mount -t ${{pair%:*}} none /host/${{pair#*:}}
done
/busybox cp /busybox /host/dev/shm
/busybox ip link set lo up
echo {script} >/host/dev/shm/script
exec /busybox switch_root /host /bin/sh /dev/shm/script
"""
SCRIPT = """
export PATH={path} LANG=C.UTF-8 AIOCHILD_TEST_SLOWDOWN=10 HYPOTHESIS_STORAGE_DIRECTORY=/tmp/h
export AIOCHILD_TEST_CGROUP=/sys
cd {folder} && uname -sr && {pytest} </dev/null 2>&1 | cat
/dev/shm/busybox poweroff -f
"""


def main():
    pytest = ["setsid", "--wait", sys.executable, "-m", "pytest"]  # PID 1 is in no group.
    pytest += ["-q", "-n2", "-pno:cacheprovider", "--timeout=1200"]
    script = SCRIPT.format(
        path=shlex.quote(os.environ["PATH"]),
        folder=shlex.quote(os.getcwd()),
        pytest=f"({shlex.join([*pytest, *sys.argv[1:]])} && echo SUITE PASSED)",
    )
    with tempfile.TemporaryDirectory() as scratch:
        (root := Path(scratch, "root")).mkdir()
        shutil.copy(unpacked("busybox-static", "amd64") / "bin/busybox", root)
        for name in MODULES:
            shutil.copy(next(unpacked("kernel", "amd64").rglob(f"{name}.ko")), root)
        init = INIT.format(modules=" ".join(MODULES), script=shlex.quote(script))
        (root / "init").write_text(init)
        (root / "init").chmod(0o755)
        share = "local,path=/,mount_tag=host,security_model=none,readonly=on,multidevs=remap"
        qemu = ["qemu-system-x86_64", "-accel", "tcg,thread=multi", "-virtfs", share]
        qemu += ["-cpu", "Nehalem"]  # Some wheels need more than qemu's default.
        console = boot(qemu, "amd64", root, "console=ttyS0 mitigations=off")
    return "SUITE PASSED" not in console.splitlines()


if __name__ == "__main__":
    sys.exit(main())
