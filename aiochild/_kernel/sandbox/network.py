"""Leads a child in a network namespace to the relay, with native/child/network.c.

The namespace has only its loopback device, on which we make every address local. The child opens
a listener for each route and sends it to the host, which accepts the connections. The kernel
resets a connection to any other address or port, and a raw socket shows the host each such reset.
"""

from __future__ import annotations

import errno
import ipaddress
import os
import socket
import struct
import sys
from collections.abc import Collection, Iterable, Iterator, Sequence
from typing import NamedTuple, TypeAlias

from .. import fds
from ..native import ffi, lib, pack
from ..plan import Plan, Report

Address: TypeAlias = ipaddress.IPv4Address | ipaddress.IPv6Address

# The namespace's own addresses. Without one, `getaddrinfo` may decide that there is no network.
OWN_IPV4 = ipaddress.IPv4Address("198.18.0.1")
OWN_IPV6 = ipaddress.IPv6Address("2001:2::1")  # Both ranges are set aside for benchmarks.

TCP_SYN, TCP_RESET, TCP_ACK = 0x02, 0x04, 0x10

_FAMILIES = {4: socket.AF_INET, 6: socket.AF_INET6}
_ANY = ipaddress.IPv4Address(0)


class Route(NamedTuple):
    """TCP connections to this port in this network go to the relay."""

    network: ipaddress.IPv4Network | ipaddress.IPv6Network
    port: int


def add_to(plan: Plan, routes: Collection[Route], name_servers: Iterable[Address]) -> fds.Fd:
    """Returns the channel from which `receive` takes the relay's sockets.

    They are a listener for the routes of each port or address, a UDP socket for each name server,
    and a raw socket for each version of IP.
    """
    for own in (OWN_IPV4, OWN_IPV6):
        plan.add(lib.AC_RECORD_NETLINK, _add_address(own))
        plan.add(lib.AC_RECORD_NETLINK, _make_all_local(own))
    # A route to a whole network needs a listener on every address, which serves its whole port.
    wide_ports = sorted({port for network, port in routes if network.num_addresses > 1})
    _add_socket(plan, 4, socket.SOCK_RAW, program=_ipv4_refusals(wide_ports))
    _add_socket(plan, 6, socket.SOCK_RAW, program=_ipv6_refusals())
    for port in wide_ports:
        networks = [each for each, its_port in routes if its_port == port and each.version == 4]
        _add_socket(plan, 4, socket.SOCK_STREAM, _socket_address(_ANY, port), _only_to(networks))
    for network, port in routes:
        if network.version == 6 or port not in wide_ports:
            address = _socket_address(network.network_address, port)
            _add_socket(plan, network.version, socket.SOCK_STREAM, address)
    for server in name_servers:
        _add_socket(plan, server.version, socket.SOCK_DGRAM, _socket_address(server, 53))
    plan.explainers += (_explain,)
    ours, childs = fds.with_room(fds.socket_pair)
    plan.hand(childs, lib.AC_FD_TO_RELAY)
    return ours


def receive(channel: fds.Fd) -> tuple[int, fds.Fd] | None:
    """The next socket's type, and the socket, which does not block. None after the last.

    Raises `BlockingIOError` until the child has sent it.
    """
    packet, number = ffi.new("char[]", lib.AC_PACKET_CAPACITY), ffi.new("int *")
    with fds.opening():
        size = fds.checked(lib.ac_message_receive(channel.number, packet, number))
        if size == 0:
            return None
        if number[0] < 0:
            context = "no descriptor is free for the relay of sandbox.network"
            raise OSError(errno.EMFILE, f"{os.strerror(errno.EMFILE)} ({context})")
        return int.from_bytes(ffi.buffer(packet, size), sys.byteorder), fds.Fd(number[0])


def _explain(report: Report, plan: Plan) -> tuple[str, bytes] | None:
    if report.step not in (lib.AC_STEP_NETLINK, lib.AC_STEP_SOCKET):
        return None
    hint = "; root needs CAP_NET_RAW for it" if report.error == errno.EPERM else ""
    return f"cannot set up the list of sandbox.network{hint}", plan.program


# ---- Sockets


def _add_socket(
    plan: Plan, version: int, kind: int, address: bytes = b"", program: bytes = b""
) -> None:
    header = pack(
        "ac_socket",
        family=_FAMILIES[version],
        type=kind,
        protocol=socket.IPPROTO_TCP if kind == socket.SOCK_RAW else 0,
        address_size=len(address),
        address=address,
    )
    plan.add(lib.AC_RECORD_SOCKET, header, program)


def _socket_address(address: Address, port: int) -> bytes:
    """A `struct sockaddr_in` or `struct sockaddr_in6`."""
    layout = "!H4s8x" if address.version == 4 else "!H4x16s4x"
    return struct.pack("H", _FAMILIES[address.version]) + struct.pack(layout, port, address.packed)


# ---- Socket filters, in classic BPF. `x` is the offset of the TCP header.

_LOAD_WORD, _LOAD_WORD_AT_X, _LOAD_HALF_AT_X, _LOAD_BYTE_AT_X = 0x20, 0x40, 0x48, 0x50
_X_IS_IPV4_HEADER_SIZE, _X_IS, _AND, _IF_EQUAL, _RETURN = 0xB1, 0x01, 0x54, 0x15, 0x06
_IPV4_DESTINATION = -0x100000 + 16 & 0xFFFFFFFF  # from SKF_NET_OFF, where the IP header begins
_DESTINATION_PORT, _SEQUENCE, _FLAGS = 2, 4, 13  # in the TCP header


def _instruction(code: int, value: int = 0, *, then_skip: int = 0, else_skip: int = 0) -> bytes:
    return struct.pack("HBBI", code, then_skip, else_skip, value)


_KEEP, _DROP = _instruction(_RETURN, 0xFFFFFFFF), _instruction(_RETURN, 0)


def _only_to(networks: Iterable[ipaddress.IPv4Network | ipaddress.IPv6Network]) -> bytes:
    """For a listener, which then does not see a connection to any other address."""
    program = b""
    for network in networks:
        program += _instruction(_LOAD_WORD, _IPV4_DESTINATION)
        program += _instruction(_AND, int(network.netmask))
        program += _instruction(_IF_EQUAL, int(network.network_address), else_skip=1) + _KEEP
    return program + _DROP


def _keep_refusals() -> Iterator[bytes]:
    """The reset that answers a SYN has the sequence number 0."""
    yield _instruction(_LOAD_BYTE_AT_X, _FLAGS)
    yield _instruction(_IF_EQUAL, TCP_RESET | TCP_ACK, else_skip=3)
    yield _instruction(_LOAD_WORD_AT_X, _SEQUENCE)
    yield _instruction(_IF_EQUAL, 0, else_skip=1) + _KEEP


def _ipv6_refusals() -> bytes:
    return b"".join([_instruction(_X_IS, 0), *_keep_refusals(), _DROP])


def _ipv4_refusals(wide_ports: Sequence[int]) -> bytes:
    """Also keeps each SYN to those ports, since the host must answer the ones that are dropped."""
    program = [_instruction(_X_IS_IPV4_HEADER_SIZE), *_keep_refusals()]
    program.append(_instruction(_LOAD_BYTE_AT_X, _FLAGS))
    program.append(_instruction(_AND, TCP_SYN | TCP_ACK))
    program.append(_instruction(_IF_EQUAL, TCP_SYN, then_skip=1) + _DROP)
    program.append(_instruction(_LOAD_HALF_AT_X, _DESTINATION_PORT))
    program += [_instruction(_IF_EQUAL, port, else_skip=1) + _KEEP for port in wide_ports]
    return b"".join([*program, _DROP])


# ---- Requests to the kernel's routing, as rtnetlink(7) describes them

_LOOPBACK_INDEX = 1


def _add_address(address: Address) -> bytes:
    """As `ip address add ADDRESS dev lo nodad`."""
    new_address, no_duplicate_check, local = 20, 0x2, 2
    family, length = _FAMILIES[address.version], address.max_prefixlen
    header = struct.pack("BBBBI", family, length, no_duplicate_check, 0, _LOOPBACK_INDEX)
    return _request(new_address, header, {local: address.packed})


def _make_all_local(source: Address) -> bytes:
    """As `ip route add local default dev lo src SOURCE`."""
    new_route, local_table, by_boot, host_scope, local = 24, 255, 3, 254, 2
    device, preferred_source = 4, 7
    family = _FAMILIES[source.version]
    header = struct.pack("B3xBBBB4x", family, local_table, by_boot, host_scope, local)
    attributes = {device: struct.pack("I", _LOOPBACK_INDEX)}
    if source.version == 4:  # IPv6 picks it unasked, and takes no address that is still tentative.
        attributes[preferred_source] = source.packed
    return _request(new_route, header, attributes)


def _request(kind: int, header: bytes, attributes: dict[int, bytes]) -> bytes:
    create_and_acknowledge = 0x405
    body = header
    for tag, value in attributes.items():
        body += struct.pack("HH", 4 + len(value), tag) + value
    return struct.pack("IHH8x", 16 + len(body), kind, create_and_acknowledge) + body
