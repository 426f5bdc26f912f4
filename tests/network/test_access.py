"""What a list allows, as pure functions: nothing here opens a socket."""

from ipaddress import ip_address

import pytest

from aiochild._model.sandbox import parse_destination
from aiochild._network import variables
from aiochild._network.access import PROXY, Access, Endpoint, may_lead_to


def access(*items, hosts=None):
    return Access(map(parse_destination, items), hosts or {})


def is_routed(listed, address, port):
    return any(address in network and port == each for network, each in listed.routes())


NEVER = """169.254.169.254 169.254.0.1 fe80::1 ::ffff:169.254.169.254 64:ff9b::a9fe:a9fe
    2002:a9fe:a9fe:: 0.0.0.0 :: 224.0.0.1 ff02::1"""
ONLY_BY_EXACT_NAME = """127.0.0.1 127.9.9.9 ::1 10.0.0.5 172.16.0.1 192.168.1.1 100.100.100.200
    0.0.0.1 198.18.0.1 fd00:ec2::254 fec0::1 ::ffff:10.0.0.5 ::ffff:127.0.0.1 ::10.0.0.5
    64:ff9b::a00:5 2002:a00:5:: 255.255.255.255 192.0.0.192 192.0.0.9 2001:4:112::1 3fff::1"""
ALWAYS = "192.88.99.7 2620:4f:8000::1 ::ffff:192.88.99.7 64:ff9b::c058:6307"


@pytest.mark.parametrize(
    ("addresses", "exact", "wildcard"),
    [(NEVER, False, False), (ONLY_BY_EXACT_NAME, True, False), (ALWAYS, True, True)],
    ids=["never", "only by an exact name", "always"],
)
def test_where_a_name_may_lead(addresses, exact, wildcard):
    for address in map(ip_address, addresses.split()):
        assert may_lead_to(address, by_wildcard=False) == exact, address
        assert may_lead_to(address, by_wildcard=True) == wildcard, address


def test_a_name_that_is_also_listed_exactly_may_be_private():
    listed = access("*.example.org", "db.example.org:5432")
    assert listed.may_lead("db.example.org", ip_address("10.0.0.5"))
    assert not listed.may_lead("www.example.org", ip_address("10.0.0.5"))


def test_a_name_has_the_ports_of_every_item_that_matches_it():
    listed = access("Example.ORG.", "*.example.org:22", "*.b.example.org:23", "a.b.example.org:24")
    assert listed.ports_of("example.org") == {80, 443}
    assert listed.ports_of("b.example.org") == {22}
    assert listed.ports_of("x.y.b.example.org") == {22, 23}
    assert listed.ports_of("a.b.example.org") == {22, 23, 24}
    strangers = ["org", "badexample.org", "example.org.test", "*.example.org", ".example.org", ""]
    strangers += [r"a\.example.org", r"a\000.example.org", "a b.example.org", "a.example.org\n"]
    assert [name for name in strangers if listed.ports_of(name)] == []


def test_a_stand_in_is_routed_on_its_names_ports_alone_and_leads_back_to_it():
    listed = access("a.example.org:1", "*.example.org:2", "example.com:3", "198.18.128.1:4")
    names = ["a.example.org", "b.example.org", "c.example.org", "example.com"]
    addresses = [listed.stand_in(name) for name in names]
    assert len({*addresses, PROXY.host, ip_address("198.18.128.1")}) == len(names) + 2
    for name, address in zip(names, addresses, strict=True):
        assert listed.stand_in(name) == address
        assert listed.named(Endpoint(address, 1)) == (name, 1)
        assert {p for p in range(6) if is_routed(listed, address, p)} == listed.ports_of(name)


def test_the_number_of_routes_does_not_grow_with_the_names():
    assert len(access(*(f"host{number}.example.org" for number in range(500))).routes()) == 2


def test_the_hosts_file_is_held_to_the_same_rule():
    hosts = {"a.example.org": "10.0.0.1", "x.example.com": "10.0.0.2", "b.example.org": "10.0.0.3"}
    hosts |= {"y.example.com": "192.88.99.7", "c.example.org": "169.254.0.1"}
    found = {name: [ip_address(address)] for name, address in hosts.items()}
    listed = access("a.example.org", "c.example.org", "*.example.com", hosts=found)
    reached = [name for name in found if listed.allows(Endpoint(found[name][0], 443))]
    assert reached == ["a.example.org", "y.example.com"]


@pytest.mark.parametrize(
    "proxy", ["http://me:pw@Proxy.example.org:3128/", "proxy.example.org:3128"]
)
def test_a_proxy_that_the_list_allows_is_kept_and_any_other_is_replaced(proxy):
    assert variables.for_proxy({"HTTPS_PROXY": proxy}, access("proxy.example.org:3128")) == {}
    for theirs in (proxy, "http://[", "proxy.example.org:port"):
        changes = variables.for_proxy({"ALL_PROXY": theirs}, access("proxy.example.org"))
        assert (changes["HTTPS_PROXY"], changes["ALL_PROXY"]) == (f"http://{PROXY}", None)
