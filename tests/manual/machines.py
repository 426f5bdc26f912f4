"""Boots Debian's kernels under qemu. It needs Debian 12, whose kernel is Linux 6.1."""

import os
import re
import subprocess
from pathlib import Path

CACHE = Path(os.environ.get("XDG_CACHE_HOME", Path.home() / ".cache"), "aiochild-tests")


def unpacked(package, architecture):
    """The folder with a package's files. It keeps its own lists, and installs nothing."""
    home = CACHE / architecture
    settings = {
        "APT::Architecture": architecture,
        "APT::Architectures": architecture,
        "Dir::State::Lists": home / "lists",
        "Dir::State::Status": os.devnull,
        "Dir::Cache": home,
    }
    apt = [f"-o{name}={value}" for name, value in settings.items()]
    folder = home / package
    if not folder.exists():
        (home / "lists").mkdir(parents=True, exist_ok=True)
        subprocess.run(["apt-get", *apt, "-qq", "update"], check=True)
        if package == "kernel":
            needs = subprocess.check_output(
                ["apt-cache", *apt, "depends", f"linux-image-{architecture}"], text=True
            )
            package = re.search(r"linux-image-\d\S+", needs)[0]
        subprocess.run(["apt-get", *apt, "-qq", "download", package], cwd=home, check=True)
        (archive,) = home.glob(f"{package}_*.deb")
        subprocess.run(["dpkg-deb", "-x", archive, folder], check=True)
        archive.unlink()
    return folder


def boot(qemu, architecture, folder, arguments):
    """Runs `folder/init` as PID 1. Shows the console, and returns its text."""
    image = folder.with_suffix(".cpio")
    with image.open("wb") as file:
        subprocess.run("find . | cpio -o -Hnewc --quiet", shell=True, cwd=folder, stdout=file)
    (kernel,) = unpacked("kernel", architecture).glob("boot/vmlinuz-*")
    argv = [*qemu, "-nographic", "-no-reboot", "-nic", "none", "-smp", "2", "-m", "3G"]
    argv += ["-kernel", kernel, "-initrd", image, "-append", f"quiet panic=-1 {arguments}"]
    console = []
    with subprocess.Popen(argv, stdin=subprocess.DEVNULL, stdout=subprocess.PIPE) as machine:
        for line in machine.stdout:
            console.append(line.decode(errors="replace").rstrip().rpartition("\x1b[2J")[2])
            print(console[-1], flush=True)
    return "\n".join(console)
