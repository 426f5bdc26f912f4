"""The HTTP proxy, which serves the programs that cannot ask the relay's name server."""

import ast
import os

from aiochild import run_sync
from tests.network.support import client, on_each_mechanism, on_one_mechanism, run_client
from tests.network.world import PRIVATE, UNLISTED, echo

INDEX = "index.example.org"
_ASK = """
def ask(request):
    (connection := proxy()).sendall(request)
    connection.shutdown(socket.SHUT_WR)
    return read_all(connection)
print([outcome(ask, each) for each in eval(sys.argv[1])])
"""


def answers(network, *requests):
    result = run_client(_ASK, network, repr(requests))
    return ast.literal_eval(result.stdout), result.denials


def connect(target):
    return f"CONNECT {target} HTTP/1.1\r\nHost: {target}\r\n\r\n".encode()


@on_each_mechanism
def test_connect_is_held_to_the_list(world):
    world.serve(443, echo)
    refused = ["other.example.org:443", f"{INDEX}:22", f"{UNLISTED}:443", "[::1]:443"]
    requests = map(connect, [*refused, "localhost:443", f"{INDEX}:80"])
    found, denials = answers([INDEX], connect("INDEX.example.org.:443") + b"early", *requests)
    assert found[0] == b"HTTP/1.1 200 Connected\r\n\r\nearly"
    for target, answer in zip(refused, found[1:], strict=False):
        assert answer.startswith(f"HTTP/1.1 403 The sandbox does not allow {target}\r\n".encode())
    assert found[-1].startswith(f"HTTP/1.1 502 Cannot reach {INDEX}:80: Connection ref".encode())
    assert [each.target for each in denials] == [*refused, "localhost:443"]
    assert (world.reached, set(world.asked)) == ([(PRIVATE, 443)], {INDEX})


@on_one_mechanism
def test_a_plain_request_is_the_only_one_on_its_connection(world):
    def show_request(connection):
        connection.sendall(b"HTTP/1.1 100 Continue\r\n\r\n")
        request = b"".join(iter(lambda: connection.recv(999), b""))
        connection.sendall(
            b"HTTP/1.1 200 Fine\r\nConnection: Keep-Alive\r\nX-Y: z\r\n\r\n" + request
        )

    world.serve(80, show_request)
    headers = f"Host: {INDEX}\r\nContent-Length: 4\r\n"
    request = f"PUT http://{INDEX}?a=%20 HTTP/1.1\r\n{headers}Proxy-Connection: keep-alive\r\n\r\n"
    (answer,), _ = answers([INDEX], request.encode() + b"body")
    assert answer.decode() == (
        "HTTP/1.1 100 Continue\r\n\r\nHTTP/1.1 200 Fine\r\nX-Y: z\r\nConnection: close\r\n\r\n"
        f"PUT /?a=%20 HTTP/1.1\r\n{headers}Connection: close\r\n\r\nbody"
    )


@on_one_mechanism
def test_nonsense_gets_an_error_and_is_no_denial(world):
    world.serve(443, echo)
    requests = [b"\x16\x03\x01\xff\r\n\r\n", b"GET / HTTP/1.0\r\n\r\n", b"CONNECT"]
    requests += [b"GET http://[ HTTP/1.0\r\n\r\n", f"GET ftp://{INDEX}/ HTTP/1.0\r\n\r\n".encode()]
    requests += map(connect, [f"{INDEX}:0", f"{INDEX}:65536", "a\x1b[m:443", "é:443", "127.1:443"])
    requests.append(connect("*.example.org:443"))
    overlong = b"GET / HTTP/1.0\r\nX: " + b"x" * 70_000 + b"\r\n\r\n"
    found, denials = answers([INDEX], *requests, overlong, connect(f"{INDEX}:443"))
    assert [each[9:12] for each in found] == [*[b"400"] * len(requests), b"431", b"200"]
    assert denials == ()


@on_one_mechanism
def test_the_callers_own_variables_stay():
    os.environ["ALL_PROXY"] = os.environ["https_proxy"] = "http://proxy.example.org:3128"
    command = client(
        "print([os.environ.get(name) for name in sys.argv[1:]])",
        [INDEX],
        "ALL_PROXY",
        "https_proxy",
        "HTTPS_PROXY",
        "no_proxy",
    )
    result = run_sync(command, extra_env={"https_proxy": None, "no_proxy": "*"})
    assert ast.literal_eval(result.stdout.decode()) == [None, None, None, "*"]
