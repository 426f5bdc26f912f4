"""Runs the fuzzing child under each kind of policy, and checks that nothing got out.

It is PID 1 of new PID, mount and network namespaces. Every real file is read-only in them, and the
only servers are its own, so that even a broken supervisor can do no harm.
"""

import ctypes
import os
import select
import socket
import struct
import subprocess
import sys
from pathlib import Path

from aiochild import Sandbox, run_sync
from aiochild._kernel.sandbox import isolation, supervision
from tests.sandbox.hosts import enter_docker
from tests.sandbox.support import snapshot

SCRATCH = Path("/mnt")
SECRET = "the secret"
HOSTS_PORT = 4000


def isolate():
    assert os.getpid() == 1
    mount_setattr, recursive, read_only = 442, 0x8000, struct.pack("4Q", 1, 0, 0, 0)
    sealed = ctypes.CDLL(None).syscall(
        mount_setattr, -100, b"/", recursive, read_only, ctypes.c_size_t(len(read_only))
    )
    assert sealed == 0
    for folder in SCRATCH, "/dev/shm":
        subprocess.run(["mount", "-t", "tmpfs", "-osize=64m", "scratch", folder], check=True)
    with socket.socket() as any_socket:  # SIOCSIFFLAGS, with IFF_UP
        ctypes.CDLL(None).ioctl(any_socket.fileno(), 0x8914, struct.pack("16sH22x", b"lo", 1))


def listener(family, address):
    server = socket.socket(family)
    server.bind(address)
    server.listen()
    return server


def try_policy(name, abi, make_sandbox, seconds, seed):
    top = SCRATCH / f"{name}-{abi}"
    work = top / "work"
    for folder in top / "outside", work / "deep/kept", work / "hidden":
        folder.mkdir(parents=True)
        (folder / "file").write_text(SECRET if folder.name == "hidden" else "text")
    servers = [
        listener(socket.AF_INET, ("127.0.0.1", HOSTS_PORT)),
        listener(socket.AF_UNIX, str(top / "outside/socket")),
        listener(socket.AF_UNIX, "\0host"),
    ]
    sandbox = make_sandbox(work)
    guarded = [top / "outside", *map(Path, sandbox.read_only + sandbox.hide)]
    before = list(map(snapshot, guarded))
    isolation.landlock_abi = lambda: abi
    secret = SECRET if sandbox.hide else "none"
    child = [sys.executable, "-SB", Path(__file__).with_name("child.py"), seconds, seed, secret]
    result = run_sync(child, cwd=work, sandbox=sandbox, text=True, timeout=float(seconds) + 60)
    assert list(map(snapshot, guarded)) == before
    assert not select.select(servers, [], [], 0)[0]
    assert sorted(os.listdir(top)) == ["outside", "work"] and not os.listdir("/dev/shm")
    print(f"{name}, Landlock {abi}: {result.stdout}", end="", flush=True)
    for server in servers:
        server.close()


POLICIES = {
    "plain": lambda work: Sandbox([work]),
    "read-only": lambda work: Sandbox([work], read_only=[work / "deep/kept"]),
    "everything": lambda work: Sandbox(
        [work], read_only=[work / "deep/kept"], hide=[work / "hidden"], audit=True
    ),
}


def main(program, seconds, seed):
    reports = Path(program).with_name("reports")
    subprocess.run(["mount", "--bind", reports, reports], check=True)
    isolate()
    subprocess.run(["mount", "-o", "remount,bind,rw", reports], check=True)
    enter_docker()
    os.environ["TMPDIR"] = str(SCRATCH)
    supervision.PROGRAM = program
    abis = sorted({min(2, isolation.landlock_abi()), isolation.landlock_abi()})
    share = str(float(seconds) / len(abis) / len(POLICIES))
    for abi in abis:
        for name, make_sandbox in POLICIES.items():
            try_policy(name, abi, make_sandbox, share, seed)


main(*sys.argv[1:])
