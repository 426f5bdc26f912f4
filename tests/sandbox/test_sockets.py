"""The tree reaches its own sockets and those beneath `write`, and no others."""

import os
import select
import socket
from contextlib import ExitStack

from aiochild import Sandbox
from tests.sandbox.hosts import (
    AS_WE_ARE,
    MECHANISMS,
    on_each_isolation,
    on_each_isolation_once,
    on_each_kernel,
    on_hosts,
)
from tests.sandbox.support import REFUSALS, assert_refused, assert_works, attempt

UNREACHED = {*REFUSALS, "ECONNREFUSED", "ENETUNREACH", "EPIPE"}
on_both_mechanisms_and_kernels = on_hosts(*MECHANISMS, abis=(2,))


def unix_server(stack, address, kind=socket.SOCK_STREAM):
    server = stack.enter_context(socket.socket(socket.AF_UNIX, kind))
    server.bind(os.fspath(address))
    if kind == socket.SOCK_STREAM:
        server.listen()
    return server


def reached(*servers):
    ready = select.select(servers, [], [], 0)[0]
    return [server in ready for server in servers]


def connect(server):
    return f"socket.socket({server.family:d}).connect({server.getsockname()!r})"


@on_each_kernel
def test_unix_sockets_outside_cannot_be_reached(work):
    with ExitStack() as stack:
        by_path, abstract = unix_server(stack, work.parent / "s"), unix_server(stack, "")
        datagrams = unix_server(stack, work.parent / "d", socket.SOCK_DGRAM)
        (work / "link").symlink_to("../s")
        statements = [
            connect(by_path),
            connect(abstract),
            "socket.socket(socket.AF_UNIX).connect('link')",
            "socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM).sendto(b'x', '../d')",
            "socket.socketpair(socket.AF_UNIX, socket.SOCK_DGRAM)[0].sendto(b'x', '../d')",
        ]
        assert_refused(statements, Sandbox([work]), UNREACHED, cwd=work)
        assert_refused([connect(by_path)], Sandbox([work], network=True))
        assert reached(by_path, abstract, datagrams) == [False] * 3
        assert_works(statements, None, cwd=work)
        assert reached(by_path, abstract, datagrams) == [True] * 3


@on_both_mechanisms_and_kernels
def test_unix_sockets_of_its_own_or_beneath_write_can_be_reached(work):
    own = "s = socket.socket(socket.AF_UNIX); s.bind({}); s.listen(); "
    own += "socket.socket(socket.AF_UNIX).connect(s.getsockname())"
    with ExitStack() as stack:
        inside, named = unix_server(stack, work / "s"), unix_server(stack, work.parent / "n")
        statements = [connect(inside), connect(named), "socket.socketpair()"]
        statements += [own.format(name) for name in ("''", "'own'", "os.environ['TMPDIR'] + '/s'")]
        assert_works(statements, Sandbox([work, work.parent / "n"]), cwd=work)
        assert reached(inside, named) == [True, True]


@on_each_kernel
def test_the_hosts_loopback_cannot_be_reached():
    with (
        socket.create_server(("127.0.0.1", 0)) as tcp,
        socket.socket(type=socket.SOCK_DGRAM) as udp,
    ):
        udp.bind(("127.0.0.1", 0))
        by_tcp = [
            connect(tcp),
            f"socket.socket().connect(('0.0.0.0', {tcp.getsockname()[1]}))",
        ]
        by_udp = (
            "s = socket.socket(type=socket.SOCK_DGRAM); s.settimeout(5); "
            f"s.connect({udp.getsockname()}); s.send(b'x')"
        )
        by_stealth = [
            f"socket.socket().sendto(b'x', socket.MSG_FASTOPEN, {tcp.getsockname()})",
            f"socket.socket(2, 1, 262).connect({tcp.getsockname()})",  # MPTCP
        ]
        assert_refused(by_tcp, Sandbox(), UNREACHED)
        assert "done" not in attempt([*by_stealth, f"{by_udp}; s.recv(1)"], Sandbox()).values()
        assert reached(tcp, udp) == [False, False]
        assert_works([*by_tcp, by_udp], Sandbox(network=True))
        assert reached(tcp, udp) == [True, True]


@on_each_isolation
def test_other_kinds_of_socket_cannot_be_made():
    statements = [
        "socket.socket(socket.AF_INET, socket.SOCK_RAW, 1)",
        "socket.socket(socket.AF_PACKET, socket.SOCK_RAW)",
        "socket.socket(40)",  # vsock
        "socket.socket(socket.AF_NETLINK, socket.SOCK_RAW, 15)",  # the events of devices
        "socket.socketpair(socket.AF_TIPC)",
    ]
    assert_refused(statements, Sandbox())


@on_both_mechanisms_and_kernels
def test_the_tree_has_a_loopback_of_its_own():
    talk = (
        "s = socket.socket(); s.bind(({!r}, 0)); s.listen(); c = socket.socket(); "
        "c.connect(('localhost', s.getsockname()[1])); c.send(b'ping'); "
        "assert os.read(s._accept()[0], 9) == b'ping'"
    )
    assert_works([talk.format(address) for address in ("127.0.0.1", "0.0.0.0")], Sandbox())


@on_each_isolation_once
def test_it_can_list_the_interfaces():
    statements = [
        "assert (1, 'lo') in socket.if_nameindex()",
        "check(libc.getifaddrs(ctypes.byref(ctypes.c_void_p())))",
    ]
    assert_works(statements, Sandbox())


@on_hosts(*MECHANISMS, roots=AS_WE_ARE)
def test_abstract_sockets_count_as_network():
    with ExitStack() as stack:
        assert_works([connect(unix_server(stack, ""))], Sandbox(network=True))
