"""Reads from a raw socket which connections a network namespace has refused.

_kernel/sandbox/network.py makes the socket, and a filter that lets two kinds of segment through.
"""

from __future__ import annotations

import _socket
import ipaddress
import socket
import struct
from collections.abc import Collection
from contextlib import suppress

from .._kernel import fds
from .._kernel.sandbox.network import (
    OWN_IPV4,
    OWN_IPV6,
    TCP_ACK,
    TCP_RESET,
    TCP_SYN,
    Address,
    Route,
)
from . import host_files, sockets
from .access import Endpoint

_TCP_HEADER = struct.Struct("!HHIIBBHHH")
_LONGEST_HEADERS = 60 + _TCP_HEADER.size
_IP_PKTINFO = 8
_BATCH = 1024  # more than the socket's buffer holds


def read(raw: fds.Fd, routes: Collection[Route]) -> list[Endpoint]:
    """The refusals since the last call."""
    refused: dict[Endpoint, None] = {}
    with sockets.borrowed(raw) as borrower, suppress(BlockingIOError):
        for _ in range(_BATCH):
            packet, (sender, *_) = borrower.recvfrom(_LONGEST_HEADERS)
            source = ipaddress.ip_address(sender.partition("%")[0])
            # Only IPv4 shows its own header.
            segment = packet[(packet[0] & 0xF) * 4 :] if source.version == 4 else packet
            source_port, port, sequence, _, _, flags, *_ = _TCP_HEADER.unpack_from(segment)
            if not flags & TCP_SYN:
                refused[Endpoint(source, source_port)] = None
                continue
            address = ipaddress.IPv4Address(packet[16:20])
            if not any(port == route.port and address in route.network for route in routes):
                _reset(borrower, (address, port), (source, source_port), sequence)
    return _without_own(list(refused))


def _reset(
    raw: _socket.socket, server: tuple[Address, int], client: tuple[Address, int], sequence: int
) -> None:
    """Answers a SYN that a listener's filter has dropped, as the kernel would with no listener.
    The raw socket then shows this reset like any other."""

    def segment(checksum: int) -> bytes:
        acknowledged, size, flags = (sequence + 1) % 2**32, 5 << 4, TCP_RESET | TCP_ACK
        return _TCP_HEADER.pack(server[1], client[1], 0, acknowledged, size, flags, 0, checksum, 0)

    addresses = server[0].packed + client[0].packed
    summed = addresses + struct.pack("!HH", socket.IPPROTO_TCP, _TCP_HEADER.size) + segment(0)
    checksum = -int.from_bytes(summed) % 0xFFFF  # which is the sum in ones' complement, inverted
    sender = socket.IPPROTO_IP, _IP_PKTINFO, struct.pack("4x4s4x", server[0].packed)
    with suppress(OSError):  # The child's kernel sends the SYN again.
        raw.sendmsg([segment(checksum)], [sender], 0, (str(client[0]).encode(), 0))


def _without_own(refused: list[Endpoint]) -> list[Endpoint]:
    """A program that waits for its own server to start has been refused nothing. So a connection
    to the loopback counts only if the host has a server there, as under the supervisor."""
    listening: set[Endpoint] = set()
    if any(_is_loopback(each) for each in refused):
        with suppress(OSError):  # No descriptor is free.
            listening = host_files.listening_endpoints()

    def counts(endpoint: Endpoint) -> bool:
        if not _is_loopback(endpoint):
            return endpoint.host not in (OWN_IPV4, OWN_IPV6)
        # A server on :: takes IPv4 too.
        hosts = [endpoint.host, ipaddress.IPv6Address(0), type(endpoint.host)(0)]
        return any(Endpoint(host, endpoint.port) in listening for host in hosts)

    return [endpoint for endpoint in refused if counts(endpoint)]


def _is_loopback(endpoint: Endpoint) -> bool:
    return not isinstance(endpoint.host, str) and endpoint.host.is_loopback
