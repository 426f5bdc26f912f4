"""A real seccomp filter, to stand in for old kernels and sandboxes. It needs no root.

A filter cannot be removed, so install it only in an interpreter that the test started.
"""

import ctypes
import errno
import platform
import struct

_EVERYWHERE = {"pidfd_send_signal": 424, "pidfd_open": 434, "clone3": 435, "close_range": 436}
_EVERYWHERE |= {
    "pidfd_getfd": 438,
    "mount_setattr": 442,
    "landlock_create_ruleset": 444,
    "landlock_add_rule": 445,
    "landlock_restrict_self": 446,
}
# name: (x86-64, aarch64)
_BY_CPU = {
    "chdir": (80, 49),
    "clone": (56, 220),
    "dup3": (292, 24),
    "epoll_ctl": (233, 21),
    "eventfd2": (290, 19),
    "execve": (59, 221),
    "fcntl": (72, 25),
    "getdents64": (217, 61),
    "getpriority": (140, 141),
    "getsockopt": (55, 209),
    "ioctl": (16, 29),
    "kcmp": (312, 272),
    "memfd_create": (319, 279),
    "madvise": (28, 233),
    "mount": (165, 40),
    "mprotect": (10, 226),
    "openat": (257, 56),
    "pipe2": (293, 59),
    "prctl": (157, 167),
    "prlimit64": (302, 261),
    "recvmsg": (47, 212),
    "rt_sigaction": (13, 134),
    "rt_sigprocmask": (14, 135),
    "sendmsg": (46, 211),
    "setgroups": (116, 159),
    "setns": (308, 268),
    "setpgid": (109, 154),
    "setpriority": (141, 140),
    "setresgid": (119, 149),
    "setresuid": (117, 147),
    "setsockopt": (54, 208),
    "setsid": (112, 157),
    "signalfd4": (289, 74),
    "socketpair": (53, 199),
    "timerfd_create": (283, 85),
    "timerfd_settime": (286, 86),
    "unshare": (272, 97),
    "waitid": (247, 95),
}
_LOAD, _EQUALS, _RETURN = 0x20, 0x15, 0x06
_ALLOW, _ERRNO = 0x7FFF0000, 0x00050000


def refuse(call, error=errno.ENOSYS, *, where=None):
    """Makes `call` fail in this thread and its children; `where=(n, v)`: only if arg n is v."""
    number = _EVERYWHERE.get(call) or _BY_CPU[call][platform.machine() == "aarch64"]
    rest = [] if where is None else [(_LOAD, 0, 0, 16 + 8 * where[0]), (_EQUALS, 0, 1, where[1])]
    rest.append((_RETURN, 0, 0, _ERRNO | error))
    program = [(_LOAD, 0, 0, 0), (_EQUALS, 0, len(rest), number), *rest, (_RETURN, 0, 0, _ALLOW)]
    code = ctypes.create_string_buffer(b"".join(struct.pack("HBBI", *step) for step in program))
    header = struct.pack("HP", len(program), ctypes.addressof(code))
    prctl = ctypes.CDLL(None, use_errno=True).prctl
    zero, one = ctypes.c_long(0), ctypes.c_long(1)
    no_new_privileges, set_seccomp, filter_mode = 38, 22, ctypes.c_long(2)
    if prctl(no_new_privileges, one, zero, zero, zero) or prctl(set_seccomp, filter_mode, header):
        raise OSError(ctypes.get_errno(), "cannot install a seccomp filter")


def like_docker():
    refuse("clone3")
    for call in ("close_range", "unshare", "setns", "mount", "pidfd_getfd", "kcmp"):
        refuse(call, errno.EPERM)


def without_pidfds():
    refuse("clone3")  # not EPERM, which would keep glibc from starting threads
    refuse("pidfd_open", errno.EPERM)
    refuse("pidfd_send_signal", errno.EPERM)
    refuse("waitid", errno.EPERM, where=(0, 3))


def like_linux_6_1():
    """Pidfds, but no group signal and no exit info."""
    refuse("pidfd_send_signal", errno.EINVAL, where=(3, 4))
    refuse("ioctl", errno.ENOTTY, where=(1, 0xC040FF0B))
