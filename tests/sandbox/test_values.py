"""`Sandbox` and `Denial` as plain values."""

import pickle
from pathlib import Path

import pytest

from aiochild import Command, Denial, Sandbox
from aiochild._model.sandbox import parse_destination


@pytest.mark.parametrize(
    ("name", "value", "error"),
    [
        ("write", "/tmp", TypeError),
        ("write", Path("/tmp"), TypeError),
        ("write", None, TypeError),
        ("write", [3], TypeError),
        ("write", [""], ValueError),
        ("read", True, TypeError),
        ("read", ["a\0b"], ValueError),
        ("read_only", ".git", TypeError),
        ("hide", [None], TypeError),
        ("private", "/tmp", TypeError),
        ("audit", "yes", TypeError),
        ("network", "no", TypeError),
        ("network", None, TypeError),
        ("network", [("example.org", 80)], TypeError),
        ("network", ["example.org:0"], ValueError),
        ("network", ["example.org:65536"], ValueError),
    ],
)
def test_a_bad_value_is_named(name, value, error):
    with pytest.raises(error, match=f"sandbox.{name}"):
        Sandbox(**{name: value})


@pytest.mark.parametrize(
    "text",
    [
        *("https://example.org", "https://example.org:8443/simple", "example.org/simple"),
        *("", ".", "*", "*.", "a.*.org", "*example.org", "a..b", "a b", "a\n", "me@example.org"),
        *("example.org:", "example.org:https", ":80", "x" * 64 + ".org", "a." * 127 + "org"),
        *("10.0.0.0/8", "127.1", "0x7f000001", "010.0.0.1", "*.0.0.1", "[fe80::1%lo]:80", "[a]"),
    ],
)
def test_a_bad_destination_is_refused_with_the_right_form(text):
    with pytest.raises(ValueError, match=r"sandbox\.network .* write 'example\.org'"):
        Sandbox(network=[text])


def test_a_bare_name_as_network_is_shown_in_a_list():
    with pytest.raises(TypeError, match=r"\['index\.example\.org'\]"):
        Sandbox(network="index.example.org")


@pytest.mark.parametrize(
    ("text", "host", "ports"),
    [
        ("Index.Example.ORG.", "index.example.org", (80, 443)),
        ("*.example.org.:22", "*.example.org", (22,)),
        ("bücher.example.org", "xn--bcher-kva.example.org", (80, 443)),
        ("localhost:5432", "localhost", (5432,)),
        ("10.0.0.5:80", "10.0.0.5", (80,)),
        ("[2001:DB8:0::1]:80", "2001:db8::1", (80,)),
        ("::1", "::1", (80, 443)),
        ("[::ffff:10.0.0.5]", "10.0.0.5", (80, 443)),
    ],
)
def test_a_destination_has_one_spelling(text, host, ports):
    assert parse_destination(text) == (host, ports)


def test_a_sandbox_is_a_value():
    with pytest.raises(TypeError, match="sandbox must be"):
        Command(["true"], sandbox=True)
    sandbox = Sandbox(iter([Path("/tmp")]), network=iter(["example.org"]), hide=["~/.ssh"])
    command = Command(["true"], sandbox=sandbox)
    assert command.sandbox == Sandbox(["/tmp"], None, ["example.org"], hide=("~/.ssh",))
    data = pickle.dumps(command)
    assert hash(pickle.loads(data)) == hash(command) and b"_model" not in data
    with pytest.raises(AttributeError):
        command.sandbox.network = True


def test_a_sandbox_stored_before_it_had_all_its_fields_loads_whole():
    stored = b"caiochild\nSandbox\n)\x81}(Vwrite\nV/tmp\n\x85Vread\nNVnetwork\n\x88ub."  # by 0.1.0
    loaded = pickle.loads(stored)
    assert loaded == Sandbox(["/tmp"], network=True)
    assert (loaded.hide, loaded.audit) == ((), False)


def test_a_denial_is_stored_under_its_public_name():
    data = pickle.dumps(Denial("connect", "example.org:443"))
    assert pickle.loads(data) == Denial(action="connect", target="example.org:443")
    assert b"_model" not in data
