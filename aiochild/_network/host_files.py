"""What the host's files say of names and of servers. The child reads the same files."""

from __future__ import annotations

import ipaddress
import sys
from collections.abc import Iterator
from typing import NamedTuple

from .._kernel.sandbox.network import Address
from .access import LOOPBACKS, Endpoint, parse_host

_TCP_LISTEN = "0A"


class NameService(NamedTuple):
    hosts: dict[str, list[Address]]  # /etc/hosts
    servers: list[Address]  # where the child will send its questions


def read_name_service() -> NameService:
    hosts: dict[str, list[Address]] = {}
    for text, *names in _rows("/etc/hosts"):
        if not isinstance(address := parse_host(text), str):
            for name in names:
                hosts.setdefault(name.lower().removesuffix("."), []).append(address)
    servers = [parse_host(row[1]) for row in _rows("/etc/resolv.conf") if row[0] == "nameserver"]
    servers.append(LOOPBACKS[0])  # A resolver asks there if it finds no other.
    usable = [x for x in dict.fromkeys(servers) if not isinstance(x, str) and not x.is_unspecified]
    return NameService(hosts, usable)


def listening_endpoints() -> set[Endpoint]:
    """Where the host's TCP servers listen."""
    found = set()
    for table in ("/proc/net/tcp", "/proc/net/tcp6"):
        rows = _rows(table)
        next(rows, None)  # the headings
        for _, local, _, state, *_ in rows:
            if state != _TCP_LISTEN:  # The listeners come first, and the rest may be many.
                break
            digits, port = local.split(":")
            words = [int(digits[at : at + 8], 16) for at in range(0, len(digits), 8)]
            address = ipaddress.ip_address(b"".join(x.to_bytes(4, sys.byteorder) for x in words))
            found.add(Endpoint(parse_host(str(address)), int(port, 16)))
    return found


def _rows(path: str) -> Iterator[list[str]]:
    """The words of each line that has two or more. A file that cannot be read has none."""
    try:
        with open(path, encoding="utf-8", errors="replace") as file:
            for line in file:
                if len(words := line.partition("#")[0].split()) > 1:
                    yield words
    except (FileNotFoundError, PermissionError):
        return
