"""The variables that lead the child's programs to the relay."""

from __future__ import annotations

import os
from collections.abc import Mapping
from urllib.parse import urlsplit

from .access import PROXY, Access, Endpoint, parse_host

_PROXIES = ("http_proxy", "https_proxy", "all_proxy")
_PORTS_BY_SCHEME = {"http": 80, "https": 443}
_SOCKS_PORT = 1080


def for_resolver(inherited: Mapping[str, str], *, has_udp: bool) -> dict[str, str | None]:
    """glibc heeds these. With a search list, it would ask for names that no program wanted."""
    changes: dict[str, str | None] = {"LOCALDOMAIN": "."}
    if not has_udp:
        changes["RES_OPTIONS"] = f"{inherited.get('RES_OPTIONS', '')} use-vc".lstrip()
    return changes


def for_proxy(inherited: Mapping[str, str], access: Access) -> dict[str, str | None]:
    """Names our proxy, unless the child has been given one that the list allows."""
    theirs = [inherited.get(name, "") for each in _PROXIES for name in (each, each.upper())]
    if any(_is_allowed(url, access) for url in theirs):
        return {}
    own_loopback = f"localhost,127.0.0.1,::1,127.0.0.0/8,0.0.0.0,{PROXY.host},{os.uname().nodename}"
    changes = {
        "http_proxy": f"http://{PROXY}",
        "https_proxy": f"http://{PROXY}",
        "all_proxy": None,
        "no_proxy": own_loopback,
    }
    return changes | {name.upper(): value for name, value in changes.items()}


def _is_allowed(proxy: str, access: Access) -> bool:
    try:
        url = urlsplit(proxy if "://" in proxy else f"http://{proxy}")
        port = url.port or _PORTS_BY_SCHEME.get(url.scheme, _SOCKS_PORT)
    except ValueError:
        return False
    return access.allows(Endpoint(parse_host((url.hostname or "").removesuffix(".")), port))
