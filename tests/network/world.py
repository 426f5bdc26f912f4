"""A network namespace of a test's own, with a name server and whatever servers the test adds.

It has only a loopback device, so nothing that a test does there can leave the machine.
"""

import ctypes
import fcntl
import os
import selectors
import socket
import struct
import threading
from contextlib import ExitStack, suppress
from pathlib import Path

import dns.message
import dns.rcode
import dns.rdatatype
import dns.rrset
import pytest

from tests.sandbox.hosts import change_user

# The list's rule takes the first for a public address. Its range is withdrawn, and has no owner.
PUBLIC, PRIVATE, UNLISTED = "192.88.99.7", "10.0.0.5", "192.0.2.9"
NAME_SERVER = "127.0.0.53"
ZONE = {
    "index.example.org": PRIVATE,
    "other.example.org": PRIVATE,
    "a.wild.example.org": PUBLIC,
    "b.c.wild.example.org": PUBLIC,
    "home.wild.example.org": "127.0.0.1",
}
FILES = {
    "/etc/hosts": f"127.0.0.1 localhost\n::1 localhost\n{PUBLIC} Pinned.example.org # a comment\n",
    "/etc/resolv.conf": f"search corp.example.org\nnameserver {NAME_SERVER}\n",
    "/etc/nsswitch.conf": "passwd: files\ngroup: files\nhosts: files dns\n",
}

_LIBC = ctypes.CDLL(None, use_errno=True)
_NEW_NETWORK_AND_MOUNTS = 0x40000000 | 0x20000
_BIND, _ALL_PRIVATE = 0x1000, 0x40000 | 0x4000
_SET_FLAGS, _SET_ADDRESS = 0x8914, 0x8916


def enter(folder):
    """Moves this process, which must have one thread, into the new network for good."""
    if os.geteuid() != 0:
        change_user(0)
    if _LIBC.unshare(_NEW_NETWORK_AND_MOUNTS) < 0 or _mount("none", "/", None, _ALL_PRIVATE) < 0:
        pytest.skip("cannot make a network namespace here")
    for path, text in FILES.items():
        (own := Path(folder, os.path.basename(path))).write_text(text)
        assert _mount(own, path, None, _BIND) == 0
    if os.path.isdir("/var/run/nscd"):  # It would look our names up in the real network.
        assert _mount("none", "/var/run/nscd", b"tmpfs", 0) == 0
    for name in [name for name in os.environ if name.lower().endswith("_proxy")]:
        del os.environ[name]
    Path("/proc/sys/net/ipv4/ip_unprivileged_port_start").write_text("0")
    with socket.socket() as control:
        fcntl.ioctl(control, _SET_FLAGS, struct.pack("16sH22x", b"lo", 1))
        for number, address in enumerate((PUBLIC, PRIVATE, UNLISTED)):
            alias = b"lo:%d" % number, socket.AF_INET, socket.inet_aton(address)
            fcntl.ioctl(control, _SET_ADDRESS, struct.pack("16sH2x4s16x", *alias))


def _mount(source, target, kind, flags):
    return _LIBC.mount(os.fsencode(source), target.encode(), kind, ctypes.c_ulong(flags), None)


def has_ipv6():
    with suppress(OSError), socket.create_server(("::1", 0), family=socket.AF_INET6):
        return True
    return False


def greet(connection):
    """Says which address and port the connection came to."""
    connection.sendall("{}:{}".format(*connection.getsockname()).encode())


def echo(connection):
    while data := connection.recv(65536):
        connection.sendall(data)


class World:
    """The servers. Each connection gets a thread, and all have ended when the block is left."""

    def __enter__(self):
        self.asked = []  # the names that reached the name server
        self.reached = []  # the address and port of each connection to a server
        self.zone = dict(ZONE)
        self.before_answer = lambda name: None
        self._threads = []
        self._stack = ExitStack()
        self._selector = self._stack.enter_context(selectors.EpollSelector())
        self._stop, stopped = map(self._stack.enter_context, socket.socketpair())
        self._selector.register(stopped, selectors.EVENT_READ)
        names = self._stack.enter_context(socket.socket(type=socket.SOCK_DGRAM))
        names.bind((NAME_SERVER, 53))
        self._selector.register(names, selectors.EVENT_READ, lambda: self._answer(names))
        self._in_thread(self._dispatch)
        return self

    def __exit__(self, *error):
        self._stop.close()
        for thread in self._threads:
            thread.join(10)
        self._stack.close()

    def serve(self, port, handle=greet, address="0.0.0.0"):
        family = socket.AF_INET6 if ":" in address else socket.AF_INET
        listener = socket.create_server((address, port), family=family, backlog=1024)
        self._stack.enter_context(listener)

        def converse(connection):
            with connection, suppress(OSError):
                handle(connection)

        def accept():
            connection = listener.accept()[0]
            self.reached.append(connection.getsockname()[:2])
            self._in_thread(converse, connection)

        self._selector.register(listener, selectors.EVENT_READ, accept)

    def _in_thread(self, function, *arguments):
        (thread := threading.Thread(target=function, args=arguments, daemon=True)).start()
        self._threads.append(thread)

    def _dispatch(self):
        while True:
            for key, _ in self._selector.select():
                if key.data is None:
                    return
                key.data()

    def _answer(self, server):
        packet, client = server.recvfrom(4096)
        reply = dns.message.make_response(dns.message.from_wire(packet), recursion_available=True)
        question = reply.question[0]
        self.asked.append(name := question.name.to_text(omit_final_dot=True))
        self.before_answer(name)
        if name not in self.zone:
            reply.set_rcode(dns.rcode.NXDOMAIN)
        elif question.rdtype == dns.rdatatype.A:
            for address in self.zone[name].split():
                reply.answer.append(dns.rrset.from_text(question.name, 0, "IN", "A", address))
        server.sendto(reply.to_wire(), client)
