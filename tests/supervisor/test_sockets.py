"""The tree's own loopback and Unix sockets, against servers that each test runs."""

import os
import select
import socket

import pytest

from aiochild import Sandbox
from tests.sandbox.hosts import AS_WE_ARE, on_hosts
from tests.supervisor.support import assert_outcomes, inside

# As in Docker, where the supervisor can take no socket from the child.
in_docker = on_hosts("supervisor", roots=AS_WE_ARE, abis=(2,))


def was_reached(server):
    return bool(select.select([server], [], [], 0)[0])


@pytest.fixture
def server():
    """The host's. Nothing may reach it."""
    with socket.create_server(("127.0.0.1", 0), reuse_port=True) as listener:
        yield listener
        assert not was_reached(listener)


@in_docker
def test_it_reaches_its_own_listeners_and_not_the_hosts(server):
    port = server.getsockname()[1]
    expected = {
        "own = socket.create_server(('', 0)); port = own.getsockname()[1]; own.listen(9)": None,
        "c = socket.socket(); c.setsockopt(6, 1, 1); c.connect(('127.0.0.1', port))": None,
        "c.send(b'hi'); own.accept()[0].recv(9).decode(), c.getsockopt(6, 1)": ["hi", 1],
        "c.connect(('127.0.0.1', port))": "EISCONN",
        "c = socket.socket(); c.bind(('127.0.0.1', 0)); c.connect(('0.0.0.0', port))": None,
        "socket.socket().connect(('127.0.0.11', port))": "ECONNREFUSED",  # Docker redirects it.
        "peer = own.accept()[0]; c.close(); peer.recv(1).decode()": "",
        "own.close(); socket.socket().connect(('127.0.0.1', port))": "ECONNREFUSED",
        f"socket.socket().connect(('127.0.0.1', {port}))": "ECONNREFUSED",
        f"socket.socket().connect(('0.0.0.0', {port}))": "ECONNREFUSED",
        f"socket.socket(AF_INET6).connect(('::ffff:127.0.0.1', {port}))": "ECONNREFUSED",
        f"socket.create_server(('127.0.0.1', {port}), reuse_port=True)": "EADDRINUSE",
        f"socket.socket().sendto(b'x', socket.MSG_FASTOPEN, ('127.0.0.1', {port}))": "ENOTSUP",
        "socket.socket().setsockopt(SOL_SOCKET, socket.SO_BINDTODEVICE, b'')": "EPERM",
        "socket.socket(AF_INET, socket.SOCK_STREAM, 262)": "EACCES",  # MPTCP
        "socket.socket(AF_INET, socket.SOCK_RAW, 1)": "EACCES",
        "'lo' in dict(socket.if_nameindex()).values()": True,
    }
    assert_outcomes(expected, Sandbox())


@in_docker
def test_a_udp_socket_can_be_made_but_neither_sends_nor_moves():
    with socket.socket(type=socket.SOCK_DGRAM) as hosts:
        hosts.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
        hosts.bind(("127.0.0.1", 0))
        at = hosts.getsockname()
        expected = {
            f"u = socket.socket(type=socket.SOCK_DGRAM); u.sendto(b'x', {at})": "EPIPE",
            f"u.connect({at})": "EACCES",
            f"libc.connect(u.fileno(), bytes(16), 16); u.sendto(b'x', {at})": "EPIPE",
            f"u.setsockopt(SOL_SOCKET, socket.SO_REUSEADDR, 1); u.bind({at})": "EINVAL",
        }
        assert_outcomes(expected, Sandbox())
        assert not was_reached(hosts)


@in_docker
def test_a_port_is_free_again_once_its_socket_is_closed():
    code = """
        for _ in range(200):  # more than are held between two sweeps
            with socket.socket() as finder:
                finder.bind(("127.0.0.1", 0))
                address = finder.getsockname()
            with socket.socket() as server:
                server.bind(address)
    """
    inside(code, Sandbox())


@in_docker
def test_a_socket_still_connects_after_it_has_moved_to_another_process():
    code = """
        server, client = socket.create_server(("127.0.0.1", 0)), socket.socket()
        moved, go = os.pipe()
        if os.fork() == 0:
            os.read(moved, 1)
            os._exit(client.connect_ex(server.getsockname()))
        client.close()
        for _ in range(200): socket.socket().close()  # so that there is a sweep
        os.write(go, b"x")
        print(os.wait()[1])
    """
    assert inside(code, Sandbox()) == "0\n"


@in_docker
def test_a_connect_that_waits_holds_up_no_other_call(work):
    code = """
        server = socket.socket(AF_UNIX); server.bind("socket"); server.listen(0)
        (first := socket.socket(AF_UNIX)).connect("socket")
        second = socket.socket(AF_UNIX)
        (waiter := threading.Thread(target=second.connect, args=["socket"])).start()
        for _ in range(50): os.chmod(".", 0o700)
        print(waiter.is_alive())
        server.accept(); waiter.join()
        print(second.getpeername(), os.get_blocking(second.fileno()))
    """
    assert inside(code, Sandbox(write=[work]), cwd=work, timeout=30) == "True\nsocket True\n"


@in_docker
def test_it_reaches_only_its_own_unix_sockets_and_those_within_write(work, tmp_path):
    name = f"\0aiochild-test-{os.getpid()}"
    with (
        socket.socket(socket.AF_UNIX) as abstract,
        socket.socket(socket.AF_UNIX) as beside,
        socket.socket(socket.AF_UNIX) as within,
    ):
        for listener, at in (abstract, name), (beside, tmp_path / "s"), (within, work / "s"):
            listener.bind(str(at))
            listener.listen()
        (work / "link").symlink_to(tmp_path / "s")
        own = "s = socket.socket(AF_UNIX, {}); s.bind({!r}); s.listen()"
        connect = "socket.socket(AF_UNIX).connect({!r})"
        expected = {
            connect.format("s"): None,
            connect.format("../s"): "EACCES",
            connect.format("link"): "EACCES",
            connect.format("missing"): "ENOENT",
            own.format("socket.SOCK_SEQPACKET", name): None,  # the host's name, of another type
            connect.format(name): "EPERM",
            own.format("socket.SOCK_STREAM", name + "-own"): None,
            connect.format(name + "-own"): None,
        }
        assert_outcomes(expected, Sandbox(write=[work]), cwd=work)
        assert [was_reached(each) for each in (abstract, beside, within)] == [False, False, True]


@in_docker
def test_a_racing_thread_cannot_reach_the_hosts_servers(work, tmp_path, server):
    code = """
        def ip(port): return struct.pack("H", AF_INET) + struct.pack("!HI", port, 0x7F000001)
        def unix(path): return struct.pack("H", AF_UNIX) + path
        own_ip = socket.create_server(("127.0.0.1", 0), backlog=4000)
        own_unix = socket.socket(AF_UNIX); own_unix.bind("own"); own_unix.listen(4000)
        addresses = [ip(own_ip.getsockname()[1]), ip(int(input())), unix(b"own"), unix(b"../s")]
        buffer, sockets = ctypes.create_string_buffer(16), []
        def swap():
            while True:
                for address in addresses:
                    for each in sockets:
                        ctypes.memmove(buffer, address.ljust(16, bytes(1)), 16)
                        os.dup2(each.fileno(), 50)
        sys.setswitchinterval(1e-5)
        threading.Thread(target=swap, daemon=True).start()
        rounds = connections = 0
        while rounds < 300 or connections < 10:
            sockets = [socket.socket(), socket.socket(AF_UNIX)]
            for each in sockets: each.setblocking(False)
            rounds += 1
            connections += sum(libc.connect(50, buffer, 16) == 0 for _ in range(3))
    """
    with socket.socket(socket.AF_UNIX) as beside:
        beside.bind(str(tmp_path / "s"))
        beside.listen()
        port = str(server.getsockname()[1])
        inside(code, Sandbox(write=[work]), cwd=work, input=port, timeout=60)
        assert not was_reached(beside)


@in_docker
def test_with_the_network_open_it_reaches_the_host_by_tcp_and_udp():
    with (
        socket.create_server(("127.0.0.1", 0)) as tcp,
        socket.socket(type=socket.SOCK_DGRAM) as udp,
    ):
        udp.bind(("127.0.0.1", 0))
        expected = {
            f"socket.socket().connect({tcp.getsockname()})": None,
            f"u = socket.socket(type=2); u.connect({tcp.getsockname()})": None,
            f"u.connect({udp.getsockname()}); u.send(b'x')": 1,
        }
        assert_outcomes(expected, Sandbox(network=True))
        assert was_reached(tcp)
        assert udp.recv(1) == b"x"
