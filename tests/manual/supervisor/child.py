"""Makes the calls that the supervisor serves, with random arguments, from inside the sandbox.

Most arguments are nearly right, so that calls get deep into their handlers. host.py runs it.
"""

import ctypes
import errno
import mmap
import os
import random
import socket
import stat
import struct
import sys
import time
from collections import Counter

seconds, seed, secret = float(sys.argv[1]), sys.argv[2], sys.argv[3].encode()
chance = random.Random(seed)
pick = chance.choice
libc = ctypes.CDLL(None, use_errno=True)
WORK, SLOTS = os.getcwdb(), range(20, 32)

NAMES = [
    *(b"a", b"b", b"c", b"a", b"b", b".", b"..", b"", b"deep", b"kept", b"hidden", b"file"),
    *(b"outside", b"socket", b"a (deleted)", b"\n\xff", b"n" * 255, b"n" * 256),
]
STARTS = [
    *(b"", b"", b"", b"", b"", b"deep/kept/", b"hidden/", b"../outside/", WORK + b"/"),
    *(b"/dev/shm/", b"/proc/self/cwd/", b"/proc/%d/cwd/" % os.getppid(), b"./" * 2040),
]
# A page that ends at one that is not mapped.
pages = mmap.mmap(-1, 2 * mmap.PAGESIZE)
pages[: mmap.PAGESIZE] = b"a" * mmap.PAGESIZE
edge = ctypes.addressof(ctypes.c_char.from_buffer(pages)) + mmap.PAGESIZE
libc.munmap(ctypes.c_void_p(edge), ctypes.c_size_t(mmap.PAGESIZE))


def number():
    return pick([0, 1, 2, 16, 24, 128, 4096, 65537, -1, 2**31, 2**63, chance.getrandbits(64)])


def mostly(value):
    return value if chance.random() < 0.95 else number()


def pointer(data):
    return data if chance.random() < 0.97 else pick([0, 8, -8, edge, edge - chance.randrange(20)])


def text():
    start = pick([*STARTS, b"/dev/fd/%d/" % pick(SLOTS)])
    if chance.random() < 0.1:
        return start.rstrip(b"/")
    return start + b"/".join(pick(NAMES) for _ in range(pick([1, 1, 1, 2, 2, 3])))


def path():
    return pointer(text())


def fd():
    return pick([*SLOTS, *SLOTS, -1, -100, 999])


def folder():
    return pick([-100, -100, fd()])


def blob():
    return pointer(pick([bytes(70000), chance.randbytes(64) + bytes(70000)]))


def flags(*bits):
    return mostly(sum(bit for bit in bits if chance.random() < 0.3))


def at_flags():
    return flags(0x100, 0x1000)


def attribute():
    return pointer(pick([b"user.a", b"trusted.a", b"", b"user." + b"a" * 300]))


def open_flags():  # With O_NONBLOCK, since some of the files are FIFOs.
    extra = (os.O_CREAT, os.O_TRUNC, os.O_NOFOLLOW | os.O_CLOEXEC, pick([0, os.O_EXCL]))
    rare = pick([0, 0, 0, 0, os.O_PATH, os.O_DIRECTORY, os.O_TMPFILE])
    return flags(*extra) | pick([0, 0, 1, 2, 3]) | rare | os.O_NONBLOCK


def address():
    port = struct.pack("!H", pick([0, 4000, 4001, 4002]))
    v4 = socket.inet_aton(pick(["127.0.0.1", "127.0.0.2", "0.0.0.0"]))
    v6 = pick([bytes(16), bytes(15) + b"\1", bytes(10) + b"\xff\xff" + v4])
    family, rest = pick(
        [
            (socket.AF_INET, port + v4 + bytes(8)),
            (socket.AF_INET6, port + bytes(4) + v6 + pick([b"", bytes(4), b"\1\0\0\0"])),
            (socket.AF_UNIX, text()[:108]),
            (socket.AF_UNIX, pick([b"\0host", b"\0own", b"\0", b"", b"../outside/socket"])),
            (socket.AF_UNSPEC, bytes(14)),
        ]
    )
    return pointer(struct.pack("H", family) + rest + bytes(200)), mostly(2 + len(rest))


def kind_of_socket():
    kind = pick([1, 1, 1, 2, 3, 5]) | socket.SOCK_NONBLOCK
    return pick([1, 1, 2, 2, 10, 16, 17]), kind, pick([0, 0, 0, 0, 6, 17, 262])


# name: (its numbers on x86-64 and aarch64, and what makes its arguments)
CALLS = {
    "openat": (257, 56, lambda: (folder(), path(), open_flags(), mostly(0o644))),
    "fchmod": (91, 52, lambda: (fd(), mostly(0o755))),
    "fchmodat": (268, 53, lambda: (folder(), path(), mostly(0o755))),
    "fchmodat2": (452, 452, lambda: (folder(), path(), mostly(0o755), at_flags())),
    "fchownat": (260, 54, lambda: (folder(), path(), mostly(0), mostly(0), at_flags())),
    "utimensat": (280, 88, lambda: (folder(), pick([0, path()]), blob(), at_flags())),
    "utimes": (235, None, lambda: (path(), blob())),
    "utime": (132, None, lambda: (path(), blob())),
    "setxattr": (188, 5, lambda: (path(), attribute(), blob(), mostly(4), flags(1, 2))),
    "setxattrat": (463, 463, lambda: (folder(), path(), at_flags(), attribute(), blob(), 16)),
    "fremovexattr": (199, 16, lambda: (fd(), attribute())),
    "file_setattr": (469, 469, lambda: (folder(), path(), blob(), mostly(24), at_flags())),
    "ioctl": (16, 29, lambda: (fd(), pick([0x40086602, 0x401C5820]), blob())),
    "truncate": (76, 45, lambda: (path(), mostly(1))),
    "mkdirat": (258, 34, lambda: (folder(), path(), mostly(0o755))),
    "mknodat": (259, 33, lambda: (folder(), path(), mostly(stat.S_IFIFO | 0o644), 0)),
    "symlinkat": (266, 36, lambda: (path(), folder(), path())),
    "linkat": (265, 37, lambda: (folder(), path(), folder(), path(), flags(0x400, 0x1000))),
    "unlinkat": (263, 35, lambda: (folder(), path(), flags(0x200))),
    "renameat2": (316, 276, lambda: (folder(), path(), folder(), path(), flags(1, 2))),
    "socket": (41, 198, kind_of_socket),
    "bind": (49, 200, lambda: (fd(), *address())),
    "listen": (50, 201, lambda: (fd(), mostly(5))),
    "connect": (42, 203, lambda: (fd(), *address())),
}
column = os.uname().machine == "aarch64"
names = [name for name in CALLS if CALLS[name][column]] + ["openat", "connect", "unlinkat"] * 2


def keep(opened):
    """Moves a new descriptor to a slot, unless it reads the secret."""
    try:
        assert secret not in os.pread(opened, 99, 0), os.readlink(f"/proc/self/fd/{opened}")
    except OSError:
        pass
    os.dup2(opened, pick(SLOTS))
    os.close(opened)


outcomes = Counter()
deadline = time.monotonic() + seconds
while time.monotonic() < deadline:
    name = pick(names)
    words = [ctypes.c_long(each) if isinstance(each, int) else each for each in CALLS[name][2]()]
    result = libc.syscall(CALLS[name][column], *words)
    outcomes[errno.errorcode[ctypes.get_errno()] if result < 0 else "done"] += 1
    if result >= 0 and name in ("openat", "socket"):
        keep(result)
# A leak of descriptors in the supervisor would show as EMFILE, and its death as ENOSYS.
assert not {"EMFILE", "ENFILE", "ENOSYS"} & outcomes.keys(), outcomes
print(outcomes.total(), "calls, of which", outcomes["done"], "succeeded")
os._exit(0)  # `pages` has lost a page
