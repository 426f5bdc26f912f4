"""What a `network` list allows. Nothing here touches a socket or a file."""

from __future__ import annotations

import ipaddress
import re
from collections.abc import Iterable, Iterator, Mapping, Sequence
from ipaddress import IPv4Address, IPv4Network, IPv6Address, IPv6Network
from typing import NamedTuple

from .._kernel.sandbox.network import OWN_IPV4, Address, Route
from .._model.sandbox import Destination

LOOPBACKS = (IPv4Address("127.0.0.1"), IPv6Address("::1"))

_STAND_INS = IPv4Network("198.18.0.0/15")  # set aside for benchmarks, so no real server is there
_NAME = re.compile(r"[a-z0-9_-]+(\.[a-z0-9_-]+)*")
# These end in an IPv4 address, to which the kernel or a gateway takes their packets.
_IPV4_CARRIERS = tuple(map(IPv6Network, ("::ffff:0:0/96", "64:ff9b::/96", "64:ff9b:1::/48")))
# Set aside for protocols and for examples. Patch releases of Python disagree on which parts of
# these are global, and one cloud has its metadata service in the first.
_SET_ASIDE = tuple(map(ipaddress.ip_network, ("192.0.0.0/24", "2001::/23", "3fff::/20")))


class Endpoint(NamedTuple):
    """A port of an address or of a name. As text it has the form of an item of the list."""

    host: Address | str
    port: int

    def __str__(self) -> str:
        is_ipv6 = isinstance(self.host, IPv6Address)
        return f"[{self.host}]:{self.port}" if is_ipv6 else f"{self.host}:{self.port}"


PROXY = Endpoint(OWN_IPV4, 61080)  # The port is above those that the kernel hands out.


def parse_host(text: str) -> Address | str:
    """The address that `text` spells, or else `text`, as a name."""
    try:
        address = ipaddress.ip_address(text.partition("%")[0])
    except ValueError:
        return text
    return getattr(address, "ipv4_mapped", None) or address


def may_lead_to(address: Address, *, by_wildcard: bool) -> bool:
    """Whether a listed name may lead to `address`.

    Whoever controls a name chooses its address. A link-local one may be a cloud's metadata service,
    and a wildcard takes in names that the list's author has never seen.
    """
    if isinstance(address, IPv6Address):
        if any(address in network for network in _IPV4_CARRIERS):
            return may_lead_to(IPv4Address(address.packed[-4:]), by_wildcard=by_wildcard)
        if address.sixtofour is not None:
            return may_lead_to(address.sixtofour, by_wildcard=by_wildcard)
        if by_wildcard and (address.is_site_local or address.is_reserved):
            return False
    if address.is_link_local or address.is_multicast or address.is_unspecified:
        return False
    is_public = address.is_global and not any(address in network for network in _SET_ASIDE)
    return is_public or not by_wildcard


class Access:
    """One child's list, and the addresses by which that child knows the listed names.

    The child never learns a name's real address. It gets a *stand-in*, a made-up address by which
    we know the name again when the child connects. Names that have the same ports take theirs from
    the same block, so the routes to the relay can be fixed before the child starts.

    `hosts` is /etc/hosts, where the child finds real addresses without asking us.
    """

    def __init__(
        self, destinations: Iterable[Destination], hosts: Mapping[str, Sequence[Address]]
    ) -> None:
        self._ports: dict[str, frozenset[int]] = {}  # by name or wildcard
        # Where a connection to a real address leads: to the first of these that answers.
        self._real: dict[Endpoint, Sequence[Address]] = {}
        for text, ports in destinations:
            host = parse_host(text)
            if isinstance(host, str):
                self._ports[host] = self._ports.get(host, frozenset()).union(ports)
            else:  # To the kernel, a connection to 0.0.0.0 or :: is one to the loopback.
                self._open(LOOPBACKS[host.version == 6] if host.is_unspecified else host, ports)
        for name, addresses in hosts.items():
            for address in addresses:
                if self.ports_of(name) and self.may_lead(name, address):
                    self._open(address, self.ports_of(name))
        for port in self._ports.get("localhost", ()):  # The host's server may have only one.
            self._real[Endpoint(LOOPBACKS[0], port)] = LOOPBACKS
            self._real[Endpoint(LOOPBACKS[1], port)] = LOOPBACKS[::-1]

        port_sets = dict.fromkeys(self._ports_for(x) for x in self._ports if x != "localhost")
        blocks = _STAND_INS.subnets(len(port_sets).bit_length() or 1)
        next(blocks)  # The first holds the proxy.
        self._blocks = dict(zip(port_sets, blocks, strict=False))
        taken = {endpoint.host for endpoint in self._real}
        self._unused: dict[frozenset[int], Iterator[IPv4Address]] = {
            ports: (address for address in block.hosts() if address not in taken)
            for ports, block in self._blocks.items()
        }
        self._stand_ins: dict[str, IPv4Address] = {}
        self._names: dict[Address | str, str] = {}

    def _open(self, address: Address, ports: Iterable[int]) -> None:
        self._real.update((Endpoint(address, port), (address,)) for port in ports)

    # ---- Names

    def ports_of(self, name: str) -> frozenset[int]:
        """The ports that are allowed for a name in lower case. None, if it is not listed."""
        return self._ports_for(name) if _NAME.fullmatch(name) else frozenset()

    def _ports_for(self, name: str) -> frozenset[int]:
        labels = name.split(".")
        wildcards = [".".join(["*", *labels[first:]]) for first in range(1, len(labels))]
        return frozenset().union(*[self._ports.get(each, ()) for each in (name, *wildcards)])

    def may_lead(self, name: str, address: Address) -> bool:
        return may_lead_to(address, by_wildcard=name not in self._ports)

    def stand_in(self, name: str) -> IPv4Address | None:
        """The address to give the child for a listed name. None if its block is used up."""
        if name not in self._stand_ins:
            if (address := next(self._unused[self.ports_of(name)], None)) is None:
                return None
            self._stand_ins[name], self._names[address] = address, name
        return self._stand_ins[name]

    def named(self, endpoint: Endpoint) -> Endpoint:
        """What the child meant by `endpoint`: a stand-in gives way to its name."""
        return Endpoint(self._names.get(endpoint.host, endpoint.host), endpoint.port)

    # ---- Connections

    def allows(self, endpoint: Endpoint) -> bool:
        """`endpoint` has a name or a real address."""
        if isinstance(endpoint.host, str):
            return endpoint.port in self.ports_of(endpoint.host)
        return endpoint in self._real

    def addresses_behind(self, endpoint: Endpoint) -> Sequence[Address]:
        """Where to connect for an allowed endpoint that has a real address."""
        return self._real[endpoint]

    def routes(self) -> list[Route]:
        """Every address and port at which the child may make an allowed connection."""
        routes = [Route(ipaddress.ip_network(host), port) for host, port in self._real]
        return routes + [Route(net, port) for ports, net in self._blocks.items() for port in ports]
