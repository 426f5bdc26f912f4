"""What the supervisor tells the host: denials, and connections for the relay."""

import ipaddress
import socket

from aiochild import Denial, Sandbox, run_sync
from aiochild._kernel.sandbox import supervision
from tests.sandbox.hosts import AS_WE_ARE, MECHANISMS, on_hosts
from tests.supervisor.support import assert_outcomes, script

on_both = on_hosts(*MECHANISMS, roots=AS_WE_ARE, abis=(2,))


def denials(statements, sandbox, **options):
    code = f"for each in {statements!r}: outcome(each)"
    return run_sync(script(code), sandbox=sandbox, **options).denials


@on_both
def test_audit_records_what_was_refused_and_nothing_else(work, outside):
    for name in ("hooks", "keys"):
        (work / name).mkdir()
        (work / name / "file").touch()
    (work / ".env").touch()
    refused = {
        "open('../outside/file', 'a')": ("write", outside / "file"),
        "os.mkdir('../outside/new\\n\\udcff')": ("write", outside / "new\n\udcff"),
        "os.chmod('../outside', 0o777)": ("write", outside),
        "os.rename('own', '../outside/moved')": ("write", outside / "moved"),
        "os.unlink('hooks/file')": ("write", work / "hooks/file"),
        "open('.env')": ("read", work / ".env"),
        "open('keys/file')": ("read", work / "keys/file"),
        "socket.socket(AF_UNIX).connect('../socket')": ("connect", work.parent / "socket"),
    }
    harmless = [
        "open('own', 'w'); os.chmod('own', 0o600); open('hooks/file'); os.listdir('.')",
        "open('/dev/null', 'r+'); open('/dev/stdout', 'w'); os.openpty()",
        "import multiprocessing as m; m.get_context('fork').Lock()",
        "open('../outside/missing')",
        "os.mkdir('../outside')",
    ]
    sandbox = Sandbox(
        [work], read_only=[work / "hooks"], hide=[work / ".env", work / "keys"], audit=True
    )
    with socket.socket(socket.AF_UNIX) as hosts:
        hosts.bind(str(work.parent / "socket"))
        found = denials([*harmless, *refused, *refused], sandbox, cwd=work)
    assert found == tuple(Denial(action, str(path)) for action, path in refused.values())


@on_hosts(*MECHANISMS, roots=AS_WE_ARE)
def test_pruning_empty_parents_is_no_denial(work, outside):
    """`git stash` and `os.removedirs` remove each parent until one is not empty."""
    (work / "git/hooks").mkdir(parents=True)
    sandbox = Sandbox([work], read_only=[work / "git/hooks"], audit=True)
    folders = [work / "git", work, outside, work / "git/hooks"]
    found = denials([f"os.rmdir({str(folder)!r})" for folder in folders], sandbox, cwd=work)
    assert found == (Denial("write", str(work / "git/hooks")),)


@on_hosts(*MECHANISMS, roots=AS_WE_ARE)
def test_audit_keeps_the_first_hundred_and_changes_no_outcome(work, outside):
    statements = [f"open('../outside/{number}', 'x')" for number in range(150)]
    found = denials(statements, Sandbox([work], audit=True), cwd=work)
    assert found == tuple(Denial("write", f"{outside}/{number}") for number in range(100))
    assert denials(statements, Sandbox([work]), cwd=work) == ()


def test_audit_records_a_hosts_server_and_not_a_port_where_nothing_listens():
    with socket.create_server(("127.0.0.1", 0)) as server, socket.socket() as silent:
        silent.bind(("127.0.0.1", 0))
        statements = [f"socket.socket().connect({each.getsockname()})" for each in (silent, server)]
        found = denials(statements, Sandbox(audit=True))
        assert found == (Denial("connect", f"127.0.0.1:{server.getsockname()[1]}"),)


def test_a_routed_connection_comes_to_the_host_with_its_address(monkeypatch):
    add_to, asked = supervision.add_to, []

    def greet(arrival):
        address, port, connection = arrival
        asked.append((address, port))
        with socket.socket(fileno=connection.detach()) as ours:
            ours.send(b"hello")

    def add_with_routes(plan, policy):
        add_to(plan, policy)
        supervision.add_routes(plan, [(ipaddress.ip_network("127.8.0.0/15"), port)], greet)

    monkeypatch.setattr(supervision, "add_to", add_with_routes)
    with socket.socket() as reserved:
        reserved.bind(("", 0))
        port = reserved.getsockname()[1]
        talk = "socket.create_connection(({!r}, {})).recv(9).decode()"
        expected = {
            talk.format("127.9.0.1", port): "hello",
            talk.format("::ffff:127.8.0.2", port): "hello",
            talk.format("127.10.0.1", port): "ECONNREFUSED",
        }
        assert_outcomes(expected, Sandbox())
    assert asked == [("127.9.0.1", port), ("127.8.0.2", port)]
