"""Boots Debian's kernels under qemu. It needs Debian 12, whose kernel is Linux 6.1."""

import os
import re
import subprocess
import tempfile
from pathlib import Path

CACHE = Path(os.environ.get("XDG_CACHE_HOME", Path.home() / ".cache"), "aiochild-tests")
KEYRING = "/usr/share/keyrings/debian-archive-keyring.gpg"


def apt(architecture, *arguments, folder=None):
    """Runs an apt program with lists of its own, as if nothing were installed."""
    home = CACHE / architecture
    settings = {
        "APT::Architecture": architecture,
        "APT::Architectures": architecture,
        "Dir::Etc::SourceList": home / "sources.list",
        "Dir::State::Lists": home / "lists",
        "Dir::State::Status": os.devnull,
        "Dir::Cache": home,
    }
    flags = [f"-o{name}={value}" for name, value in settings.items()]
    if not any(home.glob("lists/*_Sources*")):
        (home / "lists").mkdir(parents=True, exist_ok=True)
        listing = ["apt-get", "indextargets", "--format=$(REPO_URI)", "Codename: bookworm"]
        mirror = subprocess.check_output([*listing, "Origin: Debian"], text=True).split()[0]
        (home / "sources.list").write_text(
            f"deb-src [signed-by={KEYRING}] {mirror} bookworm main\n"
        )
        subprocess.run(["apt-get", *flags, "-qq", "update"], check=True)
    argv = [arguments[0], *flags, *arguments[1:]]
    return subprocess.check_output(argv, cwd=folder, text=True)


def unpacked(package, architecture, *, with_needs=False):
    """The folder with a package's files. It installs nothing."""
    folder = CACHE / architecture / package
    if not folder.exists():
        names = [package]
        if package == "kernel":
            needs = apt(architecture, "apt-cache", "depends", f"linux-image-{architecture}")
            names = re.findall(r"linux-image-\d\S+", needs)[:1]
        elif with_needs:
            plan = apt(architecture, "apt-get", "-s", "--no-install-recommends", "install", package)
            names = re.findall(r"^Inst (\S+)", plan, re.MULTILINE)
        with tempfile.TemporaryDirectory() as downloads:
            apt(architecture, "apt-get", "-qq", "download", *names, folder=downloads)
            for archive in Path(downloads).iterdir():
                subprocess.run(["dpkg-deb", "-x", archive, folder], check=True)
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
