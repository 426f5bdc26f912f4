"""An HTTP proxy, for the programs whose resolver cannot reach the relay's name server.

It reads one request's head, and from then on the connection is a tunnel to that one server.
"""

from __future__ import annotations

from collections.abc import Awaitable, Callable, Iterable
from urllib.parse import urlsplit

import h11

from .._kernel import fds
from .._loops.reactor import Reactor
from .._model.sandbox import parse_destination
from . import sockets
from .access import Endpoint, parse_host
from .names import Refused
from .tunnel import Tunnel

LONGEST_HEAD = 64 * 1024

_OF_ONE_HOP = (b"keep-alive", b"proxy-connection", b"proxy-authorization")
_DRAINS = 16


async def serve(
    loop: Reactor, tunnel: Tunnel, reach: Callable[[Endpoint], Awaitable[fds.Fd]]
) -> None:
    """`reach` connects to a server, or raises `Refused` or an `OSError`."""
    child = tunnel.child
    try:
        request, rest = await _read_request(loop, child)
        endpoint, path = _destination_of(request)
    except h11.RemoteProtocolError as error:
        return await _refuse(loop, child, error.error_status_hint, "Bad or overlong request")
    except ValueError:
        return await _refuse(loop, child, 400, "This proxy takes CONNECT and http:// URLs")

    is_connect = request.method == b"CONNECT"
    tunnel.owes_server = bool(rest) or not is_connect
    try:
        server = await reach(endpoint)
    except Refused:
        return await _refuse(loop, child, 403, f"The sandbox does not allow {endpoint}")
    except OSError as error:
        return await _refuse(loop, child, 502, f"Cannot reach {endpoint}: {error.strerror}")
    with server:
        if is_connect:
            await sockets.send(loop, child, b"HTTP/1.1 200 Connected\r\n\r\n")
            await tunnel.run(server, rest)
        else:
            line = b"%b %b HTTP/%b" % (request.method, path, request.http_version)
            head = _head(line, _closing(request.headers.raw_items()))
            await tunnel.run(server, head + rest, _Answer().rewrite)


async def _read_request(loop: Reactor, child: fds.Fd) -> tuple[h11.Request, bytes]:
    """The request's head, and what came after it."""
    parser, room = h11.Connection(h11.SERVER, LONGEST_HEAD - 1), LONGEST_HEAD
    while (event := parser.next_event()) is h11.NEED_DATA:
        data = await sockets.receive(loop, child, room)
        room -= len(data)
        parser.receive_data(data)
    if not isinstance(event, h11.Request):
        raise ConnectionAbortedError
    return event, parser.trailing_data[0]


def _destination_of(request: h11.Request) -> tuple[Endpoint, bytes]:
    """The server that the request is for, and the path to ask it for."""
    authority = target = request.target.decode("ascii")
    path, usual_port = "", 443
    if request.method != b"CONNECT":
        url = urlsplit(target)
        if url.scheme != "http":
            raise ValueError(target)
        authority, usual_port = url.netloc.rpartition("@")[2], 80
        path = "/" + target[len(f"http://{url.netloc}") :].removeprefix("/")
    host, ports = parse_destination(authority)
    if "*" in host:
        raise ValueError(target)
    return Endpoint(parse_host(host), ports[0] if len(ports) == 1 else usual_port), path.encode()


async def _refuse(loop: Reactor, child: fds.Fd, status: int, why: str) -> None:
    """Gives the reason in the status line too, which is all that some programs show."""
    reason = why.encode("ascii", "replace")
    headers = [(b"Content-Type", b"text/plain"), (b"Content-Length", b"%d" % (len(reason) + 1))]
    head = _head(b"HTTP/1.1 %d %b" % (status, reason), _closing(headers))
    await sockets.send(loop, child, head + reason + b"\n")
    sockets.end_sending(child)
    for _ in range(_DRAINS):  # To close with bytes unread would be a reset, and hide the reason.
        if not await sockets.receive(loop, child, LONGEST_HEAD):
            break


def _closing(headers: Iterable[tuple[bytes, bytes]]) -> list[tuple[bytes, bytes]]:
    """The headers of a message that is the last on its connection."""
    kept, options = [], []
    for name, value in headers:
        if name.lower() == b"connection":
            options += [each.strip() for each in value.lower().split(b",")]
        elif name.lower() not in _OF_ONE_HOP:
            kept.append((name, value))
    options = [each for each in options if each not in (b"keep-alive", b"close", b"")]
    return [*kept, (b"Connection", b", ".join([*options, b"close"]))]


def _head(first_line: bytes, headers: Iterable[tuple[bytes, bytes]]) -> bytes:
    return b"\r\n".join([first_line, *(b"%b: %b" % header for header in headers), b"", b""])


class _Answer:
    """Marks the server's answer as its last. Otherwise the child might send its next request,
    for whichever server, down the same tunnel."""

    def __init__(self) -> None:
        self._parser: h11.Connection | None = h11.Connection(h11.CLIENT, LONGEST_HEAD)
        # h11 reads only the answer to a request that it has sent. This one admits every answer.
        headers = [("Host", ""), ("Upgrade", "any")]
        self._parser.send(h11.Request(method="GET", target="/", headers=headers))

    def rewrite(self, data: bytes) -> bytes:
        if (parser := self._parser) is None:
            return data
        parser.receive_data(data)
        heads = b""
        try:
            while isinstance(
                event := parser.next_event(), h11.InformationalResponse | h11.Response
            ):
                line = b"HTTP/%b %d %b" % (event.http_version, event.status_code, event.reason)
                headers, is_final = event.headers.raw_items(), isinstance(event, h11.Response)
                heads += _head(line, _closing(headers) if is_final else headers)
                if is_final or event.status_code == 101:
                    self._parser = None
                    return heads + parser.trailing_data[0]
        except h11.RemoteProtocolError:
            raise ConnectionAbortedError from None
        return heads
