"""What a child and its descendants may touch, and the record of what they were refused."""

from __future__ import annotations

import ipaddress
import os
import re
from collections.abc import Iterable
from dataclasses import dataclass
from typing import Literal, NamedTuple, TypeAlias

from . import checks
from .checks import Word

Action: TypeAlias = Literal["connect", "resolve", "read", "write"]
Isolation: TypeAlias = Literal["namespaces", "supervisor", "strict"]

_WEB_PORTS = (80, 443)
_LONGEST_NAME = 253
_HOST_AND_PORT = re.compile(r"(?:\[(?P<ipv6>[^]]+)\]|(?P<host>[^:]+))(?::(?P<port>[0-9]{1,5}))?")
_LABEL = re.compile(r"[a-z0-9_-]{1,63}")
_NUMBER = re.compile(r"[0-9]+|0x[0-9a-f]*")
_FORMS = "'example.org', '*.example.org:22', '10.0.0.5:80' or '[2001:db8::1]:80'"


@dataclass(frozen=True, init=False)
class Sandbox:
    """What a child and its descendants may change, read and connect to. It needs no root.

    Nothing outside `write` changes, be it a file's contents, name, mode or times. The tree gets a
    `TMPDIR`, a `/dev/shm` and a loopback of its own, and can signal only its own processes.

        box = Sandbox(write=[work], hide=["~/.ssh"], network=["index.example.org"])
        await run(["pip", "install", "."], cwd=work, sandbox=box)

    Paths are looked up at each start. A relative one starts from the host's directory, not from
    `cwd`, and `~` is the host's home.

    Args:
        write: The folders, files and Unix sockets beneath which it may change anything.
        read: `None` lets it read all that its user can. A list allows only those paths, `write`,
            and the system's programs and libraries.
        network: `False` allows only the tree's own loopback, and `True` the host's whole network.
            A list allows TCP to those destinations alone: `"example.org"` (ports 80 and 443),
            `"*.example.org:22"`, `"10.0.0.5:80"`, or `"localhost:5432"`, which is the host's.
        read_only: Exceptions within `write`, which it cannot change, replace or rename.
        hide: Paths whose contents it can neither read nor change. They need not exist.
        private: Folders that are each replaced by an empty, writable one of the tree's own.
            It needs `features().isolation == "namespaces"`.
        audit: Whether `Result.denials` also records refused file accesses and connections.
            It slows the child down.

    Raises:
        TypeError: A field has the wrong type, such as one path in place of a list.
        ValueError: An item is empty, or is no destination.

    What this machine cannot enforce is an `OSError` at the start, which names the field, and
    nothing runs. docs/sandbox.md says what stays open.
    """

    __module__ = "aiochild"

    # A pickle from a release that lacked a field gets that field from these defaults.
    write: tuple[str | bytes, ...] = ()
    read: tuple[str | bytes, ...] | None = None
    network: bool | tuple[str, ...] = False
    read_only: tuple[str | bytes, ...] = ()
    hide: tuple[str | bytes, ...] = ()
    private: tuple[str | bytes, ...] = ()
    audit: bool = False

    def __init__(
        self,
        write: Iterable[Word] = (),
        read: Iterable[Word] | None = None,
        network: bool | Iterable[str] = False,
        *,
        read_only: Iterable[Word] = (),
        hide: Iterable[Word] = (),
        private: Iterable[Word] = (),
        audit: bool = False,
    ) -> None:
        vars(self).update(
            write=_paths("sandbox.write", write),
            read=None if read is None else _paths("sandbox.read", read),
            network=_network(network),
            read_only=_paths("sandbox.read_only", read_only),
            hide=_paths("sandbox.hide", hide),
            private=_paths("sandbox.private", private),
            audit=checks.flag("sandbox.audit", audit),
        )


class Denial(NamedTuple):
    """Something that a sandbox refused its child, as an item of `Result.denials`.

    `action` is `"connect"`, `"resolve"`, `"read"` or `"write"`. `target` is the `host:port`, the
    name or the path that the child asked for, so it is the child's text, and not to be trusted.

        refused = [denial.target for denial in result.denials if denial.action == "connect"]
    """

    action: Action
    target: str


Denial.__module__ = "aiochild"


class Destination(NamedTuple):
    """An item of `Sandbox.network`.

    `host` is an IP address in its shortest spelling, or a name in lower-case ASCII with no final
    dot, which may begin with "*.".
    """

    host: str
    ports: tuple[int, ...]


def parse_destination(text: str) -> Destination:
    """Raises a `ValueError` that shows the right forms."""
    try:
        if text.count(":") > 1 and not text.startswith("[") and "/" not in text:
            return Destination(_ipv6_address(text), _WEB_PORTS)
        if (parts := _HOST_AND_PORT.fullmatch(text)) is None:
            raise ValueError(text)
        host = _ipv6_address(parts["ipv6"]) if parts["ipv6"] else _name_or_address(parts["host"])
    except ValueError:
        kind = "a URL" if "://" in text else "not a host with an optional port"
        raise ValueError(f"sandbox.network has {text!r}, which is {kind}: write {_FORMS}") from None
    if parts["port"] is None:
        return Destination(host, _WEB_PORTS)
    port = checks.integer(f"the port of {text!r} in sandbox.network", int(parts["port"]), 1, 65535)
    return Destination(host, (port,))


def _ipv6_address(text: str) -> str:
    address = ipaddress.IPv6Address(text)
    if address.scope_id is not None:
        raise ValueError(text)
    return str(address.ipv4_mapped or address)


def _name_or_address(text: str) -> str:
    name = text.encode("idna").decode().lower().removesuffix(".")
    labels = name.removeprefix("*.").split(".")
    if _NUMBER.fullmatch(labels[-1]):  # A resolver would take "127.1" for an address too.
        return str(ipaddress.IPv4Address(name))
    if len(name) > _LONGEST_NAME or not all(map(_LABEL.fullmatch, labels)):
        raise ValueError(text)
    return name


def _network(value: bool | Iterable[str]) -> bool | tuple[str, ...]:
    if isinstance(value, int):
        return bool(value)
    if isinstance(value, (str, bytes)) or not isinstance(value, Iterable):
        example = value if isinstance(value, str) and "." in value else "example.org"
        raise TypeError(
            f"sandbox.network must be True, False or a list such as [{example!r}], "
            f"not {type(value).__name__}"
        )
    items = tuple(value)
    for item in items:
        if not isinstance(item, str):
            raise TypeError(
                f"an item of sandbox.network must be a str such as {_FORMS}, "
                f"not {type(item).__name__}"
            )
        parse_destination(item)
    return items


def _paths(name: str, value: Iterable[Word]) -> tuple[str | bytes, ...]:
    if isinstance(value, (str, bytes, os.PathLike)):
        raise TypeError(f"{name} is a list of paths, not one path: write [{os.fspath(value)!r}]")
    if not isinstance(value, Iterable):
        raise TypeError(f"{name} must be a list of paths, not {type(value).__name__}")
    paths = tuple(value)
    for path in paths:
        if not checks.c_string(f"an item of {name}", path):
            raise ValueError(f"an item of {name} is empty")
    return tuple([os.fspath(path) for path in paths])
