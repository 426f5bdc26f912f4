"""What a child can reach under a list, and what its result says of the rest."""

import socket
import sys

import anyio
import pytest

import aiochild
from aiochild import Denial, ForkServer, Sandbox, run_sync
from tests.conftest import LOOPS
from tests.network.support import (
    assert_visits,
    on_each_mechanism,
    on_one_mechanism,
    run_client,
    visitor,
)
from tests.network.world import PRIVATE, PUBLIC, UNLISTED, has_ipv6
from tests.sandbox.hosts import AS_WE_ARE, MECHANISMS, on_hosts
from tests.support import in_host

INDEX = "index.example.org"


@on_hosts(*MECHANISMS, abis=(2,))
def test_it_reaches_what_is_listed_and_is_denied_all_else(world):
    for port in (22, 80, 443, 5432, 8080):
        world.serve(port)
    network = ["Index.Example.Org.", "*.wild.example.org:22", "localhost:5432", f"{PRIVATE}:8080"]
    allowed = {
        f"{INDEX}:80": f"{PRIVATE}:80",
        "INDEX.example.org.:443": f"{PRIVATE}:443",
        "a.wild.example.org:22": f"{PUBLIC}:22",
        "b.c.wild.example.org:22": f"{PUBLIC}:22",
        "localhost:5432": "127.0.0.1:5432",
        f"{PRIVATE}:8080": f"{PRIVATE}:8080",
        f"[::ffff:{PRIVATE}]:8080": f"{PRIVATE}:8080",
    }
    assert assert_visits(network, allowed).denials == ()
    world.reached.clear()
    world.asked.clear()

    targets = [f"{INDEX}:22", f"{INDEX}:8080", "a.wild.example.org:443", f"{PRIVATE}:443"]
    targets += [f"{UNLISTED}:443", f"{UNLISTED}:9", "127.0.0.1:8080", "127.0.0.1:443"]
    names = ["other.example.org", "wild.example.org", f"a.{INDEX}", "single"]
    refused = dict.fromkeys(targets, "refused") | {f"{name}:443": "no name" for name in names}
    assert set(assert_visits(network, refused).denials) == {
        *(Denial("connect", target) for target in targets),
        *(Denial("resolve", name) for name in names),
    }
    assert world.reached == []
    assert set(world.asked) == {INDEX, "a.wild.example.org"}


@on_each_mechanism
def test_ipv6_addresses(world):
    if not has_ipv6():
        pytest.skip("no IPv6 here")
    world.serve(5432, address="::1")
    world.serve(5433, address="::1")
    expected = {"[::1]:5432": "::1:5432", "127.0.0.1:5432": "::1:5432"}
    refused = ["[::1]:5433", "[2001:db8::1]:443"]
    result = assert_visits(["localhost:5432"], expected | dict.fromkeys(refused, "refused"))
    assert result.denials == tuple(Denial("connect", target) for target in refused)
    # The listed address has no server, nor even a route.
    expected = {"[::1]:5433": "::1:5433", "[2001:db8::1]:80": "ECONNRESET"}
    assert assert_visits(["[::1]:5433", "2001:db8::1"], expected).denials == ()


@on_each_mechanism
def test_a_name_in_the_hosts_file(world):
    world.serve(443)
    world.serve(22)
    expected = {"pinned.example.org:443": f"{PUBLIC}:443", "pinned.example.org:22": "refused"}
    assert assert_visits(["*.example.org"], expected).denials == (("connect", f"{PUBLIC}:22"),)


@on_one_mechanism
def test_a_name_is_denied_if_a_wildcard_may_not_lead_there_and_not_if_it_is_missing():
    code = "for name in sys.argv[1:]: print(outcome(socket.getaddrinfo, name.encode(), 80))"
    names = ["home.wild.example.org", "missing.wild.example.org"]
    result = run_client(code, ["*.wild.example.org"], *names)
    assert (result.stdout, result.denials) == ("no name\n" * 2, (("resolve", names[0]),))


@on_one_mechanism
def test_it_connects_to_the_address_that_it_checked(world):
    world.serve(443)
    name = "a.wild.example.org"

    def change_after_first_answer(_):
        if len(world.asked) > 2:  # one question for each version of IP
            world.zone[name] = UNLISTED

    world.before_answer = change_after_first_answer
    assert_visits(["*.wild.example.org"], {f"{name}:443": f"{PUBLIC}:443"})


@on_one_mechanism
def test_it_tries_each_address_of_a_name(world):
    world.zone[INDEX] = f"{UNLISTED} {PUBLIC} {PRIVATE}"
    world.serve(80, address=PUBLIC)
    world.serve(443, address=PRIVATE)
    assert_visits([INDEX], {f"{INDEX}:80": f"{PUBLIC}:80", f"{INDEX}:443": f"{PRIVATE}:443"})


@on_each_mechanism
def test_the_tree_keeps_its_own_loopback_and_waiting_for_it_is_no_denial():
    code = """
    (server := socket.socket()).bind(("127.0.0.1", 8000))
    print(outcome(connect, "localhost", 8000))
    server.listen()
    connect("localhost", 8000).send(b"mine")
    print(os.read(server._accept()[0], 9))
    print(socket.getnameinfo(("192.0.2.1", 0), 0)[0])
    """
    result = run_client(code, [INDEX])
    assert (result.stdout, result.denials) == ("ECONNREFUSED\nb'mine'\n192.0.2.1\n", ())


@on_each_mechanism
def test_an_empty_list_allows_nothing_and_records_the_first_hundred_denials(world):
    names = [f"host{number}.example.org" for number in range(105)]
    result = assert_visits([], {f"{name}:80": "no name" for name in names})
    assert result.denials == tuple(Denial("resolve", name) for name in names[:100])
    assert world.asked == []


@on_each_mechanism
def test_it_works_with_the_other_fields(world, tmp_path):
    world.serve(443)
    expected = {f"{INDEX}:443": f"{PRIVATE}:443", f"{UNLISTED}:443": "refused"}
    result = assert_visits([INDEX], expected, read=[sys.base_prefix, sys.prefix], audit=True)
    assert [each for each in result.denials if each.action != "read"] == [
        ("connect", f"{UNLISTED}:443")
    ]


@on_each_mechanism
def test_on_each_loop(world, loop_name):
    world.serve(443)
    command = visitor([INDEX], [f"{INDEX}:443", "other.example.org:443"])

    async def main():
        async with aiochild.spawn(command, stdout=aiochild.PIPE) as child:
            assert await child.stdout.read() == f"{PRIVATE}:443\nno name\n".encode()
        return await aiochild.run(command)

    backend, options = LOOPS[loop_name]
    result = anyio.run(main, backend=backend, backend_options=options)
    assert result.denials == (("resolve", "other.example.org"),)


@on_each_mechanism
def test_on_a_fork_server(world):
    world.serve(443)
    box = Sandbox(network=[INDEX])
    arguments = visitor([], [f"{INDEX}:443", "other.example.org:443"]).argv[2:]

    async def main():
        async with ForkServer() as server:
            assert await server.call(socket.gethostbyname, INDEX, sandbox=box) != PRIVATE
            return await server.run(arguments, sandbox=box)

    result = anyio.run(main)
    assert result.stdout == f"{PRIVATE}:443\nno name\n".encode()
    assert result.denials == (("resolve", "other.example.org"),)


@on_each_mechanism
def test_each_line_of_a_shell_session_has_its_own_denials(world):
    world.serve(443)
    refused = f"getent hosts other.example.org; : </dev/tcp/{UNLISTED}/443; : </dev/tcp/x/1; :"
    denials = {("resolve", "other.example.org"), ("connect", f"{UNLISTED}:443"), ("resolve", "x")}

    async def main():
        async with aiochild.ShellSession(sandbox=Sandbox(network=[INDEX])) as session:
            for _ in range(2):
                assert set((await session.run(refused)).denials) == denials
                result = await session.run(f"cat </dev/tcp/{INDEX}/443")
                assert (result.returncode, result.denials) == (0, ())

    anyio.run(main)
    assert world.reached == [(PRIVATE, 443)] * 2


@on_one_mechanism
def test_the_command_line(world):
    world.serve(443)
    argv = visitor([], [f"{INDEX}:443", "other.example.org:443"]).argv
    result = run_sync([sys.executable, "-m", "aiochild", "run", "--allow", INDEX, "--", *argv])
    assert result.stdout == f"{PRIVATE}:443\nno name\n".encode()


@on_one_mechanism
def test_an_errors_message_names_the_denials():
    with pytest.raises(aiochild.ChildError, match=r"resolve other\.example\.org"):
        run_client("connect('other.example.org', 443)", [INDEX])


@on_hosts("strict", roots=AS_WE_ARE)
def test_a_list_is_refused_by_name_where_it_cannot_hold():
    with pytest.raises(OSError, match=r"sandbox\.network needs the isolation 'namespaces' or"):
        run_sync(["true"], sandbox=Sandbox(network=[INDEX]))


def test_a_run_with_no_list_loads_no_relay():
    code = """
    if aiochild.features().sandbox:
        aiochild.run_sync(["true"], sandbox=aiochild.Sandbox())
    print([name for name in ("aiochild._network", "dns", "h11") if name in sys.modules])
    """
    assert in_host(code) == "[]\n"
